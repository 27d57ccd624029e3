//! Opening a connection, and giving it to hyper.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_io::{AsyncRead, AsyncWrite};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::client::conn::{http1, http2};
use hyper::http::uri::Authority;

use crate::JoinHandle;
use crate::client::{Connector, Tcp};
use crate::http::rt::{Executor, Io, Timer};
use crate::http::{BoxError, failed};

/// An HTTP/2 connection that has streams, and has been silent this long, is pinged and dropped if it does
/// not answer. gRPC servers allow no more pings than that.
const PING_AFTER: Duration = Duration::from_secs(300);

pub(super) type Outgoing = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub(super) secure: bool,
    pub(super) authority: Authority,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Dialler {
    pub(super) http2_only: bool,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::tls::Connector>,
}

/// Sends requests to a connection's task.
pub(super) enum Sender {
    Http1(http1::SendRequest<Outgoing>, Driver),
    /// Its task ends once this is dropped and its streams have ended.
    Http2(http2::SendRequest<Outgoing>),
}

/// Ends an HTTP/1 connection's task when dropped. Left alone, the task would first wait to write
/// everything that it has buffered.
pub(super) struct Driver(Option<JoinHandle<hyper::Result<()>>>);

impl Driver {
    /// Leaves the task running, so that it can finish an upgrade.
    pub(super) fn detach(&mut self) {
        self.0 = None;
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

impl Connector for Dialler {
    type Key = Origin;
    type Conn = Sender;

    async fn connect(&self, Origin { secure, authority }: &Origin) -> io::Result<Sender> {
        let addr = format!(
            "{}:{}",
            authority.host(),
            authority.port_u16().unwrap_or(if *secure { 443 } else { 80 })
        );
        if !secure {
            return shake_hands(Tcp::new().connect(&addr).await?, self.http2_only).await;
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let stream = crate::client::Tls::new(tls.clone()).connect(&addr).await?;
            let http2 = self.http2_only || stream.info().alpn_protocol() == Some(b"h2");
            return shake_hands(stream, http2).await;
        }
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "https needs the feature `tls`, and `ClientBuilder::tls`",
        ))
    }

    fn is_alive(&self, sender: &mut Sender) -> bool {
        match sender {
            Sender::Http1(sender, _) => sender.is_ready(),
            Sender::Http2(sender) => !sender.is_closed(),
        }
    }
}

async fn shake_hands(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    http2: bool,
) -> io::Result<Sender> {
    if http2 {
        let mut options = http2::Builder::new(Executor::new());
        options.keep_alive_interval(PING_AFTER);
        let (sender, connection) =
            options.timer(Timer::new()).handshake(Io::new(stream)).await.map_err(failed)?;
        crate::spawn(connection);
        return Ok(Sender::Http2(sender));
    }
    let (mut sender, connection) = http1::handshake(Io::new(stream)).await.map_err(failed)?;
    let driver = Driver(Some(crate::spawn(connection.with_upgrades())));
    sender.ready().await.map_err(failed)?;
    Ok(Sender::Http1(sender, driver))
}
