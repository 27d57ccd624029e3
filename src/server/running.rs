//! A running server, and its graceful end.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::accept::{ServerState, Stage};
use crate::join::JoinHandle;
use crate::runtime::{self, Bulkhead, Handle};
use crate::{time, wait};

/// At shutdown, the time for a request that is already on its way. It is at most half of the timeout.
const GRACE: Duration = Duration::from_millis(250);
/// Time for connections to end once they are cut. Only a blocked handler takes longer.
const CUT_GRACE: Duration = Duration::from_millis(50);

/// A server that is accepting connections.
///
/// Dropping it leaves it serving until its runtime ends, as dropping a `JoinHandle` leaves a task.
///
/// `A` is the type of its address, which differs for a [Unix socket](super::Builder::bind_unix).
///
/// ```
/// use std::io::{Read, Write};
/// use std::time::Duration;
///
/// use overspill::server::Server;
///
/// # struct Echo;
/// # impl overspill::server::Handler for Echo {
/// #     fn on_data(&mut self, conn: &mut overspill::server::Conn, data: &[u8]) -> std::io::Result<usize> {
/// #         conn.send(data);
/// #         Ok(data.len())
/// #     }
/// # }
/// # let runtime = overspill::Runtime::new()?;
/// let server = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || Echo)?;
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// client.write_all(b"ping")?;
/// client.read_exact(&mut [0; 4])?;
/// assert_eq!(server.stats().connections, 1);
///
/// server.shutdown(Duration::from_secs(30))?; // an idle connection is closed
/// assert_eq!(client.read(&mut [0])?, 0);
/// # std::io::Result::Ok(())
/// ```
pub struct Server<A = SocketAddr> {
    addr: A,
    runtime: Handle,
    server: Arc<ServerState<dyn Send + Sync>>,
    site: Arc<Bulkhead>,
    accepting: JoinHandle<()>,
}

/// A snapshot of a server, from [`Server::stats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Connections that are open now.
    pub connections: usize,
    /// Connections accepted so far, the refused ones included.
    pub accepted: u64,
    /// Connections that got no handler: at a limit, by a hook, for want of a thread, or after a failed
    /// header or handshake.
    pub refused: u64,
    /// Bytes read from its sockets. Only counted with the feature `metrics`.
    #[cfg(feature = "metrics")]
    pub received_bytes: u64,
    /// Bytes written to them.
    #[cfg(feature = "metrics")]
    pub sent_bytes: u64,
}

impl Stats {
    fn of(server: &ServerState<dyn Send + Sync>) -> Self {
        #[cfg(feature = "metrics")]
        let [received_bytes, sent_bytes] = server.traffic.sums();
        Self {
            connections: server.open(),
            accepted: server.accepted(),
            refused: server.refused(),
            #[cfg(feature = "metrics")]
            received_bytes,
            #[cfg(feature = "metrics")]
            sent_bytes,
        }
    }
}

impl<A> Server<A> {
    pub(crate) fn new(
        addr: A,
        runtime: &Handle,
        server: Arc<ServerState<dyn Send + Sync>>,
        site: Arc<Bulkhead>,
        accepting: JoinHandle<()>,
    ) -> Self {
        Self { addr, runtime: runtime.clone(), server, site, accepting }
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn stats_reader(&self) -> Box<dyn Fn() -> Stats + Send + Sync> {
        let server = self.server.clone();
        Box::new(move || Stats::of(&server))
    }
}

impl<A: Clone> Server<A> {
    /// The address that it listens on.
    pub fn local_addr(&self) -> A {
        self.addr.clone()
    }

    /// The server's counters.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.server)
    }

    /// Stops accepting, calls each handler's [`on_shutdown`](super::Handler::on_shutdown), and
    /// blocks until every connection has closed.
    ///
    /// # Errors
    /// `TimedOut` if connections were still open after `timeout`. They have been cut.
    pub fn shutdown(self, timeout: Duration) -> io::Result<()> {
        runtime::give_worker_away();
        let server = self.server.clone();
        // The draining task enforces `timeout`. This is for when every worker is stuck, and it cannot run.
        let backstop = wait::deadline_in(timeout.saturating_add(2 * CUT_GRACE));
        wait::block_until(Some(backstop), self.shutdown_async(timeout))
            .unwrap_or_else(|| Err(cut(server.open())))
    }

    /// Like [`shutdown`](Self::shutdown). It begins at once, and goes on if the future is dropped.
    pub fn shutdown_async(
        self,
        timeout: Duration,
    ) -> impl Future<Output = io::Result<()>> + Send + use<A> {
        // A forked child has the parent's connections, but none of the threads that would close them.
        let draining = (!self.runtime.is_inherited()).then(|| self.drain(timeout));
        async {
            let Some(draining) = draining else { return Ok(()) };
            // Cancelled only if the runtime has shut down, and taken the connections with it.
            draining.await.unwrap_or(Ok(()))
        }
    }

    fn drain(self, timeout: Duration) -> JoinHandle<io::Result<()>> {
        let Self { runtime, server, site, accepting, .. } = self;
        let deadline = wait::after(runtime.now(), timeout);
        let grace_end = wait::after(runtime.now(), GRACE.min(timeout / 2));
        server.set_stage(Stage::Draining);
        accepting.abort();
        runtime.clone().spawn(async move {
            runtime.wake_connections(&site);
            // With the listener closed, the count can only fall.
            let _ = time::timeout_at(deadline + CUT_GRACE, accepting).await;
            let _ = time::timeout_at(grace_end, server.drained()).await;
            server.end_grace();
            runtime.wake_connections(&site);
            if time::timeout_at(deadline, server.drained()).await.is_ok() {
                return Ok(());
            }
            let open = server.open();
            server.set_stage(Stage::Cut);
            site.is_cut.store(true, std::sync::atomic::Ordering::Relaxed);
            runtime.wake_connections(&site);
            let _ = time::timeout(CUT_GRACE, server.drained()).await;
            Err(cut(open))
        })
    }
}

fn cut(connections: usize) -> io::Error {
    let message = format!("shutdown timed out, and cut {connections} connection(s)");
    io::Error::new(io::ErrorKind::TimedOut, message)
}

impl<A: fmt::Debug> fmt::Debug for Server<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("addr", &self.addr).finish_non_exhaustive()
    }
}
