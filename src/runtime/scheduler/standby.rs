//! The *standby*: the thread of a worker's [pair](crate::runtime::scheduler::pair) that is not its holder.
//!
//! It sleeps until an event comes while the holder is not waiting for one, which is when a stall
//! begins to matter. So it finds a stall at once, and costs nothing while the worker is idle. It then takes
//! the worker itself, and leaves all that can wait to the watchdog. On a worker that is merely busy its
//! alarms are false; then it rests, and the watchdog's ticks stand in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pair::Side;
use super::watch::Seen;
use super::worker::Worker;
use crate::runtime::shared::Shared;
use crate::runtime::tuning::{BRIEF_WAIT, CONFIRMATION, FALSE_ALARMS, REST, TICK};
use crate::sys;

/// A standby's recent false alarms, as the ticks of the watchdog that would have cost as much.
#[derive(Default)]
pub(super) struct FalseAlarms {
    debt: f32,
    last: Option<Instant>,
}

impl FalseAlarms {
    /// Counts one. False if ticks of this length would be cheaper than the standby has lately been.
    fn allows(&mut self, tick: Duration, now: Instant) -> bool {
        let lull = now - self.last.replace(now).unwrap_or(now);
        self.debt = (self.debt - lull.div_duration_f32(tick)).clamp(0.0, FALSE_ALARMS as f32) + 1.0;
        self.debt <= FALSE_ALARMS as f32
    }
}

/// What a standby is to do next.
pub(super) enum Answer {
    /// It has taken the worker over.
    Hold,
    /// Wait for events, for at most this long.
    Wait(Option<Duration>),
}

/// For a thread that has woken to find its worker held.
pub(super) fn answer(shared: &Arc<Shared>, worker: &Arc<Worker>, side: Side) -> Answer {
    let look = || match worker.queue.len() {
        0 => Seen::Working,
        _ => worker.watch.lock().look(shared, worker, Some(side)),
    };
    let mut seen = look();
    if matches!(seen, Seen::Waiting(left) if left <= CONFIRMATION) {
        sys::sharpen_sleeps();
        std::thread::sleep(CONFIRMATION);
        sys::set_timer_slack(None);
        seen = look();
    }
    if matches!(seen, Seen::Taken) {
        shared.rescue.call_watchdog();
        return Answer::Hold;
    }

    let (mut watch, now) = (worker.watch.lock(), Instant::now());
    let tick = if watch.is_alert(now) { shared.rescue.quick_tick } else { TICK };
    if matches!(seen, Seen::Stall { .. }) {
        watch.was_missed = false;
    } else if !watch.false_alarms.allows(tick, now) {
        watch.is_standby_resting = true;
        drop(watch);
        shared.rescue.unpark_watchdog();
        worker.pair.rest(now + REST);
        worker.watch.lock().is_standby_resting = false;
    }
    // Jobs are queued behind a run that may block yet, and no further event may come to say so.
    Answer::Wait((worker.queue.len() > 0).then_some(BRIEF_WAIT))
}

#[cfg(all(test, target_os = "linux", not(any(overspill_portable, overspill_loom))))]
mod tests {
    use std::io::{Read, Write};
    use std::sync::{Barrier, mpsc};
    use std::task::{Wake, Waker};

    use super::*;
    use crate::runtime::scheduler::worker::Job;

    /// Meets the test once as it begins to block, and again to end.
    struct Blocker(Arc<Barrier>);

    impl Wake for Blocker {
        fn wake(self: Arc<Self>) {
            self.0.wait();
            self.0.wait();
        }
    }

    #[test]
    fn a_standby_may_have_as_many_false_alarms_as_there_would_be_ticks() {
        let allowed = |apart: Duration| {
            let (start, mut alarms) = (Instant::now(), FalseAlarms::default());
            (0..1000).all(|alarm| alarms.allows(TICK, start + apart * alarm))
        };
        assert!(allowed(TICK) && !allowed(TICK / 2));
    }

    #[test]
    fn an_event_gets_its_worker_rescued_with_no_help_from_the_watchdog() {
        let runtime = crate::Runtime::builder().workers(2).build().unwrap();
        let shared = &runtime.shared;
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        shared.next_socket.store(1, crate::sync::atomic::Ordering::Relaxed);
        let mut stream = runtime.block_on(crate::net::TcpStream::connect(address)).unwrap();
        let (mut client, _) = listener.accept().unwrap();
        client.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let (waiting, waits) = mpsc::channel();
        runtime.spawn(async move {
            use futures_lite::{AsyncReadExt, AsyncWriteExt, future};
            let told = async { (waiting.send(()), future::pending().await).1 };
            future::or(stream.read(&mut [0]), told).await?;
            stream.write_all(b"!").await
        });
        waits.recv().unwrap();

        // The watchdog stops at the first worker, which blocks too, and so cannot steal.
        let _stuck = shared.workers[0].watch.lock();
        let barrier = Arc::new(Barrier::new(3));
        for worker in &shared.workers {
            worker.submit(Job::Wake(Waker::from(Arc::new(Blocker(barrier.clone())))));
        }
        // One may have stolen the other's, which must then be woken to steal back.
        while shared.workers.iter().any(|worker| worker.queue.len() > 0) {
            shared.unpark_sibling();
            std::thread::yield_now();
        }
        barrier.wait();
        client.write_all(b"?").unwrap();
        let answered = client.read(&mut [0]);
        barrier.wait();
        assert_eq!(answered.unwrap(), 1);
    }
}
