//! A pool of outgoing connections, keyed by destination.
//!
//! ```no_run
//! use futures_lite::{AsyncReadExt, AsyncWriteExt};
//! use overspill::client::{Pool, Tcp};
//!
//! overspill::block_on(async {
//!     let pool = Pool::builder().max_open_per_destination(64).build(Tcp::new())?;
//!     let mut conn = pool.get("127.0.0.1:9999").await?;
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
pub use state::Stats;
