//! The adapter that turns bytes into frames, within a size and a deadline.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::{Decoded, Framing};
use crate::server::{CloseReason, Conn, Handler};
use crate::time::{Sleep, sleep};

/// A [`Handler`] that sees whole messages. The other callbacks are as described there.
#[allow(unused_variables)]
pub trait FrameHandler: Send + 'static {
    /// Called first.
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        Ok(())
    }

    /// One message, without its prefix or delimiter. Reply with [`Framing::send`].
    fn on_frame(&mut self, conn: &mut Conn, message: &[u8]) -> io::Result<()>;

    /// Called before and after each `on_frame`, and whenever `cx`'s waker fires. While it is
    /// pending, no frame is offered.
    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// A frame is malformed, too long or too slow, and the connection is about to close. This is the
    /// chance to tell the peer why.
    fn on_bad_frame(&mut self, conn: &mut Conn, error: &io::Error) {}

    /// The peer has finished sending; `unfinished` is the start of a frame that it never ended.
    /// By default it closes, with an error if there is one.
    fn on_eof(&mut self, conn: &mut Conn, unfinished: &[u8]) -> io::Result<()> {
        conn.close();
        let cut = || io::Error::new(io::ErrorKind::UnexpectedEof, "the input ended inside a frame");
        if unfinished.is_empty() { Ok(()) } else { Err(cut()) }
    }

    /// The server is shutting down. By default it closes between frames.
    fn on_shutdown(&mut self, conn: &mut Conn) -> io::Result<()> {
        conn.close_when_idle();
        Ok(())
    }

    /// Whether a request of several frames is under way, which a shutdown should wait for.
    fn is_busy(&self) -> bool {
        false
    }

    /// Called last, exactly once.
    fn on_close(&mut self, conn: &Conn, reason: CloseReason) {}
}

/// A [`Framing`] and a [`FrameHandler`], as a [`Handler`].
///
/// A frame that is too long or too slow closes the connection with [`CloseReason::Handler`], and an
/// error of kind `InvalidData` or `TimedOut`.
///
/// ```
/// use std::io::{self, Write};
///
/// use overspill::server::framing::{FrameHandler, Framed, LengthPrefix};
/// use overspill::server::{Conn, Server};
///
/// struct Greet;
///
/// impl FrameHandler for Greet {
///     fn on_frame(&mut self, conn: &mut Conn, name: &[u8]) -> io::Result<()> {
///         conn.send(&[b"hello, ", name].concat());
///         conn.close();
///         Ok(())
///     }
/// }
///
/// let greet = || Framed::new(LengthPrefix::big_endian(1), Greet).max_len(64);
/// # let runtime = overspill::Runtime::new()?;
/// let server = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, greet)?;
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// client.write_all(b"\x05world")?;
/// assert_eq!(io::read_to_string(client)?, "hello, world");
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Framed<F, H> {
    framing: F,
    handler: H,
    max_len: usize,
    timeout: Duration,
    /// Only while part of a frame waits for the rest.
    deadline: Option<Box<Sleep>>,
}

impl<F: Framing, H: FrameHandler> Framed<F, H> {
    /// Joins them, with the default limits.
    pub fn new(framing: F, handler: H) -> Self {
        Self {
            framing,
            handler,
            max_len: 8 << 20,
            timeout: Duration::from_secs(60),
            deadline: None,
        }
    }

    /// The longest message. The default is 8 MiB. From 16 MiB up, raise the server's
    /// [`max_input`](crate::server::Builder::max_input) too.
    #[must_use]
    pub fn max_len(mut self, bytes: usize) -> Self {
        self.max_len = bytes;
        self
    }

    /// How long a frame may take, from its first byte to its last. The default is 60 s. It starts
    /// again if the handler pauses, since nothing is read then. Under TLS, a byte counts once its whole
    /// record has come.
    #[must_use]
    pub fn frame_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    #[cold]
    fn refuse(&mut self, conn: &mut Conn, error: io::Error) -> io::Error {
        self.handler.on_bad_frame(conn, &error);
        error
    }

    #[inline(never)]
    fn check_deadline(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> io::Result<()> {
        let Some(deadline) = &mut self.deadline else { return Ok(()) };
        while Pin::new(&mut **deadline).poll(cx).is_ready() {
            // While the output is full nothing is read, so the rest may have arrived. If the peer is
            // not reading, the write timeout closes the connection.
            if !conn.is_full() {
                let late = format!("a frame was not finished within {:?}", self.timeout);
                return Err(self.refuse(conn, io::Error::new(io::ErrorKind::TimedOut, late)));
            }
            **deadline = sleep(self.timeout);
        }
        Ok(())
    }
}

impl<F: Framing, H: FrameHandler> Handler for Framed<F, H> {
    fn name() -> &'static str {
        std::any::type_name::<H>()
    }

    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        self.handler.on_open(conn)
    }

    #[inline]
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        match self.framing.decode(data) {
            Ok(Decoded::Frame { message, used }) if message.len() <= self.max_len => {
                self.deadline = None;
                self.handler.on_frame(conn, message).map(|()| used)
            }
            Ok(Decoded::Partial { at_least }) if at_least <= self.max_len as u64 => {
                self.deadline.get_or_insert_with(|| Box::new(sleep(self.timeout)));
                Ok(0)
            }
            Ok(_) => Err(self.refuse(conn, too_long(self.max_len))),
            Err(error) => Err(self.refuse(conn, error)),
        }
    }

    #[inline]
    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let ready = self.handler.poll_ready(conn, cx)?;
        if ready.is_pending() {
            // The partial frame is offered again after the pause, which restarts the timeout.
            self.deadline = None;
        } else if self.deadline.is_some() {
            self.check_deadline(conn, cx)?;
        }
        ready.map(Ok)
    }

    fn on_eof(&mut self, conn: &mut Conn, unused: &[u8]) -> io::Result<()> {
        self.deadline = None;
        self.handler.on_eof(conn, unused)
    }

    fn on_shutdown(&mut self, conn: &mut Conn) -> io::Result<()> {
        self.handler.on_shutdown(conn)
    }

    fn is_busy(&self) -> bool {
        self.handler.is_busy()
    }

    fn on_close(&mut self, conn: &Conn, reason: CloseReason) {
        self.handler.on_close(conn, reason);
    }
}

#[cold]
fn too_long(limit: usize) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a frame is longer than {limit} bytes"))
}
