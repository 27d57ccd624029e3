//! One HTTP/2 connection: its task, and whether it is fit for more requests.

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::client::conn::http2::{Builder, SendRequest};

use super::dial::Outgoing;
use super::transport::Transport;
use crate::http::failed;
use crate::http::rt::{Io, Timer};
use crate::sync::Mutex;
use crate::time;

/// A connection that has streams, and has been silent this long, is pinged and dropped if it does not
/// answer. gRPC servers allow no more pings than that.
const PING_AFTER: Duration = Duration::from_secs(300);
/// HTTP/2's largest, so that responses which are left unread hold up no other. Each has its own window.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const LONGEST_HEAD: u32 = 256 * 1024;

/// Its task ends once every clone is dropped and its streams have ended.
#[derive(Clone)]
pub(super) struct Connection {
    pub(super) sender: SendRequest<Outgoing>,
    pub(super) health: Arc<Health>,
}

/// The atomics are relaxed: a stale value only costs a request another attempt.
pub(super) struct Health {
    /// The server's limit.
    most_streams: AtomicUsize,
    /// It gets no more requests. Those that it has go on.
    retired: AtomicBool,
    silence: Mutex<Silence>,
    /// The shortest silence that is held against it.
    patience: Duration,
}

/// It runs from the first request since the server was last heard, or else from then.
struct Silence {
    since: Instant,
    asked: bool,
}

/// Keeps the first of hyper's tasks, which does the connection's IO, and spawns the others.
#[derive(Clone, Default)]
struct Executor(Arc<OnceLock<Mutex<Option<Task>>>>);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

impl Connection {
    pub(super) async fn open(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        patience: Duration,
    ) -> io::Result<Self> {
        let silence = Mutex::new(Silence { since: time::now(), asked: false });
        let (most_streams, retired) = Default::default();
        let health = Arc::new(Health { most_streams, retired, silence, patience });
        let executor = Executor::default();
        let mut options = Builder::new(executor.clone());
        options.timer(Timer::new()).keep_alive_interval(PING_AFTER);
        options
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(LONGEST_HEAD);
        let stream = Io::new(Transport::new(stream, Some(health.clone())));
        let (sender, dispatch) = options.handshake(stream).await.map_err(failed)?;
        health.most_streams.store(dispatch.current_max_send_streams(), Relaxed);
        let connection = Self { sender, health: health.clone() };

        // The two take turns in one task. Apart, a request could be sent and processed while the
        // dispatcher still held it, which at a GOAWAY would report it as never sent.
        let (mut io, mut dispatch) =
            (executor.0.get().and_then(|io| io.lock().take()), Some(dispatch));
        crate::spawn(poll_fn(move |cx| {
            io.take_if(|io| io.as_mut().poll(cx).is_ready());
            dispatch.take_if(|dispatch| {
                health.most_streams.store(dispatch.current_max_send_streams(), Relaxed);
                Pin::new(dispatch).poll(cx).is_ready()
            });
            if io.is_none() && dispatch.is_none() { ().into() } else { std::task::Poll::Pending }
        }));
        Ok(connection)
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.sender.is_closed() && !self.health.retired.load(Relaxed)
    }

    pub(super) fn most_streams(&self) -> usize {
        self.health.most_streams.load(Relaxed).max(1)
    }

    /// Whether the server is known to have processed none of the request that failed so.
    pub(super) fn was_refused(&self, error: &hyper::Error) -> bool {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
        match cause.filter(|cause| cause.is_remote()) {
            // h2 gives this only to the streams above the last that the server took.
            Some(cause) if cause.is_go_away() => {
                self.health.retired.store(true, Relaxed);
                true
            }
            Some(cause) => cause.reason() == Some(h2::Reason::REFUSED_STREAM),
            // It was still waiting for a stream.
            None => error.is_canceled(),
        }
    }
}

impl Health {
    pub(super) fn heard(&self) {
        *self.silence.lock() = Silence { since: time::now(), asked: false };
    }

    pub(super) fn asked(&self) {
        let mut silence = self.silence.lock();
        if !silence.asked {
            *silence = Silence { since: time::now(), asked: true };
        }
    }

    /// A caller has given up waiting. The server may only be slow, so no other stream is cut.
    pub(super) fn gave_up(&self) {
        if time::now().saturating_duration_since(self.silence.lock().since) >= self.patience {
            self.retired.store(true, Relaxed);
        }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        match self.0.get() {
            Some(_) => drop(crate::spawn(future)),
            None => drop(self.0.set(Mutex::new(Some(Box::pin(future))))),
        }
    }
}
