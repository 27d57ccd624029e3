//! A call of the user's service, which does nothing until it is polled.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tower_service::Service;

pin_project_lite::pin_project! {
    /// Even `Service::call` is left to the first poll. That comes after the bulkhead's entrance, and in
    /// HTTP/2 is in the stream's own task.
    #[project = Projected]
    pub(crate) enum Call<S: Service<R>, R> {
        Waiting { service: S, request: Option<R> },
        Called { #[pin] response: S::Future },
        Ended,
    }
}

impl<S: Service<R> + Clone, R> Call<S, R> {
    #[inline]
    pub(crate) fn new(service: S, request: R) -> Self {
        Self::Waiting { service, request: Some(request) }
    }

    /// Gives back whatever `poll_ready` has reserved, such as a place under a limit on concurrency.
    pub(crate) fn unreserve(self: Pin<&mut Self>) {
        if let Projected::Waiting { service, .. } = self.project() {
            *service = service.clone();
        }
    }
}

impl<S: Service<R>, R> Call<S, R> {
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self, Self::Ended)
    }
}

impl<S: Service<R>, R> Future for Call<S, R> {
    type Output = Result<S::Response, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                Projected::Waiting { service, request } => {
                    ready!(service.poll_ready(cx))?;
                    let response = service.call(request.take().expect("it is called once"));
                    self.set(Self::Called { response });
                }
                Projected::Called { response } => {
                    let response = ready!(response.poll(cx));
                    // Here, so that its destructors run in its bulkhead.
                    self.set(Self::Ended);
                    return Poll::Ready(response);
                }
                Projected::Ended => panic!("a response's future was polled after its end"),
            }
        }
    }
}
