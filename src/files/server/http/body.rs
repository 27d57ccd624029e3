//! A response's body.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io, mem};

use bytes::Bytes;
use hyper::Response;
use hyper::body::{Body, Frame, SizeHint};
use hyper::header::{CONTENT_TYPE, HeaderValue};

use super::download::Download;
use crate::files::LOG;

/// The body of an [`HttpService`](super::HttpService)'s response. It implements `http_body::Body`.
///
/// A file or a listing is read as the client takes it.
#[derive(Default)]
pub struct HttpBody {
    rest: Rest,
    /// How much has yet to be sent, if that is known.
    len: Option<u64>,
}

/// What has yet to be sent.
#[derive(Default)]
pub(super) enum Rest {
    #[default]
    Nothing,
    Text(Bytes),
    File(Download),
    /// Gives the next bytes, which may be none, and what follows them.
    Later(Reading),
}

type Reading = Pin<Box<dyn Future<Output = io::Result<(Bytes, Rest)>> + Send>>;

impl HttpBody {
    pub(super) fn new(rest: Rest, len: Option<u64>) -> Self {
        Self { rest, len }
    }

    pub(super) fn text(text: String) -> Self {
        Self { len: Some(text.len() as u64), rest: Rest::Text(text.into()) }
    }

    pub(super) fn respond(self, content_type: &'static str) -> Response<Self> {
        let mut response = Response::new(self);
        // Room for the most that any response has, in one allocation.
        response.headers_mut().reserve(12);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

impl Body for HttpBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            let next = match &mut self.rest {
                Rest::Later(next) => ready!(next.as_mut().poll(cx)),
                rest => match mem::take(rest) {
                    Rest::Text(text) => Ok((text, Rest::Nothing)),
                    Rest::File(download) => download.next(),
                    _ => return Poll::Ready(None),
                },
            };
            self.rest = Rest::Nothing;
            let bytes;
            (bytes, self.rest) = next.inspect_err(
                |error| tracing::warn!(target: LOG, "a response was cut short: {error}"),
            )?;
            if !bytes.is_empty() {
                self.len = self.len.map(|len| len - bytes.len() as u64);
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.rest, Rest::Nothing)
    }

    fn size_hint(&self) -> SizeHint {
        let len = if self.is_end_stream() { Some(0) } else { self.len };
        len.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl fmt::Debug for HttpBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpBody").field("len", &self.len).finish_non_exhaustive()
    }
}
