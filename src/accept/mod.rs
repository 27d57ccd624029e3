//! What every kind of server shares: the loop that accepts, the checks that a client must pass, and
//! the count of connections, with their limit and the stages of a shutdown.

mod acceptor;
mod header;
mod options;
#[cfg(feature = "files")]
mod own_user;
mod per_address;
mod proxy;
mod screening;
mod state;

pub(crate) use acceptor::{Acceptor, Client};
pub(crate) use options::{Options, builder_methods};
#[cfg(feature = "files")]
pub(crate) use own_user::is_own_user;
pub use proxy::ProxyProtocol;
pub(crate) use screening::Pass;
pub(crate) use state::{Permit, ServerState, Stage};
