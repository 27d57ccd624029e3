//! Reports for a thread that runs somebody else's event loop.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::OnceLock;

use super::report::{self, Host, TaskInfo};
use super::rescue::lone::{Scout, Watching};
use super::{Handle, Mode, Runtime};

thread_local! {
    static WATCHING: RefCell<Option<Watching>> = const { RefCell::new(None) };
}

/// Reports this thread's stalls, whoever built its runtime, until the thread ends.
///
/// It is for the threads of a framework that builds its own runtimes, such as actix-web's workers.
/// Nothing stands in for such a thread, so its other tasks still wait.
///
/// ```
/// std::thread::spawn(|| {
///     overspill::watch_thread();
///     // Run an event loop here.
/// });
/// ```
///
/// A stall is one sleep of 10 ms or more, other than the loop's own wait for events. If this is called
/// inside a current-thread tokio runtime, so is computing for 250 ms. It needs the feature `stacks`, on
/// Linux, and costs a few system calls every 5 ms, even while the thread is idle.
///
/// The reports go to the [current](Handle::current) runtime's hook and metrics. If there is none they
/// go to `tracing` or standard error; [`Handle::watch_thread`] chooses one.
#[track_caller]
pub fn watch_thread() {
    /// It has no thread but its watchdog.
    static FALLBACK: OnceLock<Option<Runtime>> = OnceLock::new();
    let start = || {
        let started = Runtime::builder().workers(1).dormant().build();
        let complain =
            |error: &_| _ = report::print(&format!("overspill: no thread is watched: {error}\n"));
        started.inspect_err(complain).ok()
    };
    if let Ok(current) = Handle::try_current() {
        current.watch_thread();
    } else if let Some(fallback) = FALLBACK.get_or_init(start) {
        fallback.watch_thread();
    }
}

impl Handle {
    /// As [`watch_thread`](crate::watch_thread), with the reports going to this runtime for as long as it runs.
    #[track_caller]
    pub fn watch_thread(&self) {
        let rescue = self.shared.rescue.clone();
        if rescue.mode == Mode::Off {
            return;
        }
        if !rescue.reporter.takes_samples() {
            report::print(
                "overspill: `watch_thread` needs stacks, so this thread is not watched\n",
            );
            return;
        }
        let label = std::thread::current().name().map(|name| name.to_owned().into());
        let location = Location::caller();
        let task = TaskInfo { location, label, handler: Some("event loop"), peer: None };
        let watching = Watching::start(rescue, Host::EventLoop, task, scout());
        watching.wake();
        WATCHING.set(Some(watching));
    }
}

#[cfg(feature = "tokio")]
fn scout() -> Option<Scout> {
    use tokio::runtime::{Handle, RuntimeFlavor::CurrentThread};

    use super::rescue::lone::Lone;

    /// A scout that its runtime drops at shutdown has come through too.
    struct Step(std::sync::Arc<Lone>);
    impl Drop for Step {
        fn drop(&mut self) {
            self.0.step();
        }
    }
    let tokio = Handle::try_current().ok().filter(|it| it.runtime_flavor() == CurrentThread)?;
    Some(Box::new(move |lone| {
        let step = Step(lone);
        tokio.spawn(async move { drop(step) });
    }))
}

#[cfg(not(feature = "tokio"))]
fn scout() -> Option<Scout> {
    None
}
