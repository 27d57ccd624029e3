//! Watches the thread that calls tokio's `block_on`, and so the body of `main`.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::lifecycle::{attach, detach};
use super::{Holder, LOCAL, with_local};
use crate::runtime::report::{Host, TaskInfo};
use crate::runtime::rescue::lone::Watching;
use crate::runtime::rescue::thread::ThreadRecord;
use crate::runtime::strict::{self, Supervision};
use crate::runtime::{Handle, Mode};
use crate::sync::atomic::Ordering::Relaxed;

/// A future for `block_on`. It is boxed, since a debug build copies a future at each call that it passes.
pub(crate) struct Body<'a, F> {
    future: Pin<Box<F>>,
    caller: Caller<'a>,
    /// Dropped last, since its wait for the last verdicts is no stall of the caller's.
    supervision: Option<Supervision<'a>>,
}

struct Caller<'a> {
    ours: &'a Handle,
    location: &'static Location<'static>,
    role: Role,
    /// Set if it runs the tasks of a strict current-thread runtime.
    strictly: Option<strict::Watched>,
}

enum Role {
    /// It serves another runtime, or is exiting, or nothing is watched.
    Unwatched,
    /// It has not polled the future yet.
    New,
    /// It polls that future and nothing else.
    Lone(Watching),
    /// It is the worker of a current-thread runtime.
    Worker,
}

impl<'a, F> Body<'a, F> {
    #[track_caller]
    pub(crate) fn new(ours: &'a Handle, future: Pin<Box<F>>) -> Self {
        let is_free = || {
            let thread = ThreadRecord::try_current().filter(|_| LOCAL.try_with(|_| ()).is_ok());
            thread.is_some_and(|it| !it.is_watched_by_runtime() && !it.is_away())
        };
        let is_watched = ours.shared.rescue.mode != Mode::Off && is_free();
        let role = if is_watched { Role::New } else { Role::Unwatched };
        let caller = Caller { ours, location: Location::caller(), role, strictly: None };
        Self { future, caller, supervision: ours.shared.strict.as_ref().map(|it| it.supervise()) }
    }
}

impl<F: Future> Future for Body<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.caller.begin_poll();
        let Self { future, supervision, .. } = &mut *self;
        let polled = match supervision {
            Some(supervision) => supervision.poll(cx, |cx| future.as_mut().poll(cx)),
            None => future.as_mut().poll(cx),
        };
        match &self.caller.role {
            Role::Lone(watching) => watching.rest(),
            Role::Worker => {
                _ = with_local(|local| local.thread.is_in_block_on.store(false, Relaxed))
            }
            Role::Unwatched | Role::New => {}
        }
        polled
    }
}

impl Caller<'_> {
    fn begin_poll(&mut self) {
        // Of several threads in a current-thread runtime's `block_on`, one at a time runs its tasks.
        let runs_tasks = || {
            !super::of(self.ours).size.is_multi_thread && tokio::runtime::worker_index().is_some()
        };
        if self.ours.shared.strict.is_some() && self.strictly.is_none() && runs_tasks() {
            self.strictly = super::watch_strictly(self.ours, strict::Role::Task);
        }
        if matches!(self.role, Role::New | Role::Lone(_)) && runs_tasks() {
            self.leave_role();
            attach(self.ours).set_awake(true);
            self.role = Role::Worker;
        }
        if matches!(self.role, Role::New) {
            let (location, rescue) = (self.location, self.ours.shared.rescue.clone());
            let task = TaskInfo { location, label: None, handler: Some("block_on"), peer: None };
            ThreadRecord::current().is_in_block_on.store(true, Relaxed);
            self.role = Role::Lone(Watching::start(rescue, Host::BlockOn, task, None));
        }
        match &self.role {
            Role::Lone(watching) => watching.wake(),
            Role::Worker => {
                with_local(|local| {
                    local.check_in(true);
                    local.thread.is_in_block_on.store(true, Relaxed);
                });
            }
            Role::Unwatched | Role::New => {}
        }
    }

    fn leave_role(&mut self) {
        match std::mem::replace(&mut self.role, Role::Unwatched) {
            Role::Lone(_) => ThreadRecord::current().is_in_block_on.store(false, Relaxed),
            Role::Worker => {
                with_local(|local| {
                    local.thread.is_in_block_on.store(false, Relaxed);
                    local.set_awake(false);
                });
                detach(Holder::Nobody);
            }
            Role::Unwatched | Role::New => {}
        }
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.leave_role();
    }
}
