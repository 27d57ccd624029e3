//! How a guarded tokio starts and stops.

use std::io;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use super::{Guard, Holder, LOCAL, Local, Options, spares, with_local};
use crate::pool::{OsThread, ThreadOptions};
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::shutdown::FIRST_NOTICE;
use crate::runtime::tuning::SWEEP;
use crate::runtime::{Handle, Mode, Runtime, closures};
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The tokio runtime itself, which only its owner may stop.
#[derive(Debug)]
pub(crate) struct Guarded(pub(crate) tokio::runtime::Runtime);

/// Starts one of tokio's kinds of runtime.
pub(crate) type Build<T> =
    fn(&mut tokio::runtime::Builder) -> io::Result<(tokio::runtime::Handle, T)>;

/// A tokio runtime that is being dropped on another thread. tokio's own ways panic inside any tokio
/// task, and wait without a limit for the destructors of thread-locals.
pub(crate) struct Stopping {
    guard: Arc<Guard>,
    /// The channel closes when it has been dropped.
    dropping: Option<(OsThread, mpsc::Receiver<()>)>,
}

/// Makes every thread that `threads` starts enter a tokio runtime, once that has been set.
pub(crate) fn enter_on(threads: &mut ThreadOptions) -> Arc<OnceLock<tokio::runtime::Handle>> {
    let (tokio, users) = (Arc::new(OnceLock::new()), threads.hook.take());
    let entered = tokio.clone();
    threads.hook = Some(Arc::new(move |body| {
        let _tokio = entered.get().map(tokio::runtime::Handle::enter);
        match &users {
            Some(hook) => hook(body),
            None => body(),
        }
    }));
    tokio
}

/// The [`Build`] of tokio's usual runtime.
pub(crate) fn build(
    tokio: &mut tokio::runtime::Builder,
) -> io::Result<(tokio::runtime::Handle, tokio::runtime::Runtime)> {
    tokio.build().map(|runtime| (runtime.handle().clone(), runtime))
}

/// Starts tokio, and holds its spares.
pub(crate) fn start<T>(ours: &Handle, options: &mut Options, build: Build<T>) -> io::Result<T> {
    let guard = super::of(ours);
    options.hooks.install(ours, &mut options.tokio);
    let (handle, runtime) = build(&mut options.tokio)?;
    guard.metrics.get_or_init(|| handle.metrics());
    guard.tokio.get_or_init(|| handle);
    if guard.size.is_multi_thread && guard.size.mode != Mode::Off {
        spares::hold(guard);
    }
    guard.startup.is_over.store(true, SeqCst);
    Ok(runtime)
}

/// Waits until there is room for one more thread at work. tokio's own limit cannot follow that on
/// descriptors, and its other threads take the closure that this one was started for.
pub(super) fn join_pool(guard: &Guard) -> usize {
    let _turn = guard.turnstile.lock();
    while guard.size.is_pool_ours && guard.threads.lock().len() >= guard.most_threads() {
        std::thread::sleep(SWEEP);
    }
    guard.threads.lock().insert(ThreadRecord::current())
}

/// Makes this thread one of tokio's.
pub(super) fn attach(ours: &Handle) -> Rc<Local> {
    let (shared, thread) = (ours.shared.clone(), ThreadRecord::current());
    let guard = super::of(ours).clone();
    if guard.size.mode != Mode::Off {
        thread.runtime.store(shared.rescue.id(), Relaxed);
        thread.tokio.is_attached.store(true, Relaxed);
    }
    thread.tokio.relay.store(if guard.can_rescue() { guard.relay } else { 0 }, Relaxed);
    let local = Rc::new(Local { shared, guard, thread });
    LOCAL.set(Some(local.clone()));
    local
}

pub(super) fn detach(next_holder: Holder) {
    let Some(local) = LOCAL.take() else { return };
    local.check_out(next_holder);
    local.shared.rescue.end(&local.thread);
    local.thread.tokio.is_attached.store(false, Relaxed);
    local.thread.runtime.store(0, Relaxed);
}

