//! A closure for tokio's blocking pool, with a bulkhead for the line that spawned it.

use std::panic::{Location, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use crate::join::{self, JoinHandle};
use crate::runtime::closures::{self, Pass, Wait};
use crate::runtime::{Handle, Mode};
use crate::sync::atomic::Ordering::Relaxed;

/// What to give tokio for one call of `spawn_blocking`.
pub(crate) enum Entry<C, T> {
    /// A closure for its pool.
    Now(C),
    /// The call has its share of the pool, so the closure waits with us. This task waits for its result,
    /// since only tokio can make one of its `JoinHandle`s.
    Later(T),
}

/// Dropping this cancels a closure that has not started, and waits for one that has.
struct Waiting<R> {
    result: JoinHandle<R>,
    /// It is locked while the closure runs.
    closure: Arc<Mutex<Option<Closure>>>,
    runtime: Handle,
}

type Closure = Box<dyn FnOnce() + Send>;

/// Runs a closure when it is dropped, whether tokio has started it or not.
///
/// A shutdown gives tokio the closures that wait, and a thread that was idle until then drops all that
/// are queued. Plain tokio would have had no idle thread beside them, and so would have run them.
struct Mandatory<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for Mandatory<F> {
    fn drop(&mut self) {
        if let Some(closure) = self.0.take() {
            closure();
        }
    }
}

/// The runtime that guards `tokio`, if that is the current one.
pub(crate) fn guard_of(tokio: &tokio::runtime::Handle) -> Option<Handle> {
    let is_it = |ours: &Handle| {
        let guarded = ours.shared.guard.as_ref().and_then(|guard| guard.tokio.get());
        guarded.is_some_and(|it| it.id() == tokio.id())
    };
    Handle::with_current(|ours| is_it(ours).then(|| ours.clone()))?
}

pub(crate) fn enter<F, R>(
    ours: Option<&Handle>,
    site: &'static Location<'static>,
    closure: F,
) -> Entry<impl FnOnce() -> R + Send + use<F, R>, impl Future<Output = R> + Send + use<F, R>>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    let ours = ours.filter(|ours| ours.shared.rescue.mode != Mode::Off);
    match ours.map(|ours| closures::ask(ours, site)).transpose() {
        Ok(pass) => Entry::Now(move || match pass {
            Some(pass) => pass.run(closure),
            None => closure(),
        }),
        Err(wait) => {
            let (runtime, (promise, result)) =
                (ours.expect("it was asked").clone(), join::promise());
            let closure = queue(&runtime, wait, Box::new(move || promise.run(closure)));
            Entry::Later(Waiting { result, closure, runtime }.output())
        }
    }
}

fn queue(runtime: &Handle, wait: Wait, closure: Closure) -> Arc<Mutex<Option<Closure>>> {
    let (tokio, closure) =
        (super::of(runtime).tokio().clone(), Arc::new(Mutex::new(Some(closure))));
    let queued = closure.clone();
    let run = move || {
        let mut running = queued.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(closure) = running.take() {
            closure();
        }
    };
    wait.then(Box::new(move |pass: Pass| {
        let mandatory = Mandatory(Some(|| pass.run(run)));
        tokio.spawn_blocking(|| drop(mandatory));
    }));
    closure
}

impl<R> Waiting<R> {
    async fn output(mut self) -> R {
        match (&mut self.result).await.map_err(join::JoinError::try_into_panic) {
            Ok(output) => output,
            Err(Ok(panic)) => resume_unwind(panic),
            Err(Err(_)) => unreachable!("only dropping this cancels the closure"),
        }
    }
}

impl<R> Drop for Waiting<R> {
    fn drop(&mut self) {
        // A shutdown drops every task, while the closures that are queued still run.
        if self.result.is_finished() || super::of(&self.runtime).is_retired.load(Relaxed) {
            return;
        }
        let unstarted = match self.closure.try_lock() {
            Ok(mut closure) => closure.take(),
            Err(_) => crate::block_in_place(|| self.closure.lock().ok()?.take()),
        };
        drop(unstarted);
    }
}
