//! The thread that looks after a store: it clears the trash, sweeps, and keeps the bound.
//!
//! It is not the pool's, so that a busy pool does not slow a scan, nor a scan the pool. Its chores are
//! futures that take turns, so a long one does not hold the others up.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::Store;
use crate::error::context;

/// How often uses are saved, and the least pause between scans.
const TICK: Duration = Duration::from_secs(1);
/// The uses saved in a tick. Others wait their turn, so that downloads cause few writes.
const SAVED_PER_TICK: usize = 1000;
/// The pause after a scan, as a multiple of the time that it took.
const PAUSE_FACTOR: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// The pause before new trash is cleared, so that the request which made it is answered first.
const HEAD_START: Duration = Duration::from_millis(20);
/// How long a service's end waits for the last uses to be saved.
const LAST_SAVE: Duration = Duration::from_secs(2);

/// Dropping it stops the thread.
pub(in crate::files) struct Keeper {
    thread: Thread,
    stop: Sender<()>,
    /// Disconnected when the thread ends.
    ended: Receiver<()>,
}

struct Chores<'a> {
    store: &'a Store,
    /// The first time for which a chore is waiting.
    alarm: Cell<Instant>,
}

struct Unpark(Thread);

impl Keeper {
    pub(in crate::files) fn start(store: Arc<Store>) -> io::Result<Self> {
        let ((stop, stopped), (ending, ended)) = (bounded(1), bounded(0));
        let keep = move || {
            Chores { store: &store, alarm: Cell::new(Instant::now()) }.run_until(&stopped);
            let deadline = Instant::now() + LAST_SAVE;
            while Instant::now() < deadline && store.save_a_use() {}
            drop((store, ending));
        };
        let builder = thread::Builder::new().name("overspill-store".into());
        let spawned = crate::sys::without_signals(|| builder.spawn(keep));
        let spawned = spawned.map_err(|error| context("cannot start the store's thread", error))?;
        Ok(Self { thread: spawned.thread().clone(), stop, ended })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.stop.try_send(()).is_ok() {
            self.thread.unpark();
            let _ = crate::block_in_place(|| self.ended.recv_timeout(LAST_SAVE));
        }
    }
}

impl Chores<'_> {
    fn run_until(&self, stop: &Receiver<()>) {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut chores: [Pin<&mut dyn Future<Output = ()>>; 3] =
            [pin!(self.clear_trash()), pin!(self.sweep()), pin!(self.keep_bound())];
        while stop.is_empty() {
            self.alarm.set(Instant::now() + LONGEST_PAUSE);
            for chore in &mut chores {
                let _never_ready = chore.as_mut().poll(&mut Context::from_waker(&waker));
            }
            thread::park_timeout(self.alarm.get().saturating_duration_since(Instant::now()));
        }
    }

    async fn sleep(&self, pause: Duration) {
        let deadline = Instant::now() + pause;
        poll_fn(|_| {
            if Instant::now() >= deadline {
                return Poll::Ready(());
            }
            self.alarm.set(self.alarm.get().min(deadline));
            Poll::Pending
        })
        .await
    }

    async fn clear_trash(&self) {
        loop {
            self.store.trash.filled().await;
            self.sleep(HEAD_START).await;
            if !self.store.clear_trash().await {
                // What is left holds an upload under way.
                self.sleep(TICK).await;
            }
        }
    }

    async fn sweep(&self) {
        let mut is_first = true;
        loop {
            let began = Instant::now();
            self.store.expire_parts();
            // With no bound, one scan is usually enough: only a crash leaves something to sweep.
            if is_first || self.store.is_bounded() || self.store.extent.wants_scan() {
                self.store.sweep().await;
            }
            is_first = false;
            let pause = (began.elapsed() * PAUSE_FACTOR).clamp(TICK, LONGEST_PAUSE);
            self.sleep(if self.store.is_bounded() { pause } else { LONGEST_PAUSE }).await;
        }
    }

    async fn keep_bound(&self) {
        while self.store.is_bounded() {
            self.sleep(TICK).await;
            for _ in 0..SAVED_PER_TICK {
                if !self.store.save_a_use() {
                    break;
                }
            }
            self.store.tidy_index().await;
            self.store.evict_excess().await;
        }
        std::future::pending().await
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
