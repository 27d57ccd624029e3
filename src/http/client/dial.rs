//! Opening a connection, and giving it to hyper.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_io::{AsyncRead, AsyncWrite};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::client::conn::http1;
use hyper::http::uri::Authority;

use super::http2;
use super::transport::Transport;
use crate::JoinHandle;
use crate::client::{Connector, Tcp};
use crate::http::rt::Io;
use crate::http::{BoxError, failed};

pub(super) type Outgoing = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub(super) secure: bool,
    pub(super) authority: Authority,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Dialler {
    pub(super) http2_only: bool,
    /// The shortest silence that is held against an HTTP/2 connection.
    pub(super) patience: Duration,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::tls::Connector>,
}

/// Sends requests to a connection's task.
pub(super) enum Sender {
    Http1(http1::SendRequest<Outgoing>, Driver),
    Http2(http2::Connection),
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
            return self.shake_hands(Tcp::new().connect(&addr).await?, self.http2_only).await;
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let stream = crate::client::Tls::new(tls.clone()).connect(&addr).await?;
            let http2 = self.http2_only || stream.info().alpn_protocol() == Some(b"h2");
            return self.shake_hands(stream, http2).await;
        }
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "https needs the feature `tls`, and `ClientBuilder::tls`",
        ))
    }

    fn is_alive(&self, sender: &mut Sender) -> bool {
        match sender {
            Sender::Http1(sender, _) => sender.is_ready(),
            Sender::Http2(connection) => connection.is_usable(),
        }
    }
}

impl Dialler {
    async fn shake_hands(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        http2: bool,
    ) -> io::Result<Sender> {
        if http2 {
            return http2::Connection::open(stream, self.patience).await.map(Sender::Http2);
        }
        let mut options = http1::Builder::new();
        // RFC 9112 asks these of a client and of a gateway.
        options.allow_obsolete_multiline_headers_in_responses(true);
        options.allow_spaces_after_header_name_in_responses(true);
        let stream = Io::new(Transport::new(stream, None));
        let (mut sender, connection) = options.handshake(stream).await.map_err(failed)?;
        let driver = Driver(Some(crate::spawn(connection.with_upgrades())));
        sender.ready().await.map_err(failed)?;
        Ok(Sender::Http1(sender, driver))
    }
}
