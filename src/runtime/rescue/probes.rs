//! The descriptors through which a thread is watched. Only the threads of workers keep any open, as
//! thousands of others may be away.
//!
//! A kept descriptor makes a look cheaper, and still works once the process has dropped root or has no
//! descriptor to spare. But hundreds of workers would use up a low limit, so past a share of that limit
//! each look opens its own.

use std::sync::Arc;

use super::thread::ThreadRecord;
use crate::runtime::activity::Wait;
use crate::stacks::Probe;
use crate::sys::{self, ThreadProbe, ThreadState};

/// The process's probes keep at most one descriptor in this many.
const DESCRIPTOR_PARTS: usize = 8;

pub(crate) struct Probes {
    pub(crate) thread: Arc<ThreadRecord>,
    state: Option<ThreadProbe>,
    /// Opened when the thread is first found asleep.
    stack: Option<Probe>,
}

impl Probes {
    pub(crate) fn open(thread: Arc<ThreadRecord>) -> Self {
        let state = may_keep_another().then(|| thread.id.probe()).flatten();
        // A process that drops root can no longer open the stack's.
        let is_root = rustix::process::geteuid().is_root();
        let stack = (is_root && may_keep_another()).then(|| thread.subject.probe()).flatten();
        Self { state, stack, thread }
    }

    /// The probes of `thread`, which replace any others in `kept`.
    pub(crate) fn of<'a>(kept: &'a mut Option<Self>, thread: &Arc<ThreadRecord>) -> &'a mut Self {
        // The old ones are closed first, in case the process has no descriptor to spare.
        kept.take_if(|it| !Arc::ptr_eq(&it.thread, thread));
        kept.get_or_insert_with(|| Self::open(thread.clone()))
    }

    /// The one through which the thread is sampled, if that is open.
    pub(crate) fn stack(&self) -> Option<&Probe> {
        self.stack.as_ref()
    }

    pub(crate) fn wait(&mut self) -> Wait {
        let state = read(&mut self.state, || self.thread.id.probe(), ThreadProbe::state);
        match wait_in(&self.thread, state.flatten()) {
            Wait::Lock if self.ask_stack(Probe::is_waiting_outside) == Some(true) => Wait::Outside,
            wait => wait,
        }
    }

    /// `None` if the thread waits for events, as an idle event loop does, or there is no telling.
    pub(super) fn wait_outside_of_poller(&mut self) -> Option<Wait> {
        match self.wait() {
            Wait::Unknown => None,
            Wait::Outside | Wait::Lock if self.ask_stack(Probe::is_polling) != Some(false) => None,
            wait => Some(wait),
        }
    }

    fn ask_stack(&mut self, question: fn(&Probe) -> bool) -> Option<bool> {
        read(&mut self.stack, || self.thread.subject.probe(), question)
    }
}

/// Reads the probe that is `kept`, or else a new one. `None` if none can be opened.
fn read<P, R>(
    kept: &mut Option<P>,
    open: impl FnOnce() -> Option<P>,
    read: impl FnOnce(&P) -> R,
) -> Option<R> {
    if kept.is_none() && !may_keep_another() {
        return open().as_ref().map(read);
    }
    *kept = kept.take().or_else(open);
    kept.as_ref().map(read)
}

fn may_keep_another() -> bool {
    sys::open_probes() < sys::descriptor_limit() / DESCRIPTOR_PARTS
}

/// What `thread` waits for, as far as its state shows, by a probe that is opened for the moment.
pub(super) fn wait_of(thread: &ThreadRecord) -> Wait {
    wait_in(thread, thread.id.probe().and_then(|probe| probe.state()))
}

fn wait_in(thread: &ThreadRecord, state: Option<ThreadState>) -> Wait {
    match state {
        // No user code runs under the runtime's own locks, so their holder only needs a CPU.
        _ if thread.contention.is_waiting() => Wait::Nothing,
        Some(ThreadState::Runnable) => Wait::Nothing,
        Some(ThreadState::Sleeping) => Wait::Lock,
        Some(ThreadState::DiskWait) => Wait::Disk,
        None => Wait::Unknown,
    }
}

#[cfg(all(test, target_os = "linux", not(any(overspill_portable, overspill_loom))))]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::sync::Mutex;

    #[test]
    fn a_wait_for_our_own_lock_is_not_seen_as_sleep_and_the_next_wait_is() {
        let lock = Mutex::new(());
        let ((described, thread), (done, is_done)) = (mpsc::channel(), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            let (held, lock) = (lock.lock(), &lock);
            scope.spawn(move || {
                described.send(ThreadRecord::current()).unwrap();
                drop(lock.lock());
                let _ = is_done.recv();
            });
            let mut probes = Probes::open(thread.recv().unwrap());
            let mut once_asleep = |is_waiting| {
                while probes.thread.contention.is_waiting() != is_waiting
                    || probes.state.as_ref().unwrap().state() != Some(ThreadState::Sleeping)
                {
                    std::thread::yield_now();
                }
                probes.wait()
            };
            assert_eq!(once_asleep(true), Wait::Nothing);
            drop(held);
            assert_eq!(once_asleep(false), Wait::Lock);
            drop(done);
        });
    }
}
