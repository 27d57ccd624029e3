//! A task of tokio's that has a bulkhead for the line that spawned it.

use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use super::{Local, leave_scope, with_local};
use crate::runtime::bulkhead::admission::Applicant;
use crate::runtime::bulkhead::{Bulkhead, BulkheadId, Kind};
use crate::runtime::isolation::Isolation;
use crate::runtime::rescue::thread::ThreadRecord;

type Site = &'static Location<'static>;

/// The size of [`Sites`], and how many of its slots a site may try.
const SLOTS: usize = 256;
const TRIES: usize = 8;

/// The bulkheads of spawn sites, by address. A task looks its own up at each poll, with no lock and no
/// count of references, and so need not keep it.
pub(super) struct Sites([Slot; SLOTS]);

type Slot = OnceLock<(Site, Arc<Bulkhead>)>;

pin_project_lite::pin_project! {
    /// On a runtime that is not guarded, it is only its future.
    pub(crate) struct Spawned<F> {
        // `None` once it has ended.
        #[pin]
        future: Option<F>,
        state: State,
    }

    impl<F> PinnedDrop for Spawned<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.future.is_some() {
                this.state.cancel(&mut || this.future.set(None));
            }
        }
    }
}

/// An [`Isolation`] and a site in two words, since every task has one.
enum State {
    New(Site),
    Begun(Site),
    Waiting(Box<(Site, Isolation)>),
}

/// A whole task's scope, which has no other around it.
struct TaskScope<'a>(&'a ThreadRecord);

impl<F> Spawned<F> {
    #[inline(always)]
    pub(crate) fn new(future: F, site: Site) -> Self {
        Self { future: Some(future), state: State::New(site) }
    }
}

impl<F: Future> Future for Spawned<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let (mut this, mut output) = (self.project(), None);
        // Through a trait object, so that the guard's code is not compiled again for each future.
        ready!(this.state.poll(cx, &mut |cx| {
            let future = this.future.as_mut().as_pin_mut().expect("it is not polled after its end");
            output = Some(ready!(future.poll(cx)));
            this.future.set(None);
            Poll::Ready(())
        }));
        Poll::Ready(output.expect("it has ended"))
    }
}

impl State {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        let Some(local) = super::local().filter(|it| it.runs_worker()) else {
            return poll(cx);
        };
        if let Self::New(site) | Self::Begun(site) = *self
            && let Some(bulkhead) = local.cached_site(site)
            && local.is_healthy(bulkhead)
        {
            *self = Self::Begun(site);
            return local.poll_healthy(|thread| TaskScope::enter(thread, bulkhead), cx, poll);
        }
        self.poll_isolated(cx, poll)
    }

    #[cold]
    fn poll_isolated(
        &mut self,
        cx: &mut Context<'_>,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        let polled = self.isolated(|isolation, bulkhead| {
            isolation.poll(bulkhead, Applicant::default(), cx, &mut *poll)
        });
        match polled {
            Some(Poll::Ready(Ok(()))) => Poll::Ready(()),
            Some(Poll::Ready(Err(_))) => unreachable!("only a request may be refused"),
            Some(Poll::Pending) => Poll::Pending,
            None => poll(cx),
        }
    }

    fn cancel(&mut self, drop_future: &mut dyn FnMut()) {
        self.isolated(|isolation, bulkhead| isolation.cancel(bulkhead, drop_future));
    }

    /// `None` unless this thread runs a worker of a tokio that is watched.
    #[inline(always)]
    fn isolated<R>(&mut self, run: impl FnOnce(&mut Isolation, &Arc<Bulkhead>) -> R) -> Option<R> {
        with_local(|local| {
            if !local.runs_worker() {
                return None;
            }
            let (site, mut isolation) = match self {
                Self::New(site) => (*site, Isolation::default()),
                Self::Begun(site) => (*site, Isolation::begun()),
                Self::Waiting(waiting) => (waiting.0, std::mem::take(&mut waiting.1)),
            };
            let uncached;
            let bulkhead = match local.cached_site(site) {
                Some(bulkhead) => bulkhead,
                None => {
                    uncached = local.shared.bulkheads.site(Kind::Site, site);
                    &uncached
                }
            };
            let result = run(&mut isolation, bulkhead);
            *self = match (isolation.is_waiting(), isolation.has_begun()) {
                (true, _) => Self::Waiting(Box::new((site, isolation))),
                (false, true) => Self::Begun(site),
                (false, false) => Self::New(site),
            };
            Some(result)
        })?
    }
}

impl<'a> TaskScope<'a> {
    #[inline(always)]
    fn enter(thread: &'a ThreadRecord, bulkhead: &Bulkhead) -> Self {
        thread.set_scope(bulkhead.id);
        Self(thread)
    }
}

impl Drop for TaskScope<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.set_scope(BulkheadId::NONE);
        leave_scope(self.0);
    }
}

impl Sites {
    pub(super) fn new() -> Self {
        Self([const { OnceLock::new() }; SLOTS])
    }
}

impl Local {
    /// `None` if its slots have all been taken.
    #[inline(always)]
    fn cached_site(&self, site: Site) -> Option<&Arc<Bulkhead>> {
        let first = std::ptr::from_ref(site).addr() / align_of::<Location<'_>>();
        match self.guard.sites.0[first % SLOTS].get() {
            Some((owner, bulkhead)) if std::ptr::eq(*owner, site) => Some(bulkhead),
            _ => self.find_slot(site, first),
        }
    }

    #[inline(never)]
    fn find_slot(&self, site: Site, first: usize) -> Option<&Arc<Bulkhead>> {
        (first..first + TRIES).find_map(|index| {
            let find = || (site, self.shared.bulkheads.site(Kind::Site, site));
            let (owner, bulkhead) = self.guard.sites.0[index % SLOTS].get_or_init(find);
            std::ptr::eq(*owner, site).then_some(bulkhead)
        })
    }
}
