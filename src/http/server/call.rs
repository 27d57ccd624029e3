//! A call of the user's service, which can move to a task of its own after it has begun.

use std::any::Any;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::Router;
use axum::routing::future::RouteFuture;
use hyper::{Request, Response};
use tower_service::Service;

use super::connection::App;
use crate::http::{Body, BoxError};

/// The service is called at the first poll, which in HTTP/2 is in the stream's own task. So a handler
/// that blocks holds up no other stream.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one, and a box is dear")]
pub(super) enum Call<S: App> {
    /// A router's future does that by itself, and can move as it is.
    Router(RouteFuture<Infallible>),
    Other(Pin<Box<Lazy<S, S::Future>>>),
}

pin_project_lite::pin_project! {
    #[project = Projected]
    pub(super) enum Lazy<S, F> {
        Waiting { service: S, request: Option<Request<Body>> },
        Called { #[pin] response: F },
    }
}

impl<S: App> Call<S> {
    #[inline(always)]
    pub(super) fn new(mut service: S, request: Request<Body>) -> Self {
        match (&mut service as &mut dyn Any).downcast_mut::<Router>() {
            Some(router) => Self::Router(router.call(request)),
            None => Self::Other(Box::pin(Lazy::Waiting { service, request: Some(request) })),
        }
    }
}

impl<S: App> Future for Call<S> {
    type Output = Result<Response<S::Body>, BoxError>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.get_mut() {
            Self::Router(future) => Pin::new(future).poll(cx).map(|Ok(response)| {
                let response: &mut dyn Any = &mut Some(response);
                Ok(response.downcast_mut().and_then(Option::take).expect("`S` is a router"))
            }),
            Self::Other(future) => future.as_mut().poll(cx),
        }
    }
}

impl<S: Service<Request<Body>, Error: Into<BoxError>, Future = F>, F> Future for Lazy<S, F>
where
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = Result<S::Response, BoxError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.as_mut().project() {
                Projected::Waiting { service, request } => {
                    ready!(service.poll_ready(cx)).map_err(Into::into)?;
                    let response = service.call(request.take().expect("it is called once"));
                    self.set(Self::Called { response });
                }
                Projected::Called { response } => return response.poll(cx).map_err(Into::into),
            }
        }
    }
}
