//! Takes an accepted socket through its handshake, if any, and gives it to a driver.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use socket2::Socket;

use super::connection::Connection;
use super::remote::Remote;
use super::session::{Factory, Session};
use super::settings::Settings;
use super::transport::{Plain, Transport};
use super::{Conn, Handler, Mode, reactor, threaded};
use crate::accept::Client;
use crate::runtime::{Bulkhead, Handle, Source};
use crate::socket;

pub(super) struct Launcher<H> {
    pub(super) runtime: Handle,
    pub(super) site: Arc<Bulkhead>,
    pub(super) factory: Factory<H>,
    pub(super) mode: Mode,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<crate::tls::Acceptor>,
}

impl<H: Handler> Launcher<H> {
    /// The client's socket must be in blocking mode if the server's [mode](Mode::blocks) has that.
    pub(super) fn launch(self: &Arc<Self>, client: Client<Settings>) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return self.clone().spawn_handshake(tls, client);
        }
        let Client { socket, link, peer, pass, permit } = client;
        let conn = Conn::new(socket.as_raw_fd(), Remote::new(peer, pass), permit);
        let socket = match self.mode {
            Mode::Reactor => socket::register(socket, link, &self.runtime)?,
            Mode::ThreadPerConnection => Source::for_writing(socket, &self.runtime)?,
        };
        self.drive(socket, Plain { blocks: self.mode.blocks() }, conn)
    }

    /// The handshake has a task of its own, so that a client which never finishes gets no handler and no thread.
    #[cfg(feature = "tls")]
    fn spawn_handshake(
        self: Arc<Self>,
        tls: &crate::tls::Acceptor,
        client: Client<Settings>,
    ) -> io::Result<()> {
        use super::tls::{Handshaking, Tls};

        let Client { socket, link, peer, pass, permit } = client;
        let mut conn = Conn::new(socket.as_raw_fd(), Remote::new(peer, pass), permit);
        socket.set_nonblocking(true)?;
        let handshake =
            tls.handshake(Handshaking::new(socket::register(socket, link, &self.runtime)?));
        let (runtime, site) = (self.runtime.clone(), self.site.clone());
        runtime.spawn_connection(&site, peer, async move {
            let server = Arc::clone(&conn.server);
            let Some(handshake) = server.while_serving(handshake).await else { return };
            let launched = handshake.and_then(|stream| {
                let (Handshaking { source, records }, connection) = stream.into_inner();
                source.forget_wakers();
                if self.mode == Mode::ThreadPerConnection {
                    source.ignore_input()?;
                    source.get().set_nonblocking(!self.mode.blocks())?;
                }
                conn.remote.extend().tls = Some(crate::tls::Info::of_server(&connection));
                self.drive(source, Tls::new(connection, records), conn)
            });
            launched.unwrap_or_else(|error| server.refuse(&error));
        });
        Ok(())
    }

    fn drive(
        &self,
        socket: Source<Socket>,
        transport: impl Transport,
        conn: Conn,
    ) -> io::Result<()> {
        let (runtime, peer) = (&self.runtime, conn.peer_addr());
        let connection = Connection::new(Session::new(self.factory.clone(), conn), transport);
        if self.mode == Mode::Reactor {
            let task = reactor::Driver::new(socket, connection);
            runtime
                .spawn_connection_with(&self.site, peer, task, |it, cx| it.get_mut().standing(cx));
        } else {
            let task = threaded::drive(runtime, socket, connection)?;
            runtime.spawn_connection(&self.site, peer, task);
        }
        Ok(())
    }
}