/// Lets go of all that tokio's shutdown would wait for, or drop: the spares, and the closures that wait.
pub(crate) fn retire(ours: &Handle) {
    /// tokio stops its drivers once every worker has stopped. A diverted poll has given its own away, and may
    /// yet set a timer. So the worker that drops this waits in that one's place.
    struct Diverted(Arc<Guard>);
    impl Drop for Diverted {
        fn drop(&mut self) {
            while self.0.diverted.load(SeqCst) > 0 {
                std::thread::sleep(SWEEP);
            }
        }
    }
    let Some(guard) = ours.shared.guard.as_ref().filter(|it| !it.is_retired.swap(true, SeqCst))
    else {
        return;
    };
    guard.held.lock().clear();
    closures::open_entrances(ours);
    // A poll that is diverted after this load finds the guard retired.
    if guard.diverted.load(SeqCst) > 0 {
        keep_until_shutdown(guard.tokio(), Diverted(guard.clone()));
    }
}

fn keep_until_shutdown(tokio: &tokio::runtime::Handle, kept: impl Send + 'static) {
    tokio.spawn(async move {
        let _kept = kept;
        std::future::pending::<()>().await;
    });
}

/// Leaves `ours` to a task of `tokio`, for an owner that will not [`retire`] the guard itself.
pub(crate) fn leave_to_task(ours: Runtime, tokio: &tokio::runtime::Runtime) {
    // The task may be dropped too late for closures that wait.
    closures::open_entrances(&ours);
    keep_until_shutdown(tokio.handle(), ours);
}

impl Guarded {
    /// For a tokio whose guard has been retired.
    pub(crate) fn stop(self, ours: &Handle, has_deadline: bool) -> Stopping {
        let (runtime, guard) = (self.0, super::of(ours).clone());
        // Unless it might panic, outlast a deadline or wait for a task of ours, it is dropped as tokio is.
        let is_alone = ours.shared.workers.iter().all(|worker| worker.is_dormant.load(Relaxed));
        if is_alone && !has_deadline && tokio::runtime::Handle::try_current().is_err() {
            *guard.next_notice.lock() = Some(Instant::now() + FIRST_NOTICE);
            ours.shared.rescue.unpark_watchdog();
            drop(runtime);
            *guard.next_notice.lock() = None;
            return Stopping { guard, dropping: None };
        }
        let (give, given) = mpsc::channel();
        let (ending, ended) = mpsc::channel::<()>();
        // On one of tokio's own threads there is no waiting, as tokio ends only after its caller does.
        let is_inside = with_local(|local| Arc::ptr_eq(&local.guard, &guard)) == Some(true);
        let stop = move || {
            drop(given.recv());
            drop(ending);
        };
        match (!is_inside).then(|| ThreadOptions::new().spawn("overspill-stop", stop)) {
            Some(Ok(thread)) => {
                let _ = give.send(runtime);
                Stopping { guard, dropping: Some((thread, ended)) }
            }
            // With no thread to be had, it is dropped here, as tokio would be.
            Some(Err(_)) if tokio::runtime::Handle::try_current().is_err() => {
                drop(runtime);
                Stopping { guard, dropping: None }
            }
            _ => {
                runtime.shutdown_background();
                Stopping { guard, dropping: None }
            }
        }
    }
}

impl Stopping {
    /// Returns how many of tokio's threads are known to be left at the deadline.
    pub(crate) fn wait(&mut self, deadline: Instant) -> usize {
        let Some((thread, ended)) = self.dropping.take() else { return 0 };
        let left = deadline.saturating_duration_since(Instant::now());
        if ended.recv_timeout(left) == Err(mpsc::RecvTimeoutError::Timeout) {
            self.dropping = Some((thread, ended));
            return self.guard.threads.lock().len().max(1);
        }
        thread.join();
        0
    }
}
