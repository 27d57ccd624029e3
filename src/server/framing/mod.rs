//! Whole messages in place of bytes.
//!
//! A [`Framing`] says where a message ends. [`Framed`] joins one to a [`FrameHandler`], and is a
//! [`Handler`](super::Handler). Replies to the frames of one read leave in one write.
//!
//! ```
//! use overspill::server::framing::{Delimiter, FrameHandler, Framed, Framing};
//! use overspill::server::{Conn, Server};
//!
//! struct Shout;
//!
//! impl FrameHandler for Shout {
//!     fn on_frame(&mut self, conn: &mut Conn, line: &[u8]) -> std::io::Result<()> {
//!         Delimiter::lines().send(conn, &line.to_ascii_uppercase())
//!     }
//! }
//!
//! # let runtime = overspill::Runtime::new()?;
//! let shout = || Framed::new(Delimiter::lines(), Shout).max_len(4096);
//! Server::builder().bind("127.0.0.1:0")?.serve(&runtime, shout)?;
//! # std::io::Result::Ok(())
//! ```

mod framed;
mod kinds;

use std::io;

use bytes::Bytes;
pub use framed::{FrameHandler, Framed};
pub use kinds::{Delimiter, FixedSize, LengthPrefix};

use super::Conn;

/// How messages lie in a stream of bytes.
pub trait Framing: Send + 'static {
    /// Looks for a frame at the start of `data`, which is never empty.
    ///
    /// After [`Partial`](Decoded::Partial), the next call gets the same bytes and perhaps more.
    /// A framing that searches should remember how far it got, or a slow sender costs quadratic time.
    ///
    /// # Errors
    /// An error closes the connection, after what is queued has been sent.
    fn decode<'a>(&mut self, data: &'a [u8]) -> io::Result<Decoded<'a>>;

    /// Gives `write` the pieces of `message`'s frame, in order.
    ///
    /// # Errors
    /// If the message cannot be framed. It must then have written nothing.
    fn encode(&self, message: &[u8], write: impl FnMut(&[u8])) -> io::Result<()>;

    /// Queues `message` as one frame.
    #[inline]
    fn send(&self, conn: &mut Conn, message: &[u8]) -> io::Result<()> {
        self.encode(message, |piece| conn.send(piece))
    }

    /// `message` as one frame, for a [`ConnHandle`](super::ConnHandle) or for many connections.
    fn frame(&self, message: &[u8]) -> io::Result<Bytes> {
        let mut frame = Vec::with_capacity(message.len() + 8);
        self.encode(message, |piece| frame.extend_from_slice(piece))?;
        Ok(frame.into())
    }
}

/// What a [`Framing`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoded<'a> {
    /// A whole frame.
    Frame {
        /// What the handler is given.
        message: &'a [u8],
        /// The frame's length, with its prefix or delimiter. At least 1.
        used: usize,
    },
    /// The start of one.
    Partial {
        /// The least that its message's length can turn out to be. Past the
        /// [maximum](Framed::max_len), it is refused without waiting for the rest.
        at_least: u64,
    },
}
