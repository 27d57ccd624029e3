//! loom models of a worker's changing hands, from a held-up event to the spare's first job.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use loom::thread;

use super::pair::{Pair, Role, Side};
use super::queue::RunQueue;
use super::seat::Seat;
use crate::sync::{Token, model, model_within};

#[test]
fn one_thread_holds_a_worker_and_sees_what_the_last_one_did() {
    struct Worker(Seat, UnsafeCell<usize>);
    model(|| {
        let worker = Arc::new(Worker(Seat::default(), UnsafeCell::new(0)));
        // loom reports a race if two holders' accesses are not ordered.
        let hold = |worker: &Worker| worker.1.with_mut(|_| ());
        let spares = [(); 2].map(|()| {
            let worker = worker.clone();
            thread::spawn(move || {
                let run = worker.0.look();
                let took = run.is_running() && worker.0.flag(run) && worker.0.take();
                took.then(|| hold(&worker)).is_some()
            })
        });
        let kept = (0..2).all(|task| {
            hold(&worker);
            let run = worker.0.enter(task);
            worker.0.leave(run) || worker.0.reclaim(run)
        });
        let takers = spares.map(|spare| usize::from(spare.join().unwrap()));
        assert_eq!(usize::from(kept) + takers[0] + takers[1], 1);
    });
}

#[test]
fn a_flagged_run_gets_a_spare_even_if_one_was_sent_for_an_earlier_run() {
    model(|| {
        let seat = Arc::new(Seat::default());
        let flag = |run| {
            let seat = seat.clone();
            (seat.flag(run) && seat.call_spare()).then(|| thread::spawn(move || seat.take()))
        };
        let short = seat.enter(0);
        let first = flag(short);
        // The second run never ends.
        let second = seat.reclaim(short).then(|| flag(seat.enter(1))).flatten();
        let takers = [first, second].into_iter().flatten().map(|spare| spare.join().unwrap());
        assert_eq!(takers.filter(|&took| took).count(), 1);
    });
}

#[test]
fn a_flagged_run_is_blamed_on_the_thread_that_is_in_it() {
    model(|| {
        let worker = Arc::new((Pair::new(), Seat::default()));
        let threads = [(0, Role::Holder), (1, Role::Standby)]
            .map(|(name, role)| (name, worker.0.join(role, name)));
        let watched = worker.clone();
        let watchdog = thread::spawn(move || {
            let (pair, seat) = &*watched;
            let (run, holder) = (seat.look(), pair.holder());
            if run.is_running() && seat.flag(run) {
                assert_eq!(holder.map(|(_, name)| name), Some(run.task()));
            }
        });
        // The pair's lock orders its two threads, so one can play both.
        let (pair, seat) = &*worker;
        for (name, side) in threads {
            pair.vacate_if(|| true);
            pair.arrive(side, |_| ());
            if !seat.leave(seat.enter(name)) {
                break;
            }
        }
        watchdog.join().unwrap();
    });
}

/// A worker and its threads' loop, with a token for its epoll.
struct Worker {
    pair: Pair<()>,
    seat: Seat,
    queue: RunQueue<Job>,
    poll: Token,
    event: AtomicBool,
    stopped: AtomicBool,
    /// How many `Last` jobs have been queued and not run.
    owed: AtomicUsize,
    /// loom reports a race if two holders' accesses are not ordered.
    held: UnsafeCell<()>,
    rescuer: Rescuer,
}

/// Which thread takes the worker from a stall.
#[derive(Clone, Copy)]
enum Rescuer {
    Spare,
    Standby,
}

#[derive(Debug)]
enum Job {
    /// Has the event arrive during its run, and then returns or hangs.
    Slow { hangs: bool },
    /// Shuts the worker down. An event makes one.
    Last,
}

impl Worker {
    /// Returns once the worker has been shut down, and both of its threads have ended.
    fn run(rescuer: Rescuer, meanwhile: fn(&Self)) -> Arc<Self> {
        let (seat, poll, event, stopped, owed) = Default::default();
        let (pair, queue, held) = (Pair::new(), RunQueue::new(), UnsafeCell::new(()));
        let worker =
            Arc::new(Self { pair, seat, queue, poll, event, stopped, owed, held, rescuer });
        let places = [Role::Holder, Role::Standby].map(|role| (worker.pair.join(role, ()), role));
        let threads = places.map(|(side, role)| {
            let worker = worker.clone();
            thread::spawn(move || Self::serve(&worker, side, role))
        });
        meanwhile(&worker);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        worker
    }

