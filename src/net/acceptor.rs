//! The loop that every kind of server accepts in, with patience when descriptors run out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::door::{Door, Permit, Stage};
use super::socket;
use crate::runtime::{Handle, Source};
use crate::{sys, task, time};

/// The pause after an `accept` error that has no known remedy.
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
    door: Arc<Door<T>>,
    nonblocking: bool,
    launch: L,
}

impl<T, L: Launch<T>> Acceptor<T, L> {
    /// `launch` gets sockets that are `nonblocking`, or not.
    pub(crate) fn new(
        listener: Socket,
        door: Arc<Door<T>>,
        nonblocking: bool,
        launch: L,
        runtime: &Handle,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: Source::new(listener, runtime)?, door, nonblocking, launch })
    }

    /// Accepts until it is dropped.
    pub(crate) async fn run(mut self) {
        task::set_label("accept loop");
        let door = self.door.clone();
        loop {
            let on_shortage = |error: &io::Error| door.complain("clients must wait", error);
            match socket::accept(&self.listener, self.nonblocking, on_shortage).await {
                Ok((stream, peer)) => self.admit(stream, peer.as_socket()),
                Err(error) => {
                    door.complain("cannot accept", &error);
                    time::sleep(ERROR_PAUSE).await;
                }
            }
        }
    }

    /// One past the limit is closed at once.
    fn admit(&mut self, stream: Socket, peer: Option<SocketAddr>) {
        match self.door.admit() {
            Ok(permit) => {
                (self.launch)(stream, peer, permit).unwrap_or_else(|error| self.door.refuse(&error))
            }
            // Counted before the client can see the close.
            Err(full) => self.door.refuse(&full),
        }
    }
}

/// Closing a listener resets the clients in its backlog, who may have sent their requests.
impl<T, L: Launch<T>> Drop for Acceptor<T, L> {
    fn drop(&mut self) {
        if self.door.stage() != Stage::Draining {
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
