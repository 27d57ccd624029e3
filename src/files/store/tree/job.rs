//! Long work on the pool, in short turns with other requests in between.
//!
//! The work is written as `async` functions that block, and that [`pause`] wherever a turn may end.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::files::Disk;
use crate::files::disk::{BlockingDrop, DropOnPool};

/// How long a job keeps a thread of the pool before it queues again.
const TURN: Duration = Duration::from_millis(10);

/// A change to a file, or to a folder and all that is in it. Making one does not block.
///
/// If it fails or is dropped, what it has done so far stays, and each file is whole.
pub(in crate::files) struct TreeJob(Pin<Box<dyn Future<Output = io::Result<bool>> + Send>>);

impl TreeJob {
    pub(super) fn new(work: impl Future<Output = io::Result<bool>> + Send + 'static) -> Self {
        Self(Box::pin(work))
    }

    /// Runs it until it is on the disk, and says whether it removed or replaced something.
    pub(in crate::files) async fn run(self, disk: Disk) -> io::Result<bool> {
        let mut job = DropOnPool::new(self, disk.clone());
        loop {
            let turn = move || match job.take_turn() {
                Poll::Ready(outcome) => (drop(job.into_inner()), ControlFlow::Break(outcome)).1,
                Poll::Pending => ControlFlow::Continue(job),
            };
            match disk.clone().run(turn).await? {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(unfinished) => job = unfinished,
            }
        }
    }

    fn take_turn(&mut self) -> Poll<io::Result<bool>> {
        let start = Instant::now();
        loop {
            let polled = self.0.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            if polled.is_ready() || start.elapsed() >= TURN {
                return polled;
            }
        }
    }
}

/// A copy may hold a temporary file.
impl BlockingDrop for TreeJob {
    fn drop_would_block(&self) -> bool {
        true
    }
}

/// Lets the turn end here.
pub(super) async fn pause() {
    let mut paused = false;
    poll_fn(|_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending })
        .await
}
