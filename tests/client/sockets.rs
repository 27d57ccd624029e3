//! The connectors, against real servers.

use std::io;
use std::net::SocketAddr;

use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use overspill::Handle;
use overspill::client::{Connector, Pool, Tcp, Unix};
use overspill::server::{Conn, Handler, Server};

use crate::common::*;
use crate::support::*;

/// Echoes. After `bye` it closes.
struct Echo;

impl Handler for Echo {
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        conn.send(data);
        if data == b"bye" {
            conn.close();
        }
        Ok(data.len())
    }
}

fn serve(options: overspill::server::Builder) -> io::Result<Server<SocketAddr>> {
    options.bind("127.0.0.1:0")?.serve(&Handle::current(), || Echo)
}

/// Reuses a connection while it lives, and never once the server has closed it or spoken unasked.
async fn check<C, A: Clone>(pool: &Pool<C>, key: &C::Key, server: Server<A>) -> io::Result<()>
where
    C: Connector<Conn: AsyncRead + AsyncWrite + Unpin>,
{
    let exchanges = [
        (&b"one"[..], false),
        (b"two", true),
        (b"bye", true),
        (b"too long", false),
        (b"new", false),
    ];
    for (message, reused) in exchanges {
        let (mut conn, mut answer) = (pool.get(key).await?, [0; 3]);
        conn.write_all(message).await.and(conn.flush().await)?;
        conn.read_exact(&mut answer).await?;
        assert_eq!((&answer[..], conn.is_reused()), (&message[..3], reused));
        conn.release();
        if message == b"bye" {
            eventually("the server closes", || server.stats().connections == 0);
        }
    }
    server.shutdown_async(PATIENCE).await?;
    assert!(pool.get(key).await.is_err());
    assert_eq!((pool.stats().dead, pool.stats().open), (3, 0));
    Ok(())
}

// Alone, since a port that is closed could go to another test's server.
#[test]
fn a_dead_tcp_connection_is_never_lent() {
    alone(|| {
        with_pool(Pool::builder(), Tcp::new(), async |pool| {
            let server = serve(Server::builder())?;
            check(&pool, &server.local_addr().to_string(), server).await
        });
    });
}

#[test]
fn a_dead_unix_connection_is_never_lent() {
    alone(|| {
        with_pool(Pool::builder(), Unix::new(), async |pool| {
            let folder = tempfile::tempdir()?;
            let path = folder.path().join("socket");
            let server = Server::builder().bind_unix(&path)?.serve(&Handle::current(), || Echo)?;
            check(&pool, &path, server).await
        });
    });
}

#[cfg(feature = "tls")]
#[test]
fn a_dead_tls_connection_is_never_lent_and_session_tickets_kill_none() {
    alone(|| {
        let certs = certs::Certs::new();
        with_pool(Pool::builder(), overspill::client::Tls::new(certs.connector()), async |pool| {
            let server = serve(Server::builder().tls(certs.acceptor()))?;
            let key = format!("localhost:{}", server.local_addr().port());
            let unused = pool.get(&key).await?;
            unused.get_ref().readable().await?;
            unused.release();
            assert!(pool.get(&key).await?.is_reused());
            check(&pool, &key, server).await
        });
    });
}

#[test]
fn an_exchange_that_is_cancelled_or_panics_is_not_reused() {
    with_pool(Pool::builder().max_open_per_destination(1), Tcp::new(), async |pool| {
        let addr = serve(Server::builder())?.local_addr().to_string();
        for panics in [false, true] {
            let mut conn = pool.get(&addr).await?;
            conn.write_all(b"half").await?;
            let exchange = overspill::spawn(async move {
                let _conn = conn;
                assert!(!panics);
                std::future::pending::<()>().await;
            });
            if !panics {
                exchange.abort();
            }
            assert!(!pool.get(&addr).await?.is_reused());
        }
        Ok(())
    });
}
