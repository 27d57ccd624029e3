//! Whether a task or a request may be polled now, and where.

use std::sync::Arc;
use std::task::Waker;

use super::Bulkhead;
use super::admission::{Answer, Applicant, Permit, Waiter};
use super::health::Load;

/// Where one piece of work stands with its bulkhead. It holds no thread between polls.
#[derive(Default)]
pub(crate) struct Entrance {
    waiter: Option<Box<Waiter>>,
    pub(crate) has_begun: bool,
    /// It has been given a thread as new work, and its first poll has not ended.
    is_entering: bool,
}

/// The thread that is about to poll the work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// It holds one of our workers, and the work's task can move.
    Worker,
    /// It is one of ours, and has no worker. So the poll takes a thread, whether it blocks or not.
    Spare,
    Other,
}

pub(crate) enum Decision {
    /// Poll it where it is.
    Run,
    /// Its bulkhead is marked. Move its task to a spare thread, and ask again there.
    Move,
    /// Poll it where it is, once that thread has no worker.
    Divert(Permit),
    /// The waker is called when it should ask again.
    Wait,
    Refuse,
}

impl Entrance {
    /// The usual case, which needs no [`decide`](Self::decide). If this is true, the work must be polled.
    #[inline]
    pub(crate) fn pass(&mut self, bulkhead: &Bulkhead) -> bool {
        let is_clear = self.waiter.is_none() && bulkhead.health.is_perfect();
        self.has_begun |= is_clear;
        is_clear
    }

    /// `applicant.has_begun` is ignored, since this knows. Only work on a worker is told to move.
    pub(crate) fn decide(
        &mut self,
        bulkhead: &Arc<Bulkhead>,
        applicant: Applicant,
        place: Place,
        waker: &Waker,
    ) -> Decision {
        let (health, has_begun) = (bulkhead.health.get(), self.has_begun);
        let is_open = health.load == Load::OPEN || health.load == Load::FULL && has_begun;
        let must_move = health.is_marked() && place == Place::Worker;
        let takes_thread =
            health.is_marked() || place == Place::Spare && !bulkhead.health.is_perfect();
        let permit = match &mut self.waiter {
            Some(waiter) if must_move => {
                return if waiter.is_called(waker) { Decision::Move } else { Decision::Wait };
            }
            Some(waiter) => match waiter.claim(waker) {
                Some(permit) => Some(permit),
                None => return Decision::Wait,
            },
            None if is_open && (must_move || !takes_thread) => None,
            None => {
                let may_be_refused = applicant.may_be_refused && !has_begun;
                match bulkhead.request(Applicant { has_begun, may_be_refused, ..applicant }, waker)
                {
                    Answer::Granted(permit) => Some(permit),
                    Answer::Refused => return Decision::Refuse,
                    Answer::Queued(waiter) => {
                        self.waiter = Some(Box::new(waiter));
                        return Decision::Wait;
                    }
                }
            }
        };
        if must_move {
            return Decision::Move;
        }
        self.waiter = None;
        self.has_begun = true;
        // A backlog that has stopped blocking stays on the workers, and passes its threads on at once.
        let Some(permit) = permit.filter(|_| takes_thread) else { return Decision::Run };
        self.is_entering = !has_begun && health.computes();
        Decision::Divert(permit)
    }

    /// Call it after each poll that was decided on, before its thread is given back.
    #[inline]
    pub(crate) fn note_poll(&mut self, bulkhead: &Arc<Bulkhead>, is_pending: bool) {
        // A paused clock would jump over the wait for a sweep.
        if std::mem::take(&mut self.is_entering) && is_pending && crate::clock::hold().is_none() {
            bulkhead.expect_computing();
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiter.is_some()
    }

    /// Gives up its place in the queue.
    pub(crate) fn stop_waiting(&mut self) {
        self.waiter = None;
    }
}
