//! Holds tokio's spare workers until they are needed.
//!
//! A spare must block where tokio counts it as busy, and not as searching for work: tokio wakes no other
//! worker while one searches. A task is such a place, but it would show in tokio's metrics for good.
//!
//! The other place is the pause after every 61 tasks, in which a worker calls the wakers of those that
//! have yielded. So each spare is given a waker that blocks, and a task that runs until that is called.
//! Meanwhile all other workers are occupied, since a spare whose task was stolen would begin to search.
//! Afterwards they steal those tasks, and end them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use super::{Guard, hooks, relay, with_local};
use crate::runtime::tuning::STANDSTILL;
use crate::sync::Mutex;
use crate::sync::atomic::Ordering::Relaxed;

/// With an `event_interval` above this, the pause would take too long to come.
const MOST_TURNS: usize = 2048;

/// The waker that blocks. It does so once.
struct Hold(Mutex<Option<Order>>);

struct Order {
    /// Says that the spare is held, and whether its task is too.
    held: mpsc::Sender<bool>,
    /// Closing it releases the spare.
    released: mpsc::Receiver<()>,
    /// How often its task runs before that gives up on the waker, and blocks.
    turns: usize,
}

/// A worker that is blocked in a task, until it is sent what holds it or `order` is dropped.
struct Occupied {
    /// Its index, plus one.
    worker: usize,
    /// Its thread's start hook has been put off.
    is_late: bool,
    order: mpsc::Sender<Order>,
}

/// For a multi-threaded tokio that has just started. If a hook has panicked, or has spawned tasks that
/// holding might strand, none is held: the spares are then ordinary workers from the start.
pub(super) fn hold(guard: &Guard) {
    let (all, metrics) = (guard.holders.len(), guard.tokio().metrics());
    // The workers' start hooks may be waiting for the caller. The spares come without them, a moment later.
    let come = guard.startup.wait_for(all).and_then(|_| guard.startup.wait_for(guard.size.spares));
    let mut occupied =
        Vec::from_iter((0..come.unwrap_or(0).min(all)).map_while(|_| occupy_one(guard)));
    if metrics.num_alive_tasks() > occupied.len() {
        return;
    }
    occupied.sort_by_key(|it| it.is_late);
    let (spares, turns) = match occupied.len() == all {
        true => (&occupied[guard.size.workers..], MOST_TURNS),
        // A worker that comes later could steal a spare's task, so these block in their tasks.
        false => (&occupied[occupied.partition_point(|it| !it.is_late)..], 0),
    };
    let (held, are_held) = mpsc::channel();
    for spare in spares {
        if guard.held.lock().is_empty() {
            guard.last_spare.store(spare.worker, Relaxed);
        }
        let (release, released) = mpsc::channel();
        guard.held.lock().push(release);
        let _ = spare.order.send(Order { held: held.clone(), released, turns });
    }
    drop(held);
    let tasks_held = are_held.iter().filter(|&is_in_task| is_in_task).count();
    drop(occupied);
    hooks::wait_until(STANDSTILL, || metrics.num_alive_tasks() <= tasks_held);
}

fn occupy_one(guard: &Guard) -> Option<Occupied> {
    let ((arrived, arrival), (order, orders)) = (mpsc::channel(), mpsc::channel());
    guard.tokio().spawn(async move {
        relay::learn(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        with_local(|local| {
            local.check_in(true);
            let worker = local.thread.tokio.worker.load(Relaxed);
            let _ = arrived.send(Occupied { worker, is_late: hooks::is_late(), order });
        });
        match orders.recv() {
            Ok(channels) => run_until_held(channels).await,
            Err(_) => hooks::start_late(),
        }
    });
    arrival.recv_timeout(STANDSTILL).ok()
}

async fn run_until_held(channels: Order) {
    let mut turns = 0..channels.turns;
    let hold = Arc::new(Hold(Mutex::new(Some(channels))));
    let waker = Waker::from(hold.clone());
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
    poll_fn(|cx| {
        if hold.0.lock().is_none() || turns.next().is_none() {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    hold.block(true);
}

impl Wake for Hold {
    fn wake(self: Arc<Self>) {
        self.block(false);
    }
}

impl Hold {
    fn block(&self, is_in_task: bool) {
        let Some(Order { held, released, .. }) = self.0.lock().take() else { return };
        with_local(|local| {
            let own = &local.thread.tokio;
            // To the watchdog it is then a parked worker.
            local.set_awake(false);
            own.is_held.store(true, Relaxed);
            let _ = held.send(is_in_task);
            drop(held);
            let _ = released.recv();
            own.is_held.store(false, Relaxed);
            local.set_awake(true);
            hooks::start_late();
        });
    }
}
