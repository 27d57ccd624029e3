//! loom models of sleeping, waking and readiness, run on the shipped types. A lost wake-up shows as a deadlock.
//!
//! `.ci/run` runs them, and `.ci/weaken` shows that each can fail.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use loom::future::block_on;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::thread;

use super::io::readiness::{Direction, IRREGULAR, READABLE, Readiness, Table};
use super::rescue::awake::Awake;
use super::scheduler::queue::RunQueue;
use super::time::timers::{Inserted, Timers};
use crate::sync::{Token, model};

#[test]
fn a_sleeping_worker_misses_no_job() {
    model(|| {
        let worker = Arc::new((RunQueue::new(), Token::default()));
        for job in 0..2 {
            let worker = worker.clone();
            thread::spawn(move || {
                worker.0.push(job).unwrap();
                if worker.0.take_asleep() {
                    worker.1.give();
                }
            });
        }
        let (queue, poll) = &*worker;
        let mut done = 0;
        while done < 2 {
            if queue.prepare_to_sleep([].into_iter()) {
                poll.take();
            }
            queue.woke();
            done += std::iter::from_fn(|| queue.pop()).count();
        }
    });
}

#[test]
fn a_worker_whose_job_is_stolen_as_it_goes_to_sleep_hears_of_the_next() {
    model(|| {
        // The worker's loop, on one that steals while a sibling steals from it and then gives it a job.
        let workers = Arc::new(([RunQueue::new(), RunQueue::new()], Token::default()));
        workers.0[1].push("stolen").unwrap();
        let other = workers.clone();
        thread::spawn(move || {
            let ([queue, own], poll) = &*other;
            own.prepare_to_sleep([queue].into_iter());
            queue.push("last").unwrap();
            if queue.take_asleep() {
                poll.give();
            }
        });
        let ([queue, sibling], poll) = &*workers;
        while !std::iter::from_fn(|| queue.pop()).any(|job| job == "last") {
            if queue.prepare_to_sleep([sibling].into_iter()) {
                poll.take();
            }
            queue.woke();
        }
    });
}

#[test]
fn a_sleeping_worker_misses_no_earlier_timer() {
    model(|| {
        let now = Instant::now();
        let worker = Arc::new((RunQueue::<()>::new(), Timers::new(now), Token::default()));
        let remote = worker.clone();
        thread::spawn(move || {
            let inserted = remote.1.insert(now, Duration::ZERO, Waker::noop());
            if matches!(inserted, Inserted::Earliest(_)) && remote.0.take_asleep() {
                remote.2.give();
            }
        });
        let (queue, timers, poll) = &*worker;
        while queue.prepare_to_sleep([].into_iter()) && timers.next_in(|| now).is_none() {
            poll.take();
            queue.woke();
        }
    });
}

#[test]
fn the_watchdog_never_stays_parked_while_a_worker_is_awake() {
    model(|| {
        let shared = Arc::new((Awake::new(0), Token::default()));
        // One worker wakes and goes back to sleep; the other wakes and stays awake.
        let workers = [true, false].map(|sleeps_again| {
            let shared = shared.clone();
            thread::spawn(move || {
                if shared.0.worker_wakes() {
                    shared.1.give();
                }
                if sleeps_again {
                    shared.0.worker_sleeps();
                }
            })
        });
        let (awake, park) = &*shared;
        for _ in 0..2 {
            if awake.watchdog_parks() {
                park.take();
                awake.watchdog_wakes();
            }
        }
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        assert_eq!(awake.count(), 1);
    });
}

/// A socket whose kernel queue is a counter.
struct Socket {
    table: Table,
    readiness: Readiness,
    queued: AtomicUsize,
}

impl Socket {
    fn new() -> Arc<Self> {
        let table = Table::default();
        Arc::new(Self { readiness: table.insert(), table, queued: AtomicUsize::new(0) })
    }

    fn arrive(&self, count: usize, event: u8) {
        self.queued.fetch_add(count, Relaxed);
        let mut due = Vec::new();
        self.table.dispatch([(self.table.token(&self.readiness), event)].into_iter(), &mut due);
        due.into_iter().for_each(Waker::wake);
    }

    /// Takes one item, as `Source` would; `short` says that the call looked as if it took the last.
    fn receive(&self, mut place: Option<&mut Option<usize>>, short: bool) {
        let (table, readiness) = (&self.table, &self.readiness);
        block_on(poll_fn(|cx| {
            loop {
                let ready =
                    table.poll_ready(readiness, Direction::Read, cx.waker(), place.as_deref_mut());
                let stamp = std::task::ready!(ready);
                if self.queued.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_err()
                {
                    readiness.clear(Direction::Read, stamp);
                    continue;
                }
                if short {
                    readiness.clear_after_short(Direction::Read, stamp);
                }
                return Poll::Ready(());
            }
        }));
    }
}

#[test]
fn a_reader_misses_no_edge() {
    model(|| {
        let socket = Socket::new();
        let kernel = socket.clone();
        thread::spawn(move || (0..2).for_each(|_| kernel.arrive(1, READABLE)));
        (0..2).for_each(|_| socket.receive(None, false));
    });
}

#[test]
fn the_end_that_arrives_with_data_is_seen_after_a_short_read() {
    model(|| {
        let socket = Socket::new();
        let kernel = socket.clone();
        thread::spawn(move || kernel.arrive(2, READABLE | IRREGULAR));
        (0..2).for_each(|_| socket.receive(None, true));
    });
}

#[test]
fn a_reader_that_follows_input_needs_one_look_in_a_run() {
    model(|| {
        let socket = Socket::new();
        let kernel = socket.clone();
        thread::spawn(move || (0..2).for_each(|_| kernel.arrive(1, READABLE)));
        let (Socket { table, readiness, queued }, mut received) = (&*socket, None);
        block_on(poll_fn(|cx| {
            let received =
                received.get_or_insert_with(|| (table.follow_input(readiness, cx.waker()), 0).1);
            let mut asked = false;
            while (readiness.is_ready(Direction::Read) || !std::mem::replace(&mut asked, true))
                && let Poll::Ready(stamp) =
                    table.poll_ready(readiness, Direction::Read, cx.waker(), None)
            {
                *received += queued.swap(0, Relaxed);
                readiness.clear_after_short(Direction::Read, stamp);
            }
            if *received == 2 { Poll::Ready(()) } else { Poll::Pending }
        }));
    });
}

#[test]
fn two_acceptors_share_one_edge() {
    model(|| {
        let socket = Socket::new();
        let acceptors = [(); 2].map(|()| {
            let socket = socket.clone();
            thread::spawn(move || socket.receive(Some(&mut None), false))
        });
        socket.arrive(2, READABLE);
        acceptors.into_iter().for_each(|acceptor| acceptor.join().unwrap());
    });
}
