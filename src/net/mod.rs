//! Async TCP, UDP and Unix sockets, named as in std and tokio.
//!
//! Streams implement [`futures_io`]'s traits; `futures-lite` or `futures` supplies `read`,
//! `write_all` and `copy` for them. To hold many idle connections, read a [`Chunk`] at a time instead.
//!
//! ```
//! use futures_lite::{AsyncReadExt, AsyncWriteExt};
//! use overspill::net::{TcpListener, TcpStream};
//!
//! overspill::block_on(async {
//!     let listener = TcpListener::bind("127.0.0.1:0").await?;
//!     let mut client = TcpStream::connect(listener.local_addr()?).await?;
//!     let (mut server, _peer) = listener.accept().await?;
//!     client.write_all(b"ping").await?;
//!     let mut ping = [0; 4];
//!     server.read_exact(&mut ping).await
//! })?;
//! # std::io::Result::Ok(())
//! ```

mod addr;
mod chunk;
mod copy;
mod eyeballs;
pub(crate) mod macros;
mod splice;
mod split;
mod tcp_listener;
mod tcp_stream;
mod udp;
mod unix;

pub(crate) use addr::resolve;
pub(crate) use tcp_listener::listen_tcp;
pub(crate) use unix::listen_unix;

pub use addr::{ToSocketAddrs, lookup_host};
pub use chunk::Chunk;
pub use copy::{CopyBidirectional, copy_bidirectional};
pub use split::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, WriteHalf};
pub use tcp_listener::TcpListener;
pub use tcp_stream::TcpStream;
pub use udp::UdpSocket;
pub use unix::{UnixListener, UnixStream};
