//! The descriptors through which a worker's thread is watched. Few threads have any, as thousands may
//! be away.

use std::collections::VecDeque;
use std::sync::Arc;

use super::thread::WatchedThread;
use crate::runtime::shared::Shared;
use crate::stacks::Probe;
use crate::sync::Mutex;
use crate::sys::{ThreadProbe, ThreadState};

/// Spares are reused last in, first out, so while stalls are short a few threads do all the rescues.
const MOST_RECENT: usize = 8;

/// A thread that holds a worker, or stands by.
pub(crate) struct Holder {
    pub(crate) thread: Arc<WatchedThread>,
    probe: ThreadProbe,
    pub(crate) stack_probe: Option<Probe>,
}

/// The spares that last took a worker. Opening their descriptors anew would be a fifth of a rescue.
#[derive(Default)]
pub(crate) struct RecentHolders(Mutex<VecDeque<Arc<Holder>>>);

impl Holder {
    /// For a thread that may never stall. Its stack's probe can wait, unless the process may drop root.
    pub(crate) fn current(shared: &Shared) -> Self {
        Self::open(shared, rustix::process::geteuid().is_root())
    }

    pub(crate) fn state(&self) -> Option<ThreadState> {
        self.thread.state(&self.probe)
    }

    fn open(shared: &Shared, with_stack: bool) -> Self {
        let (thread, probe) = (WatchedThread::current(), ThreadProbe::current());
        let stack_probe = with_stack.then(|| shared.reporter.probe(&thread.subject)).flatten();
        Self { thread, probe, stack_probe }
    }
}

impl RecentHolders {
    /// For a spare that has taken a worker.
    pub(crate) fn current(&self, shared: &Shared) -> Arc<Holder> {
        if !shared.spills_over() {
            // There is no watchdog to forget it.
            return Arc::new(Holder::current(shared));
        }
        let (thread, mut recent) = (WatchedThread::current(), self.0.lock());
        let known = recent.iter().position(|holder| Arc::ptr_eq(&holder.thread, &thread));
        let known = known.and_then(|index| recent.remove(index));
        let holder = known.filter(|holder| holder.probe.is_open()).unwrap_or_else(|| {
            let mut holder = Holder::open(shared, true);
            if !holder.probe.is_open() {
                // The process may have no descriptors but these.
                recent.clear();
                holder = Holder::open(shared, true);
            }
            Arc::new(holder)
        });
        recent.truncate(MOST_RECENT - 1);
        recent.push_front(holder.clone());
        holder
    }

    pub(crate) fn forget(&self) {
        self.0.lock().clear();
    }
}

#[cfg(all(test, target_os = "linux", not(any(overspill_portable, overspill_loom))))]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_wait_for_our_own_lock_is_not_seen_as_sleep_and_the_next_wait_is() {
        let (runtime, lock) = (crate::Runtime::new().unwrap(), Mutex::new(()));
        let ((described, holder), (done, is_done)) = (mpsc::channel(), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            let (held, shared, lock) = (lock.lock(), &*runtime.shared, &lock);
            scope.spawn(move || {
                described.send(Holder::current(shared)).unwrap();
                drop(lock.lock());
                let _ = is_done.recv();
            });
            let holder = holder.recv().unwrap();
            let once_asleep = |is_waiting| {
                while holder.thread.contention.is_waiting() != is_waiting
                    || holder.probe.state() != Some(ThreadState::Sleeping)
                {
                    std::thread::yield_now();
                }
                holder.state()
            };
            assert_eq!(once_asleep(true), None);
            drop(held);
            assert_eq!(once_asleep(false), Some(ThreadState::Sleeping));
            drop(done);
        });
    }
}
