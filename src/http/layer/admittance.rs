//! When a request that has not begun is refused, and the answer that it gets.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use axum::http::header::{CONNECTION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use axum::http::{Request, Response, StatusCode, Version};

use super::route::{self, Route};
use crate::clock;
use crate::runtime::Applicant;
use crate::runtime::isolation::{Isolation, QueueFull};
use crate::runtime::tuning::{HANG, STANDSTILL};
use crate::time::{Sleep, sleep_until};

thread_local! {
    /// The request that this thread polled last waits at an entrance. Any services may lie between the
    /// layer that knows that and the connection that needs to.
    static IS_QUEUED: Cell<bool> = const { Cell::new(false) };
}

/// A request's way into its route's bulkhead.
pub(crate) struct Admittance {
    pub(crate) route: Route,
    isolation: Isolation,
    wait: Option<Box<Wait>>,
    http1: bool,
    grpc: bool,
}

struct Wait {
    deadline: Instant,
    timer: Sleep,
    /// It came when its bulkhead held its share of the process's descriptors.
    is_crowded: bool,
}

/// A request was refused. Nothing of it was done.
pub(crate) struct Refusal {
    grpc: bool,
    frees_descriptor: bool,
}

/// Runs `poll`, and says whether it left a request waiting at an entrance.
#[inline(always)]
pub(crate) fn noting_queue<R>(poll: impl FnOnce() -> R) -> (R, bool) {
    IS_QUEUED.set(false);
    (poll(), IS_QUEUED.get())
}

impl Admittance {
    #[inline]
    pub(crate) fn new<B>(route: Route, request: &Request<B>) -> Self {
        let (http1, grpc) = (request.version() < Version::HTTP_2, route::is_grpc(request));
        Self { route, isolation: Isolation::default(), wait: None, http1, grpc }
    }

    /// Calls `poll` in the bulkhead, unless the request must wait or is refused.
    #[inline(always)]
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Refusal>> {
        // The route's earlier requests may be waiting in another bulkhead, where none can be refused.
        let is_held = self.is_crowded()
            && self.route.bulkhead().health.is_perfect()
            && !self.isolation.is_at_entrance();
        if is_held {
            return self.poll_wait(cx).map(Err);
        }
        let bulkhead = self.route.bulkhead();
        let socket_of = self.http1.then_some(bulkhead.id);
        let applicant = Applicant { socket_of, may_be_refused: true, has_begun: false };
        match self.isolation.poll(bulkhead, applicant, cx, poll) {
            Poll::Ready(Ok(output)) => Poll::Ready(Ok(output)),
            Poll::Ready(Err(QueueFull)) => Poll::Ready(Err(self.refusal())),
            Poll::Pending if self.isolation.is_at_entrance() => self.poll_wait(cx).map(Err),
            Poll::Pending => {
                self.wait.take_if(|_| self.isolation.has_begun());
                Poll::Pending
            }
        }
    }

    #[inline]
    pub(crate) fn is_queued(&self) -> bool {
        self.wait.is_some() && !self.isolation.has_begun()
    }

    /// Whether it is new, and would take a descriptor from the other routes.
    #[inline]
    fn is_crowded(&self) -> bool {
        self.http1 && !self.isolation.has_begun() && self.route.bulkhead().crowded_since().is_some()
    }

    /// For the layer. A handler that has begun may call a router of its own, whose queue is not this
    /// request's.
    #[inline]
    pub(crate) fn tell_connection(&self) {
        IS_QUEUED.set(self.is_queued());
    }

    /// See [`Isolation::cancel`].
    pub(crate) fn cancel(&mut self, drop_future: impl FnOnce()) {
        self.isolation.cancel(self.route.bulkhead(), drop_future);
    }

    pub(crate) fn refusal(&self) -> Refusal {
        Refusal { grpc: self.grpc, frees_descriptor: self.is_crowded() }
    }

    /// Ready at the limit on the wait. That comes early for a request which takes a descriptor from the
    /// other routes, if its queue does not move at all.
    #[cold]
    fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<Refusal> {
        let (is_crowded, bulkhead) = (self.is_crowded(), self.route.bulkhead());
        let wait = self.wait.get_or_insert_with(|| {
            let deadline = clock::deadline_in(bulkhead.limits.max_wait);
            Box::new(Wait { deadline, timer: sleep_until(deadline), is_crowded })
        });
        wait.is_crowded |= is_crowded && bulkhead.health.is_perfect();
        let is_stuck = || bulkhead.crowded_since().is_some_and(|it| it.elapsed() >= STANDSTILL);
        while clock::now() < wait.deadline && !(wait.is_crowded && is_stuck()) {
            if wait.is_crowded {
                wait.timer.reset(wait.deadline.min(clock::deadline_in(HANG)));
            }
            ready!(Pin::new(&mut wait.timer).poll(cx));
        }
        bulkhead.counts.refused.fetch_add(1, Relaxed);
        Poll::Ready(self.refusal())
    }
}

impl Refusal {
    /// `empty` is a body with nothing in it.
    #[cold]
    pub(crate) fn response<B>(self, empty: B) -> Response<B> {
        let (mut response, text) = (Response::new(empty), HeaderValue::from_static);
        let headers = response.headers_mut();
        headers.insert(RETRY_AFTER, text("1"));
        if self.grpc {
            // UNAVAILABLE. gRPC's own errors go in a 200.
            headers.insert(CONTENT_TYPE, text("application/grpc"));
            headers.insert("grpc-status", text("14"));
            headers.insert("grpc-message", text("overloaded"));
            return response;
        }
        if self.frees_descriptor {
            headers.insert(CONNECTION, text("close"));
        }
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        response
    }
}
