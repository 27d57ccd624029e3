//! Work on the pool that may have to wait for other work, or may take long.
//!
//! Such work is written as `async` functions that block. It is polled on the pool, in short turns. While
//! it awaits a lock it holds no thread, so the requests that wait for one name cannot use up the pool.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::Disk;
use super::disk::{BlockingDrop, DropOnPool};
use crate::sync::Mutex;

/// How long a job keeps a thread of the pool before it queues again.
const TURN: Duration = Duration::from_millis(10);

struct Job<F> {
    work: Pin<Box<F>>,
    signal: Arc<Signal>,
    has_begun: bool,
}

/// Whether a job can go on, and the task that will then give it a turn.
#[derive(Default)]
struct Signal(Mutex<(bool, Option<Waker>)>);

impl Disk {
    /// Runs `work` to its end. If this future is dropped, so is `work`, at its next wait.
    pub(super) fn drive<T: Send + 'static>(
        self,
        work: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> impl Future<Output = io::Result<T>> {
        // Boxed at once, so that the futures which await this one keep no room for it.
        self.give_turns(Job { work: Box::pin(work), signal: Arc::default(), has_begun: false })
    }

    async fn give_turns<T: Send + 'static>(
        self,
        job: Job<impl Future<Output = io::Result<T>> + Send + 'static>,
    ) -> io::Result<T> {
        let mut job = DropOnPool::new(job, self.clone());
        loop {
            let turn = move || match job.take_turn() {
                Poll::Ready(outcome) => {
                    drop(job.into_inner());
                    ControlFlow::Break(outcome)
                }
                Poll::Pending => ControlFlow::Continue(job),
            };
            match self.clone().run(turn).await? {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(unfinished) => job = unfinished,
            }
            let signal = job.signal.clone();
            poll_fn(|cx| signal.poll_take(cx)).await;
        }
    }
}

impl<F: Future> Job<F> {
    fn take_turn(&mut self) -> Poll<F::Output> {
        self.has_begun = true;
        let (start, waker) = (Instant::now(), Waker::from(self.signal.clone()));
        loop {
            let polled = self.work.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_ready() || start.elapsed() >= TURN || !self.signal.take() {
                return polled;
            }
        }
    }
}

/// Work that has begun may hold a temporary file.
impl<F: Send + 'static> BlockingDrop for Job<F> {
    fn drop_would_block(&self) -> bool {
        self.has_begun
    }
}

impl Signal {
    fn take(&self) -> bool {
        mem::take(&mut self.0.lock().0)
    }

    fn poll_take(&self, cx: &mut Context<'_>) -> Poll<()> {
        let (is_set, waiter) = &mut *self.0.lock();
        if mem::take(is_set) {
            return Poll::Ready(());
        }
        *waiter = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let (_, waiter) = mem::replace(&mut *self.0.lock(), (true, None));
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }
}
