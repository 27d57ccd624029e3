//! The accept loop. When descriptors run out it keeps trying, and clients wait in the backlog.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::screening::Screening;
use super::{Options, Pass, Permit, ServerState, Stage};
use crate::error::context;
use crate::runtime::{Bulkhead, Handle, Source, budget};
use crate::sync::Mutex;
use crate::{socket, sys, task, time};

/// The pause after an `accept` error that has no known remedy, or while the server is crowded.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
/// How long the loop accepts before it yields. A saturated worker gives it one run for each of its
/// connections' runs, so the usual budget of calls would leave a burst of clients in the backlog.
const LONGEST_RUN: Duration = Duration::from_millis(2);
/// The most clients that are taken from the backlog at shutdown: Linux's usual length for it.
const LAST_CLIENTS: usize = 4096;

/// A connection that has been accepted, and is not yet being served.
pub(crate) struct Client<T> {
    pub(crate) socket: Socket,
    /// The socket's other end, which may be a balancer. `None` on a Unix socket.
    pub(crate) link: Option<SocketAddr>,
    /// Whose connection it is.
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) pass: Option<Box<Pass>>,
    // Last, so that all else is released when the connection stops counting as open.
    pub(crate) permit: Permit<T>,
}

/// Starts serving a client. The lock lets the task that screened the client call it.
type Launch<T> = Mutex<Box<dyn FnMut(Client<T>) -> io::Result<()> + Send>>;

pub(crate) struct Acceptor<T: Send + Sync + 'static> {
    listener: Source<Socket>,
    server: Arc<ServerState<T>>,
    options: Options,
    screening: Arc<Screening>,
    nonblocking: bool,
    launch: Arc<Launch<T>>,
    runtime: Handle,
    /// The bulkhead of the connections.
    site: Arc<Bulkhead>,
}

impl<T> Client<T> {
    /// Adds the peer to the reason for refusing it.
    pub(super) fn blame(&self, error: io::Error) -> io::Error {
        match self.peer {
            Some(peer) => context(peer, error),
            None => error,
        }
    }
}

impl<T: Send + Sync + 'static> Acceptor<T> {
    /// `nonblocking` is the mode of the sockets that `launch` gets, and `site` the bulkhead of what it
    /// starts.
    pub(crate) fn new(
        listener: Socket,
        server: Arc<ServerState<T>>,
        options: Options,
        nonblocking: bool,
        launch: impl FnMut(Client<T>) -> io::Result<()> + Send + 'static,
        runtime: &Handle,
        site: Arc<Bulkhead>,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener: Source::new(listener, runtime)?,
            server,
            screening: Arc::new(Screening::new(&options)),
            options,
            nonblocking,
            launch: Arc::new(Mutex::new(Box::new(launch))),
            runtime: runtime.clone(),
            site,
        })
    }

    /// Accepts until it is dropped.
    pub(crate) async fn run(self) {
        task::set_label("accept loop");
        let mut accepting = pin!(self.accept_all());
        poll_fn(|cx| {
            let start = Instant::now();
            loop {
                let poll = accepting.as_mut().poll(cx);
                if !budget::is_spent() || start.elapsed() >= LONGEST_RUN {
                    return poll;
                }
                budget::renew();
            }
        })
        .await;
    }

    async fn accept_all(&self) {
        let server = &self.server;
        loop {
            // Connections that nobody reads would pile up until no other server could accept either.
            while self.site.crowded_since().is_some() {
                let why =
                    io::Error::other("blocked handlers hold this server's share of descriptors");
                server.warn("clients must wait", &why);
                time::sleep(ERROR_PAUSE).await;
            }
            if server.open() >= self.options.pause_at {
                let why = io::Error::other("the file service's `max_connections` are open");
                server.warn("clients must wait", &why);
                server.fewer_than(self.options.pause_at).await;
            }
            let on_shortage = |error: &io::Error| server.warn("clients must wait", error);
            match socket::accept(&self.listener, self.nonblocking, on_shortage).await {
                Ok((stream, link)) => self.admit(stream, link.as_socket()),
                Err(error) => {
                    server.warn("cannot accept", &error);
                    time::sleep(ERROR_PAUSE).await;
                }
            }
        }
    }

    /// Sets the connection on its way, or closes it.
    fn admit(&self, socket: Socket, link: Option<SocketAddr>) {
        // A refusal is counted before the client can see the close.
        let permit = match self.server.admit() {
            Ok(permit) => permit,
            Err(full) => return self.server.refuse(&full),
        };
        let mut client = Client { socket, link, peer: link, pass: None, permit };
        let tuned = if link.is_some() { self.options.tune(&client.socket) } else { Ok(()) };
        match tuned.and_then(|()| self.screening.begin(&mut client)) {
            Ok(true) => self.screen(client),
            Ok(false) => launch(&self.launch, client),
            Err(error) => self.server.refuse(&error),
        }
    }

    /// Finishes the screening in a task of its own, where a silent balancer or a blocked hook holds
    /// nobody else up.
    fn screen(&self, mut client: Client<T>) {
        let (screening, start, nonblocking) =
            (self.screening.clone(), self.launch.clone(), self.nonblocking);
        self.runtime.spawn_connection(&self.site, client.link, async move {
            match screening.finish(&mut client, nonblocking).await {
                Some(Ok(())) => launch(&start, client),
                Some(Err(error)) => client.permit.refuse(&error),
                None => {}
            }
        });
    }
}

fn launch<T>(launch: &Launch<T>, client: Client<T>) {
    let server = Arc::clone(&client.permit);
    let launched = launch.lock()(client);
    launched.unwrap_or_else(|error| server.refuse(&error));
}

/// Closing a listener resets the clients in its backlog, who may have sent their requests. So a
/// graceful shutdown accepts them first.
impl<T: Send + Sync + 'static> Drop for Acceptor<T> {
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
