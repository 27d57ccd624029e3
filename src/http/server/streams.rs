//! HTTP/2's streams. Each is a task with a write timeout of its own, so that one which is left unread
//! is reset alone.
//!
//! hyper shows neither a stream's progress nor a way to reset it. So the response's body records the
//! progress in the task's [`Flow`], and the task resets the stream by dropping hyper's future.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::service::Service;
use hyper::{Method, Request, Response};

use super::activity::{Activity, Flag};
use super::connection::App;
use super::exchange::{Adapter, Exchange, Outgoing, StreamExecutor};
use crate::http::BoxError;
use crate::socket::deadline::Deadline;
use crate::time::timeout;

/// HTTP/2's usual frame. Cutting data at a multiple of it adds no frames.
const FRAME: usize = 16 * 1024;
/// Cutting copies data that is not `Bytes`, and this is the most that it copies at once.
const LONGEST_CHUNK: usize = 64 * FRAME;
/// Progress within a chunk as short as this is not worth an allocation.
const LONGEST_UNTRACKED: usize = 1024;
/// How much of an unread request is discarded after its response, and for how long, before a reset.
const DISCARD: (usize, Duration) = (64 * 1024, Duration::from_secs(1));

thread_local! {
    /// That of the stream which this thread is polling.
    static FLOW: RefCell<Option<Flow>> = const { RefCell::new(None) };
}

/// What a stream's request and response tell its task.
#[derive(Default)]
struct Flow {
    /// hyper has a chunk, and has not asked for the next: it waits for the client's window.
    offered: bool,
    /// It has been given a chunk in this poll.
    advanced: bool,
    /// Set as the bytes of its chunks are sent, which the connection's task does.
    sent: Option<Arc<Flag>>,
    /// A CONNECT has succeeded, so the next task that hyper starts is its tunnel's.
    opens_tunnel: bool,
    /// The request's body, if the handler dropped it before its end.
    unread: Option<Incoming>,
}

/// Starts one connection's streams.
#[derive(Clone)]
pub(super) struct Executor(Arc<Connection>);

struct Connection {
    tasks: StreamExecutor,
    activity: Arc<Activity>,
    supervisor: Waker,
}

/// Counts a tunnel as open.
struct Tunnel(Arc<Connection>);

pin_project_lite::pin_project! {
    struct Stream<F> {
        // `None` once the response has ended.
        #[pin]
        hyper: Option<F>,
        flow: Option<Flow>,
        deadline: Deadline,
        discarding: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
        connection: Arc<Connection>,
    }
}

/// The [`Adapter`], with responses that record their progress.
pub(super) struct Http2<S>(pub(super) Adapter<S>);

pin_project_lite::pin_project! {
    pub(super) struct Responding<S: App> {
        #[pin]
        exchange: Exchange<S>,
        is_connect: bool,
    }
}

pin_project_lite::pin_project! {
    /// A response's body. hyper lets go of a stream once it has queued the last chunk, however long, so
    /// the last frame's worth of each is held back until the client has room for the rest.
    pub(super) struct Paced<B: Body> {
        #[pin]
        body: B,
        held_back: Option<B::Data>,
    }
}

pub(super) struct Chunk {
    bytes: Bytes,
    sent: Option<Arc<Flag>>,
}

impl Flow {
    /// Does nothing outside a stream's task.
    #[inline]
    fn with<R>(change: impl FnOnce(&mut Self) -> R) -> Option<R> {
        FLOW.try_with(|flow| flow.borrow_mut().as_mut().map(change)).ok()?
    }

    /// Makes `flow` this thread's while `poll` runs.
    #[inline]
    fn lend<R>(flow: &mut Option<Self>, poll: impl FnOnce() -> R) -> R {
        struct Lent<'a>(&'a mut Option<Flow>);
        impl Drop for Lent<'_> {
            fn drop(&mut self) {
                FLOW.with_borrow_mut(|current| std::mem::swap(current, self.0));
            }
        }
        FLOW.with_borrow_mut(|current| std::mem::swap(current, flow));
        let _lent = Lent(flow);
        poll()
    }
}

/// Keeps the stream of an unread request open a little past its response. A short request then ends
/// by itself, without a reset, and h2 still finds out if it is malformed.
pub(super) fn discard_later(body: Incoming) {
    drop(Flow::with(|flow| flow.unread.replace(body)));
}

async fn discard(mut body: Incoming) {
    let (mut left, patience) = DISCARD;
    let read = async {
        while left > 0
            && let Some(Ok(frame)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
        {
            left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len));
        }
    };
    let _ = timeout(patience, read).await;
}

