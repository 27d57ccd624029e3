//! What every kind of server shares: the loop that accepts, and the count of its connections, with
//! their limit and the stages of a shutdown.

mod acceptor;
mod state;

pub(crate) use acceptor::Acceptor;
pub(crate) use state::{Permit, ServerState, Stage};
