//! The descriptors through which a thread is watched. Only the threads of workers keep any open, as
//! thousands of others may be away.

use std::sync::Arc;

use super::thread::ThreadRecord;
use crate::runtime::activity::Wait;
use crate::stacks::Probe;
use crate::sys::{ThreadProbe, ThreadState};

pub(crate) struct Probes {
    pub(crate) thread: Arc<ThreadRecord>,
    state: ThreadProbe,
    /// Opened when the thread is first found asleep.
    pub(crate) stack: Option<Probe>,
}

impl Probes {
    pub(crate) fn open(thread: Arc<ThreadRecord>) -> Self {
        // A process that drops root can no longer open the stack's.
        let is_root = rustix::process::geteuid().is_root();
        let stack = is_root.then(|| thread.subject.probe()).flatten();
        Self { state: thread.id.probe(), stack, thread }
    }

    /// The probes of `thread`, which replace any others in `kept`.
    pub(crate) fn of<'a>(kept: &'a mut Option<Self>, thread: &Arc<ThreadRecord>) -> &'a mut Self {
        // The old ones are closed first, in case the process has no descriptor to spare.
        kept.take_if(|it| !Arc::ptr_eq(&it.thread, thread) || !it.state.is_open());
        kept.get_or_insert_with(|| Self::open(thread.clone()))
    }

    pub(crate) fn wait(&mut self) -> Wait {
        let wait = wait_of(&self.thread, &self.state);
        if wait != Wait::Lock {
            return wait;
        }
        if self.stack.is_none() {
            self.stack = self.thread.subject.probe();
        }
        let is_outside = self.stack.as_ref().is_some_and(Probe::is_waiting_outside);
        if is_outside { Wait::Outside } else { Wait::Lock }
    }

    /// `None` if the thread waits for events, as an idle event loop does, or there is no telling.
    pub(super) fn wait_outside_of_poller(&mut self) -> Option<Wait> {
        match self.wait() {
            Wait::Unknown => None,
            Wait::Outside | Wait::Lock if self.stack.as_ref().is_none_or(Probe::is_polling) => None,
            wait => Some(wait),
        }
    }
}

/// What `thread` waits for, as far as its state shows.
pub(super) fn wait_of(thread: &ThreadRecord, probe: &ThreadProbe) -> Wait {
    match probe.state() {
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
                    || probes.state.state() != Some(ThreadState::Sleeping)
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
