//! How a guarded tokio starts and stops.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::options::Hook;
use super::{Guard, Holder, LOCAL, Local, Options, with_local};
use crate::pool::{OsThread, ThreadOptions};
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::tuning::SWEEP;
use crate::runtime::{Handle, context};
use crate::sync::atomic::Ordering::Relaxed;

thread_local! {
    /// For a thread that tokio has started: its way into our runtime, and its key in [`Guard::threads`].
    static STARTED: RefCell<Option<(context::Entered, usize)>> = const { RefCell::new(None) };
}

/// The tokio runtime itself, which only its owner may stop.
pub(crate) struct Guarded {
    runtime: tokio::runtime::Runtime,
    guard: Arc<Guard>,
}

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

/// Starts tokio, and holds its spares.
pub(crate) fn start(ours: &Handle, options: Options) -> io::Result<Guarded> {
    let Options { mut tokio, hooks, .. } = options;
    let guard = ours.shared.guard.clone().expect("it was made from the same options");
    // Weak, since the runtime holds tokio's handle, and that holds its hooks.
    let shared = Arc::downgrade(&ours.shared);
    tokio.on_thread_start(move || {
        if let Some(shared) = shared.upgrade() {
            let ours = Handle { shared };
            let local = attach(&ours);
            let key = join_pool(&local);
            STARTED.set(Some((context::enter(ours), key)));
            local.shared.rescue.unpark_watchdog();
        }
        call(&hooks.start);
    });
    tokio.on_thread_stop(move || {
        call(&hooks.stop);
        if let Some((_entered, key)) = STARTED.take() {
            with_local(|local| local.guard.threads.lock().remove(key));
            detach(Holder::Unknown(Instant::now()));
        }
    });
    tokio.on_thread_park(move || {
        call(&hooks.park);
        with_local(|local| local.set_awake(false));
    });
    tokio.on_thread_unpark(move || {
        with_local(|local| local.set_awake(true));
        call(&hooks.unpark);
    });
    if guard.size.is_multi_thread {
        tokio.worker_threads(guard.holders.len());
    }
    let runtime = tokio.build()?;
    guard.tokio.get_or_init(|| runtime.handle().clone());

    // A thread is watched from its first park. No task can have yielded yet, so holding strands none.
    while guard.awake.count() > 0 {
        std::thread::sleep(Duration::from_micros(50));
    }
    for _ in 0..guard.size.spares {
        let ((arrived, arrival), (release, released)) = (mpsc::channel(), mpsc::channel());
        runtime.spawn(async { with_local(|local| hold(local, arrived, released)) });
        let _ = arrival.recv();
        guard.held.lock().push(release);
    }
    // The last to be held may have been the one that waited for IO.
    runtime.spawn(async {});
    Ok(Guarded { runtime, guard })
}

fn call(hook: &Option<Hook>) {
    if let Some(hook) = hook {
        hook();
    }
}

/// Waits until there is room for one more thread at work. tokio's own limit cannot follow that on
/// descriptors, and its other threads take the closure that this one was started for.
fn join_pool(Local { guard, thread, .. }: &Local) -> usize {
    let _turn = guard.turnstile.lock();
    while guard.threads.lock().len() >= guard.most_threads() && !guard.is_retired.load(Relaxed) {
        std::thread::sleep(SWEEP);
    }
    guard.threads.lock().insert(thread.clone())
}

/// Makes this thread one of tokio's.
fn attach(ours: &Handle) -> Rc<Local> {
    let (shared, thread) = (ours.shared.clone(), ThreadRecord::current());
    thread.runtime.store(shared.rescue.id(), Relaxed);
    thread.tokio.is_attached.store(true, Relaxed);
    let guard = shared.guard.clone().expect("it guards one");
    let local = Rc::new(Local { shared, guard, thread });
    LOCAL.set(Some(local.clone()));
    local
}

fn detach(next_holder: Holder) {
    let Some(local) = LOCAL.take() else { return };
    local.check_out(next_holder);
    local.shared.rescue.end(&local.thread);
    local.thread.tokio.is_attached.store(false, Relaxed);
    local.thread.runtime.store(0, Relaxed);
}

/// Keeps this thread's worker from doing anything until `released` is closed.
fn hold(local: &Local, arrived: mpsc::Sender<()>, released: mpsc::Receiver<()>) {
    // To the watchdog it is then a parked worker.
    local.set_awake(false);
    local.thread.tokio.is_held.store(true, Relaxed);
    local.guard.last_spare.get_or_init(|| local.thread.tokio.worker.load(Relaxed));
    drop(arrived);
    let _ = released.recv();
    local.thread.tokio.is_held.store(false, Relaxed);
    local.set_awake(true);
}

impl Guarded {
    pub(crate) fn handle(&self) -> &tokio::runtime::Handle {
        self.runtime.handle()
    }

    pub(crate) fn block_on<F: Future>(&self, ours: &Handle, future: F) -> F::Output {
        struct Driving;
        impl Drop for Driving {
            fn drop(&mut self) {
                with_local(|local| local.set_awake(false));
                detach(Holder::Nobody);
            }
        }
        // The caller is a current-thread runtime's worker, unless it already serves another runtime.
        let thread = ThreadRecord::current();
        let is_free = thread.runtime.load(Relaxed) == 0 && !thread.is_away();
        let _driving = (!self.guard.size.is_multi_thread && is_free).then(|| {
            attach(ours).set_awake(true);
            Driving
        });
        ours.within(|| self.runtime.block_on(future))
    }

    pub(crate) fn stop(self) -> Stopping {
        let Self { runtime, guard } = self;
        guard.is_retired.store(true, Relaxed);
        guard.held.lock().clear();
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

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runtime.fmt(f)
    }
}
