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

#[cfg(feature = "tls")]
#[test]
fn an_idle_tls_connection_that_the_pool_closes_ends_with_close_notify_and_a_dropped_one_does_not() {
    let certs = certs::Certs::new();
    let connector = overspill::client::Tls::new(certs.connector());
    with_pool(Pool::builder().idle_timeout(10 * MS), connector, async |pool| {
        let listener = overspill::net::TcpListener::bind("127.0.0.1:0").await?;
        let key = format!("localhost:{}", listener.local_addr()?.port());
        for releases in [true, false] {
            let accept = async { certs.acceptor().accept(listener.accept().await?.0).await };
            let (mut lease, mut served) =
                futures_lite::future::try_zip(pool.get(&key), accept).await?;
            served.write_all(b"x").await.and(served.flush().await)?;
            lease.read_exact(&mut [0]).await?;
            if releases {
                lease.release()
            } else {
                drop(lease)
            }
            assert_eq!(served.read(&mut [0]).await.is_ok(), releases);
        }
        Ok(())
    });
}

/// Linux drops a handshake for which the backlog has no room.
#[cfg(target_os = "linux")]
#[test]
fn a_silent_address_does_not_keep_a_caller_from_a_good_one() {
    use overspill::net::TcpStream;

    let [silent, good] = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let addrs = [&silent, &silent, &good].map(|it| it.local_addr().unwrap());
    socket2::SockRef::from(&silent).listen(0).unwrap();
    let _filler = std::net::TcpStream::connect(addrs[0]).unwrap();
    let runtime = runtime(1);
    let connect = |addrs| {
        let stream =
            runtime.block_on(overspill::time::timeout(PATIENCE, TcpStream::connect(addrs)));
        stream.unwrap().unwrap().peer_addr().unwrap()
    };
    assert_eq!(connect(&addrs[..]), addrs[2]);
}
