//! Framed echo, echo with a heartbeat, and proxies.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use overspill::server::framing::{FrameHandler, Framed, Framing, LengthPrefix};
use overspill::server::{Conn, Handler, Server};
use overspill::time::{Interval, interval};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::runtimes::{self, Running};

const PREFIX: LengthPrefix = LengthPrefix::big_endian(4);

struct FrameEcho;

impl FrameHandler for FrameEcho {
    fn on_frame(&mut self, conn: &mut Conn, message: &[u8]) -> io::Result<()> {
        PREFIX.send(conn, message)
    }
}

pub fn frames(listener: TcpListener) -> io::Result<Running> {
    runtimes::serve(Server::builder(), listener, || Framed::new(PREFIX, FrameEcho))
}

/// `forward` flushes only when no frame is ready.
pub fn tokio_frames(listener: TcpListener) -> io::Result<Running> {
    runtimes::tokio_each(listener, |mut stream| async move {
        let (reader, writer) = stream.split();
        let frames = FramedRead::new(reader, LengthDelimitedCodec::new()).map_ok(|it| it.freeze());
        frames.forward(FramedWrite::new(writer, LengthDelimitedCodec::new())).await
    })
}

struct Beating(Interval);

impl Handler for Beating {
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        conn.send(data);
        Ok(data.len())
    }

    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.0.poll_tick(cx).is_ready() {
            conn.send(b"PING");
        }
        Poll::Ready(Ok(()))
    }
}

pub fn heartbeat(listener: TcpListener) -> io::Result<Running> {
    runtimes::serve(Server::builder(), listener, || {
        let mut beats = interval(Duration::from_secs(60));
        beats.reset();
        Beating(beats)
    })
}

/// As `examples/proxy.rs` relays.
pub fn proxy(listener: TcpListener, upstream: u16, splices: bool) -> io::Result<Running> {
    runtimes::each(listener, move |mut client| async move {
        let mut upstream =
            overspill::net::TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        upstream.set_nodelay(true)?;
        let relay = overspill::net::copy_bidirectional(&mut client, &mut upstream);
        let relay = if splices { relay.splice() } else { relay };
        relay.idle_timeout(Duration::from_secs(7200)).await.map(drop)
    })
}

pub fn tokio_proxy(listener: TcpListener, upstream: u16, buffer: usize) -> io::Result<Running> {
    runtimes::tokio_each(listener, move |mut client| async move {
        let mut upstream = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        upstream.set_nodelay(true)?;
        let relay =
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut upstream, buffer, buffer);
        relay.await.map(drop)
    })
}
