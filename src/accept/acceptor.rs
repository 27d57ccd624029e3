//! The accept loop. When descriptors run out it keeps trying, and clients wait in the backlog.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::state::{Permit, ServerState, Stage};
use crate::runtime::{Bulkhead, Handle, Source};
use crate::{socket, sys, task, time};

/// The pause after an `accept` error that has no known remedy, or while the server is crowded.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
/// The most clients that are taken from the backlog at shutdown: Linux's usual length for it.
const LAST_CLIENTS: usize = 4096;

/// Starts a connection, given its socket and its peer.
pub(crate) trait Launch<T>:
    FnMut(Socket, Option<SocketAddr>, Permit<T>) -> io::Result<()>
{
}

impl<T, F: FnMut(Socket, Option<SocketAddr>, Permit<T>) -> io::Result<()>> Launch<T> for F {}

pub(crate) struct Acceptor<T, L: Launch<T>> {
    listener: Source<Socket>,
    server: Arc<ServerState<T>>,
    nonblocking: bool,
    launch: L,
}

impl<T, L: Launch<T>> Acceptor<T, L> {
    /// `nonblocking` is the mode of the sockets that `launch` gets.
    pub(crate) fn new(
        listener: Socket,
        server: Arc<ServerState<T>>,
        nonblocking: bool,
        launch: L,
        runtime: &Handle,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: Source::new(listener, runtime)?, server, nonblocking, launch })
    }

    /// Accepts until it is dropped. `connections` is the bulkhead of what it launches.
    pub(crate) async fn run(mut self, connections: Arc<Bulkhead>) {
        task::set_label("accept loop");
        let (server, runtime) = (self.server.clone(), Handle::current());
        loop {
            // Connections that nobody reads would pile up until no other server could accept either.
            while runtime.is_crowded(&connections) {
                let why =
                    io::Error::other("blocked handlers hold this server's share of descriptors");
                server.warn("clients must wait", &why);
                time::sleep(ERROR_PAUSE).await;
            }
            let on_shortage = |error: &io::Error| server.warn("clients must wait", error);
            match socket::accept(&self.listener, self.nonblocking, on_shortage).await {
                Ok((stream, peer)) => self.admit(stream, peer.as_socket()),
                Err(error) => {
                    server.warn("cannot accept", &error);
                    time::sleep(ERROR_PAUSE).await;
                }
            }
        }
    }

    /// Launches the connection, or closes it if the server is at its limit.
    fn admit(&mut self, stream: Socket, peer: Option<SocketAddr>) {
        match self.server.admit() {
            Ok(permit) => (self.launch)(stream, peer, permit)
                .unwrap_or_else(|error| self.server.refuse(&error)),
            // Counted before the client can see the close.
            Err(full) => self.server.refuse(&full),
        }
    }
}

/// Closing a listener resets the clients in its backlog, who may have sent their requests. So a
/// graceful shutdown accepts them first.
impl<T, L: Launch<T>> Drop for Acceptor<T, L> {
    fn drop(&mut self) {
        if self.server.stage() != Stage::Draining {
            return;
        }
        for _ in 0..LAST_CLIENTS {
            let Ok((stream, peer)) = sys::accept(self.listener.get(), self.nonblocking) else {
                return;
            };
            self.admit(stream, peer.as_socket());
        }
    }
}
