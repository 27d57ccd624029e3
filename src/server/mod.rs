//! The callback API: write a [`Handler`], and a [`Server`] makes one for each connection.
//!
//! ```
//! use std::io;
//! use std::time::Duration;
//!
//! use overspill::server::{Conn, Handler, Server};
//!
//! struct Echo;
//!
//! impl Handler for Echo {
//!     fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
//!         conn.send(data);
//!         Ok(data.len())
//!     }
//! }
//!
//! let runtime = overspill::Runtime::new()?;
//! let server = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || Echo)?;
//! println!("listening on {}", server.local_addr());
//! server.shutdown(Duration::from_secs(5))?;
//! # io::Result::Ok(())
//! ```

mod builder;
mod conn;
mod conn_handle;
mod connection;
mod drive_lock;
pub(crate) mod file_range;
pub mod framing;
mod handler;
mod input;
mod launch;
mod output;
mod reactor;
mod remote;
mod running;
mod session;
mod settings;
mod tester;
mod threaded;
#[cfg(feature = "tls")]
mod tls;
mod transport;

pub use builder::{Bound, Builder};
pub use bytes::Bytes;
pub use conn::Conn;
pub use conn_handle::{ConnHandle, ConnId};
pub use handler::{CloseReason, Handler};
pub use running::{Server, Stats};
pub use settings::Mode;
pub use tester::Tester;

pub use crate::accept::ProxyProtocol;
