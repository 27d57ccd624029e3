//! A pool of outgoing connections, keyed by destination.
//!
//! ```
//! use futures_lite::{AsyncReadExt, AsyncWriteExt};
//! use overspill::client::{Pool, Tcp};
//!
//! # struct Echo;
//! # impl overspill::server::Handler for Echo {
//! #     fn on_data(&mut self, conn: &mut overspill::server::Conn, data: &[u8]) -> std::io::Result<usize> {
//! #         conn.send(data);
//! #         Ok(data.len())
//! #     }
//! # }
//! # let runtime = overspill::Runtime::new()?;
//! # let server = overspill::server::Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || Echo)?;
//! # let echo_server = server.local_addr().to_string();
//! overspill::block_on(async {
//!     let pool = Pool::builder().max_open_per_destination(64).build(Tcp::new())?;
//!     let mut conn = pool.get(&echo_server).await?;
//!     conn.write_all(b"ping").await?;
//!     conn.read_exact(&mut [0; 4]).await?;
//!     conn.release(); // without this it is closed, so an exchange that was cut short harms nobody
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```

mod builder;
mod connector;
#[cfg(all(test, overspill_loom))]
mod models;
mod pool;
mod shards;
mod state;

pub use builder::Builder;
#[cfg(feature = "tls")]
pub use connector::Tls;
pub use connector::{Connector, Tcp, Unix};
pub use pool::{Lease, Pool};
#[cfg(feature = "http")]
pub(crate) use pool::{RuntimeGone, too_many_wait};
pub use state::Stats;
