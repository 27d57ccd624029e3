//! A body that the peer sends, with a limit on the wait for it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use crate::sync::Process;
use crate::time::{Sleep, sleep};

/// The body of a request that a server got, or of a response that a [`Client`](super::Client) got.
///
/// It implements `http_body::Body`. If its reader waits for longer than the body timeout with
/// nothing arriving, it fails with `TimedOut`.
///
/// ```
/// # overspill::block_on(async {
/// # let app = axum::Router::new().route("/", axum::routing::get(async || "hello"));
/// # let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
/// # let addr = listener.local_addr()?;
/// # overspill::spawn(overspill::http::serve(listener, app).into_future());
/// # let (client, url) = (overspill::http::Client::builder().build()?, format!("http://{addr}/"));
/// let body = client.get(&url).await?.into_body();
/// assert_eq!(body.bytes(1024).await?, "hello");
///
/// let too_long = client.get(&url).await?.into_body().bytes(4).await;
/// assert_eq!(too_long.unwrap_err().kind(), std::io::ErrorKind::FileTooLarge);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
pub struct Body {
    /// `None` only while it is dropped.
    incoming: Option<Incoming>,
    timeout: Option<Duration>,
    deadline: Option<Box<Sleep>>,
    /// `None` once it has been told of the end.
    carrier: Option<Arc<dyn Carrier>>,
    process: Process,
}

/// The connection that a body comes on, which needs to know what becomes of it.
pub(super) trait Carrier: Send + Sync {
    /// Called once.
    fn ended(self: Arc<Self>, end: End);

    /// The reader has been told of a timeout, and may still read on.
    fn timed_out(&self) {}
}

pub(super) enum End {
    Whole,
    Failed,
    /// With what is left of it.
    Dropped(Incoming),
}

impl Body {
    #[inline]
    pub(super) fn new(incoming: Incoming, timeout: Option<Duration>) -> Self {
        let process = Process::current();
        Self { incoming: Some(incoming), timeout, deadline: None, carrier: None, process }
    }

    #[inline]
    pub(super) fn report_to(&mut self, carrier: Arc<dyn Carrier>) {
        if self.is_end_stream() { carrier.ended(End::Whole) } else { self.carrier = Some(carrier) }
    }

    fn end(&mut self, end: End) {
        if let Some(carrier) = self.carrier.take() {
            carrier.ended(end);
        }
    }

    /// Reads it all.
    ///
    /// # Errors
    /// `FileTooLarge` if it has more than `limit` bytes, or says that it will.
    pub async fn bytes(mut self, limit: usize) -> io::Result<Bytes> {
        let mut all = Vec::new();
        while (all.len() as u64).saturating_add(self.size_hint().lower()) <= limit as u64 {
            let Some(frame) = poll_fn(|cx| Pin::new(&mut self).poll_frame(cx)).await else {
                return Ok(all.into());
            };
            all.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("the body has more than {limit} bytes"),
        ))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        // hyper never reports the end of a request's body that outlasts its response.
        let Some(incoming) = this.incoming.as_mut().filter(|it| !it.is_end_stream()) else {
            this.end(End::Whole);
            return Poll::Ready(None);
        };
        let Poll::Ready(frame) = Pin::new(incoming).poll_frame(cx) else {
            let Some(timeout) = this.timeout else { return Poll::Pending };
            ready!(
                Pin::new(this.deadline.get_or_insert_with(|| Box::new(sleep(timeout)))).poll(cx)
            );
            this.carrier.iter().for_each(|carrier| carrier.timed_out());
            let late = format!("no part of the body came for {timeout:?}");
            return Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, late))));
        };
        this.deadline = None;
        let frame =
            frame.transpose().map_err(|error| (this.end(End::Failed), super::failed(error)).1)?;
        // A reader need not poll again once it has been told of the end.
        if frame.as_ref().is_none_or(Frame::is_trailers) || this.is_end_stream() {
            this.end(End::Whole);
        }
        Poll::Ready(frame.map(Ok))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.incoming.as_ref().is_none_or(Incoming::is_end_stream)
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.incoming.as_ref().map(Incoming::size_hint).unwrap_or_default()
    }
}

impl Drop for Body {
    #[inline]
    fn drop(&mut self) {
        if self.process.is_inherited() {
            // It shares a lock with its connection's task, which may have held that at the fork.
            std::mem::forget((self.incoming.take(), self.carrier.take()));
        } else if self.carrier.is_some() {
            let rest = self.incoming.take().filter(|it| !it.is_end_stream());
            self.end(rest.map_or(End::Whole, End::Dropped));
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.incoming.iter().try_for_each(|incoming| incoming.fmt(f))
    }
}
