//! The answer to a request that could not be given a thread.

use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};

use crate::runtime::isolate::Overloaded;

/// `empty` is a body with nothing in it.
#[cold]
pub(super) fn response<B>(why: Overloaded, grpc: bool, empty: B) -> Response<B> {
    let (mut response, text) = (Response::new(empty), HeaderValue::from_static);
    let headers = response.headers_mut();
    headers.insert(RETRY_AFTER, text("1"));
    if grpc {
        // UNAVAILABLE. gRPC's own errors go in a 200.
        headers.insert(CONTENT_TYPE, text("application/grpc"));
        headers.insert("grpc-status", text("14"));
        headers.insert("grpc-message", text("overloaded"));
        return response;
    }
    if why.crowded {
        // Frees a descriptor. HTTP/2 has no such header, and hyper leaves it out.
        headers.insert(CONNECTION, text("close"));
    }
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}
