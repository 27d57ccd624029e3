use std::task::{Context, Poll};
use std::{fmt, io};

use super::Conn;

/// One connection's protocol.
///
/// A connection's callbacks never run at the same time, and behave alike in both
/// [modes](super::Mode). They may block, and may [`spawn`](crate::spawn). An error sends what is
/// queued and closes the connection; a panic closes it at once.
///
/// ```
/// use std::io::{self, Write};
///
/// use overspill::server::{Conn, Handler, Server};
///
/// /// Greets each client, waits for a whole line, and says how long it was.
/// struct Measure;
///
/// impl Handler for Measure {
///     fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
///         conn.send(b"length: ");
///         Ok(())
///     }
///
///     fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
///         let Some(len) = data.iter().position(|&byte| byte == b'\n') else { return Ok(0) };
///         conn.send(len.to_string().as_bytes());
///         conn.close();
///         Ok(len + 1)
///     }
/// }
///
/// # let runtime = overspill::Runtime::new()?;
/// let server = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || Measure)?;
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// client.write_all(b"hello\n")?;
/// assert_eq!(io::read_to_string(client)?, "length: 5");
/// # std::io::Result::Ok(())
/// ```
#[allow(unused_variables)]
pub trait Handler: Send + 'static {
    /// What stall reports and metrics call it. An adapter should give its inner handler's.
    fn name() -> &'static str
    where
        Self: Sized,
    {
        std::any::type_name::<Self>()
    }

    /// Called first.
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        Ok(())
    }

    /// Offers all the input that has not been used yet. Returns how many bytes it used.
    ///
    /// It is called again at once while it uses some and more remain. 0 means "wait for more".
    /// What it sends goes out in one write when these calls end.
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize>;

    /// Called before and after each `on_data`, and whenever `cx`'s waker fires.
    ///
    /// While it is pending, no input is read or offered, and the idle timeout stands still. Use it
    /// to await a job or [drained output](Conn::poll_flush). To keep a timer, poll that here and
    /// return `Ready` all the same.
    ///
    /// ```
    /// # use std::{io, pin::Pin, task::{Context, Poll, ready}};
    /// # use overspill::{JoinHandle, server::{Conn, Handler}};
    /// struct Reverse(Option<JoinHandle<Vec<u8>>>);
    ///
    /// impl Handler for Reverse {
    ///     fn on_data(&mut self, _: &mut Conn, data: &[u8]) -> io::Result<usize> {
    ///         let request = data.to_vec();
    ///         self.0 = Some(overspill::spawn_blocking(|| request.into_iter().rev().collect()));
    ///         Ok(data.len())
    ///     }
    ///
    ///     fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
    ///         if let Some(job) = &mut self.0 {
    ///             conn.send(&ready!(Pin::new(job).poll(cx))?);
    ///             self.0 = None;
    ///         }
    ///         Poll::Ready(Ok(()))
    ///     }
    /// }
    /// ```
    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The peer has finished sending, and everything has been offered; `unused` is what `on_data`
    /// left. Replies can still go out. By default it closes, after sending what is queued.
    fn on_eof(&mut self, conn: &mut Conn, unused: &[u8]) -> io::Result<()> {
        conn.close();
        Ok(())
    }

    /// The server is shutting down. By default it [closes when idle](Conn::close_when_idle).
    fn on_shutdown(&mut self, conn: &mut Conn) -> io::Result<()> {
        conn.close_when_idle();
        Ok(())
    }

    /// Whether a request is under way although all input has been used, as in the middle of a body
    /// that is streamed. [`Conn::close_when_idle`] waits for that.
    fn is_busy(&self) -> bool {
        false
    }

    /// Called last, exactly once, however the connection ended.
    fn on_close(&mut self, conn: &Conn, reason: CloseReason) {}
}

/// Why a connection ended.
#[derive(Debug)]
#[non_exhaustive]
pub enum CloseReason {
    /// The peer finished sending, and then this side closed.
    PeerClosed,
    /// The handler or a [`ConnHandle`](super::ConnHandle) closed it.
    Closed,
    /// The server or the runtime shut down.
    Shutdown,
    /// Nothing moved for the [idle timeout](super::Builder::idle_timeout).
    IdleTimeout,
    /// The peer read nothing for the [write timeout](super::Builder::write_timeout).
    WriteTimeout,
    /// The peer had not taken the last output by the [close timeout](super::Builder::close_timeout).
    CloseTimeout,
    /// The handler left more than [`max_input`](super::Builder::max_input) bytes unused.
    InputLimit,
    /// The socket failed, or the peer reset it.
    Io(io::Error),
    /// A callback returned this error.
    Handler(io::Error),
    /// A callback panicked.
    Panicked,
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PeerClosed => "the peer closed",
            Self::Closed => "closed by this side",
            Self::Shutdown => "the server shut down",
            Self::IdleTimeout => "idle for longer than `idle_timeout`",
            Self::WriteTimeout => "the peer read nothing for `write_timeout`",
            Self::CloseTimeout => "the peer had not read everything within `close_timeout`",
            Self::InputLimit => "a message was longer than `max_input`",
            Self::Io(error) => return write!(f, "the socket failed: {error}"),
            Self::Handler(error) => return write!(f, "the handler failed: {error}"),
            Self::Panicked => "the handler panicked",
        })
    }
}