impl Executor {
    pub(super) fn new(tasks: StreamExecutor, activity: Arc<Activity>, supervisor: Waker) -> Self {
        Self(Arc::new(Connection { tasks, activity, supervisor }))
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        if Flow::with(|flow| std::mem::take(&mut flow.opens_tunnel)) == Some(true) {
            let tunnel = Tunnel::new(self.0.clone());
            let future = Box::pin(future);
            self.0.tasks.spawn(async move {
                future.await;
                drop(tunnel);
            });
            return;
        }
        self.0.tasks.spawn(Stream {
            hyper: Some(future),
            flow: Some(Flow::default()),
            deadline: Deadline::default(),
            discarding: None,
            connection: self.0.clone(),
        });
    }
}

impl Tunnel {
    fn new(connection: Arc<Connection>) -> Self {
        connection.activity.tunnels.fetch_add(1, Relaxed);
        connection.activity.tunnelled.set(true);
        Self(connection)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.activity.tunnels.fetch_sub(1, Relaxed);
        self.0.supervisor.wake_by_ref();
    }
}

impl<F: Future<Output = ()>> Future for Stream<F> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        if let Some(hyper) = this.hyper.as_mut().as_pin_mut() {
            let polled = Flow::lend(this.flow, || hyper.poll(cx));
            let flow = this.flow.as_mut().expect("it was only lent");
            if polled.is_pending() {
                return poll_stalled(cx, flow, this.deadline, &this.connection.activity);
            }
            this.hyper.set(None);
            *this.discarding = flow.unread.take().map(|body| Box::pin(discard(body)) as _);
        }
        this.discarding.as_mut().map_or(Poll::Ready(()), |it| it.as_mut().poll(cx))
    }
}

/// Ready once the client has taken nothing of the stream for the write timeout.
fn poll_stalled(
    cx: &mut Context<'_>,
    flow: &mut Flow,
    deadline: &mut Deadline,
    activity: &Activity,
) -> Poll<()> {
    if !flow.offered {
        deadline.reset();
        return Poll::Pending;
    }
    let sent = flow.sent.as_ref().is_some_and(|it| it.take());
    // While the socket is full the stream only waits its turn, under the connection's own timeout.
    if std::mem::take(&mut flow.advanced) || sent || activity.write_blocked.get() {
        deadline.note_progress();
    }
    deadline.poll_idle(cx, activity.server.settings.write_timeout)
}

impl<S: App> Service<Request<Incoming>> for Http2<S> {
    type Response = Response<Paced<Outgoing<S::Body>>>;
    type Error = BoxError;
    type Future = Responding<S>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Responding<S> {
        let is_connect = request.method() == Method::CONNECT;
        Responding { exchange: self.0.call(request), is_connect }
    }
}

impl<S: App> Future for Responding<S> {
    type Output = Result<Response<Paced<Outgoing<S::Body>>>, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.exchange.poll(cx))?;
        if *this.is_connect && response.status().is_success() {
            Flow::with(|flow| flow.opens_tunnel = true);
        }
        Poll::Ready(Ok(response.map(|body| Paced { body, held_back: None })))
    }
}

impl<B: Body> Body for Paced<B> {
    type Data = Chunk;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, B::Error>>> {
        let mut this = self.project();
        let frame = match this.held_back.take() {
            Some(data) => Poll::Ready(Some(Ok(Frame::data(data)))),
            None => this.body.as_mut().poll_frame(cx),
        };
        let offered = frame.is_ready();
        Flow::with(|flow| {
            flow.offered = offered;
            flow.advanced = offered;
        });
        let cut = |mut data: B::Data| {
            let len = match data.remaining() {
                whole @ ..=FRAME => whole,
                long => ((long - 1) / FRAME * FRAME).min(LONGEST_CHUNK),
            };
            let bytes = data.copy_to_bytes(len);
            *this.held_back = data.has_remaining().then_some(data);
            let is_tracked =
                len > LONGEST_UNTRACKED && (this.held_back.is_some() || !this.body.is_end_stream());
            let track = || Flow::with(|flow| flow.sent.get_or_insert_default().clone());
            Chunk { bytes, sent: is_tracked.then(track).flatten() }
        };
        frame.map_ok(|frame| frame.map_data(cut))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.held_back.is_none() && self.body.is_end_stream()
    }

    /// hyper asks before the first frame, when nothing is held back.
    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Buf for Chunk {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn advance(&mut self, len: usize) {
        self.bytes.advance(len);
        if let Some(sent) = &self.sent {
            sent.set(true);
        }
    }
}
