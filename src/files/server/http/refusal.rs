//! Why a request was not carried out.

use std::{fmt, io};

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::{HttpBody, METHODS};
use crate::files::wire::{self, Status};

pub(super) struct Refusal {
    pub(super) status: StatusCode,
    why: String,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, why: impl Into<String>) -> Self {
        let refusal = Self { status, why: why.into(), header: None };
        match status {
            // Browsers and most tools send a password only after this.
            StatusCode::UNAUTHORIZED => refusal.with(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static(r#"Basic realm="files", charset="UTF-8""#),
            ),
            StatusCode::METHOD_NOT_ALLOWED => refusal.with(header::ALLOW, METHODS),
            StatusCode::SERVICE_UNAVAILABLE => refusal.with(header::RETRY_AFTER, 1.into()),
            _ => refusal,
        }
    }

    pub(super) fn invalid(why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub(super) fn with(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    pub(super) fn into_response(self) -> Response<HttpBody> {
        let mut response = HttpBody::text(self.why + "\n").respond("text/plain; charset=utf-8");
        response.headers_mut().extend(self.header.map(|header| *header));
        *response.status_mut() = self.status;
        response
    }
}

/// The store's errors are sorted as in the service's own protocol.
impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{DirectoryNotEmpty, IsADirectory, NotADirectory};
        let failure = wire::Response::failure(&error);
        let status = match failure.status() {
            _ if matches!(error.kind(), IsADirectory | NotADirectory | DirectoryNotEmpty) => {
                StatusCode::CONFLICT
            }
            Status::NotFound => StatusCode::NOT_FOUND,
            Status::Invalid => StatusCode::BAD_REQUEST,
            Status::Denied => StatusCode::FORBIDDEN,
            Status::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Status::Exists => StatusCode::PRECONDITION_FAILED,
            Status::NoSpace => StatusCode::INSUFFICIENT_STORAGE,
            Status::Busy => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, failure.message)
    }
}

/// For the log. The reason is escaped, since it may quote the client.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.status.as_u16(), self.why.escape_debug())
    }
}