    fn submit(&self, job: Job) {
        self.queue.push(job).unwrap();
        if self.queue.take_asleep() {
            self.poll.give();
        }
    }

    fn send_event(&self) {
        // loom does not order a plain store against a swap on another thread.
        self.event.swap(true, Relaxed);
        self.poll.give();
    }

    fn stop(&self) {
        self.stopped.store(true, Relaxed);
        self.pair.close();
        self.poll.give();
    }

    fn serve(this: &Arc<Self>, side: Side, mut role: Role) {
        let Self { pair, seat, queue, poll, stopped, held, .. } = &**this;
        loop {
            if role == Role::Holder {
                held.with_mut(|_| ());
                if stopped.load(Relaxed) && (pair.close(), queue.close_if_empty()).1 {
                    return;
                }
                let is_idle = || queue.prepare_to_sleep([].into_iter()) && !stopped.load(Relaxed);
                if queue.len() == 0 && pair.vacate_if(is_idle) {
                    role = this.wait(side);
                }
            }
            while role == Role::Standby {
                if stopped.load(Relaxed) {
                    return;
                }
                role = if Self::look(this, side) { Role::Holder } else { this.wait(side) };
            }
            if stopped.load(Relaxed) {
                poll.give();
            }
            match queue.pop() {
                Some(Job::Last) => (this.owed.fetch_sub(1, Relaxed), this.stop()).1,
                Some(Job::Slow { hangs }) => {
                    let run = seat.enter(0);
                    this.send_event();
                    if hangs || !(seat.leave(run) || seat.reclaim(run)) {
                        return;
                    }
                }
                None => {}
            }
        }
    }

    fn wait(&self, side: Side) -> Role {
        self.poll.take();
        let (has_event, mut role) = (self.event.swap(false, Relaxed), Role::Standby);
        self.pair.arrive(side, |now| {
            role = now;
            if role == Role::Holder {
                self.queue.woke();
            }
            if has_event {
                self.owed.fetch_add(1, Relaxed);
                self.queue.extend([Job::Last].into_iter());
            }
        });
        role
    }

    /// Takes any run for a stall. True if the caller, on `side`, now holds the worker.
    fn look(this: &Arc<Self>, side: Side) -> bool {
        let (seat, run) = (&this.seat, this.seat.look());
        if !(run.is_running() && seat.flag(run)) {
            return false;
        }
        let worker = this.clone();
        match this.rescuer {
            Rescuer::Standby if seat.reclaim(run) => {
                this.pair.take_over(side);
                thread::spawn(move || {
                    let own = worker.pair.join(Role::Standby, ());
                    assert!(own != side, "the new standby has taken the holder's place");
                    Self::serve(&worker, own, Role::Standby);
                });
                return true;
            }
            Rescuer::Spare if seat.call_spare() => {
                thread::spawn(move || {
                    if worker.seat.take() {
                        Self::serve(&worker, worker.pair.join(Role::Holder, ()), Role::Holder);
                    }
                });
            }
            Rescuer::Standby | Rescuer::Spare => {}
        }
        false
    }
}

#[test]
fn an_event_that_the_standby_takes_as_the_holder_leaves_is_not_lost() {
    model(|| _ = Worker::run(Rescuer::Spare, Worker::send_event));
}

#[test]
fn an_event_behind_a_run_that_hangs_is_served() {
    model_within(2, || {
        _ = Worker::run(Rescuer::Spare, |worker| worker.submit(Job::Slow { hangs: true }))
    });
}

#[test]
fn an_event_behind_a_run_that_ends_during_the_rescue_is_served() {
    model_within(2, || {
        _ = Worker::run(Rescuer::Spare, |worker| worker.submit(Job::Slow { hangs: false }))
    });
}

#[test]
fn a_standby_that_takes_over_serves_the_event_and_is_replaced() {
    model_within(2, || {
        _ = Worker::run(Rescuer::Standby, |it| it.submit(Job::Slow { hangs: true }))
    });
    model_within(2, || {
        _ = Worker::run(Rescuer::Standby, |it| it.submit(Job::Slow { hangs: false }))
    });
}

#[test]
fn a_shutdown_ends_both_threads_and_strands_no_job() {
    model_within(2, || {
        let worker = Worker::run(Rescuer::Spare, |worker| (worker.send_event(), worker.stop()).1);
        assert_eq!(worker.owed.load(Relaxed), 0);
    });
}
