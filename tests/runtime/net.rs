use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;

use futures_lite::future::{poll_once, zip};
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use overspill::net::{TcpListener, TcpStream};
use overspill::time::{sleep, timeout};
use overspill::{Runtime, spawn};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;

use crate::common::*;

/// Runs a test as a task, which also shows that its future is `Send`.
fn run(test: impl Future<Output = io::Result<()>> + Send + 'static) {
    let runtime = runtime(2);
    finish(runtime.spawn(test)).unwrap().unwrap();
}

async fn pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client = TcpStream::connect(listener.local_addr()?).await?;
    Ok((client, listener.accept().await?.0))
}

#[test]
fn it_connects_by_name_and_over_ipv6() {
    run(async {
        let listener = TcpListener::bind(("localhost", 0)).await?;
        let name = format!("localhost:{}", listener.local_addr()?.port());
        let client = TcpStream::connect(&name).await?;
        assert_eq!(listener.accept().await?.1, client.local_addr()?);

        // Some containers have no IPv6; then both must say so alike.
        let listener = TcpListener::bind("[::1]:0").await;
        assert_eq!(listener.is_ok(), std::net::TcpListener::bind("[::1]:0").is_ok());
        if let Ok(listener) = listener {
            assert!(TcpStream::connect(listener.local_addr()?).await?.peer_addr()?.is_ipv6());
        }
        Ok(())
    });
}

#[test]
fn errors_name_the_address() {
    run(async {
        let (client, _server) = pair().await?;
        let nobody = client.local_addr()?;
        let refused = TcpStream::connect(nobody).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);
        assert!(refused.to_string().contains(&nobody.to_string()));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let taken = TcpListener::bind(listener.local_addr()?).await.unwrap_err();
        assert_eq!(taken.kind(), ErrorKind::AddrInUse);
        assert!(
            TcpListener::bind("no port").await.unwrap_err().to_string().contains("\"no port\"")
        );
        Ok(())
    });
}

#[test]
fn data_and_its_end_that_arrive_together_are_both_seen() {
    run(async {
        for _ in 0..200 {
            let (mut client, mut server) = pair().await?;
            assert!(poll_once(server.read(&mut [0])).await.is_none());
            client.write_all(b"last words").await?;
            drop(client);
            let mut all = String::new();
            server.read_to_string(&mut all).await?;
            assert_eq!(all, "last words");
        }
        Ok(())
    });
}

#[test]
#[cfg_attr(overspill_portable, ignore = "needs priority events")]
fn an_urgent_byte_does_not_hide_the_data_behind_it() {
    run(async {
        let (client, mut server) = pair().await?;
        assert!(poll_once(server.read(&mut [0])).await.is_none());
        let client = client.into_std()?;
        client.set_nodelay(true)?;
        SockRef::from(&client).send_out_of_band(b"ab!")?;
        (&client).write_all(b"cd")?;
        sleep(10 * MS).await;
        let (mut buf, mut len) = ([0; 64], 0);
        while len < 4 {
            len += server.read(&mut buf[len..]).await?;
        }
        assert_eq!(&buf[..len], b"abcd");
        Ok(())
    });
}

#[test]
fn both_directions_stream_through_tiny_buffers() {
    run(async {
        let (mut client, server) = pair().await?;
        for stream in [&client, &server] {
            SockRef::from(stream).set_send_buffer_size(4096)?;
            stream.set_nodelay(true)?;
        }
        let (reader, writer) = server.into_split();
        let echo = spawn(futures_lite::io::copy(reader, writer));
        let (sent, mut received) = (pattern(1 << 20), Vec::new());
        let (mut reader, mut writer) = client.split();
        let send = async { writer.write_all(&sent).await.and(writer.close().await) };
        let (wrote, read) = zip(send, reader.read_to_end(&mut received)).await;
        assert_eq!((wrote?, read?, echo.await??), ((), sent.len(), sent.len() as u64));
        assert!(received == sent);
        Ok(())
    });
}

#[test]
fn a_vectored_write_takes_many_slices_in_one_call() {
    run(async {
        let (mut client, mut server) = pair().await?;
        let bytes = pattern(3_000);
        let slices: Vec<_> = bytes.chunks(1).map(IoSlice::new).collect();
        assert_eq!(client.write_vectored(&slices).await?, 1024);
        let mut received = [0; 1024];
        assert_eq!(server.read(&mut []).await?, 0);
        server.read_exact(&mut received).await?;
        assert_eq!(received, bytes[..1024]);
        Ok(())
    });
}

#[test]
fn readable_waits_for_input_and_writable_for_room() {
    run(async {
        let (client, server) = pair().await?;
        assert!(timeout(10 * MS, server.readable()).await.is_err());
        assert_eq!(server.try_read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        let mut unread = 0;
        while let Ok(len) = client.try_write(&[1; 1 << 16]) {
            unread += len;
        }
        while unread > 0 {
            server.readable().await?;
            unread -= server.try_read(&mut vec![0; 1 << 16])?;
        }
        client.writable().await?;
        assert_eq!(client.try_write(b"x")?, 1);
        client.shutdown(Shutdown::Write)?;
        assert_eq!(server.peek(&mut [0; 2]).await?, 1);
        Ok(())
    });
}

#[test]
fn sockets_go_to_std_and_come_back() {
    run(async {
        let listener = TcpListener::from_std(TcpListener::bind("127.0.0.1:0").await?.into_std()?)?;
        let mut client =
            TcpStream::from_std(std::net::TcpStream::connect(listener.local_addr()?)?)?;
        client.set_keepalive(Some(PATIENCE))?;
        client.set_nodelay(true)?;
        assert!(client.nodelay()? && SockRef::from(&client).keepalive()?);
        let mut server = listener.accept().await?.0.into_std()?;
        let reader = overspill::spawn_blocking(move || server.read(&mut [0; 8]));
        sleep(5 * MS).await;
        client.write_all(b"abc").await?;
        assert_eq!(reader.await??, 3);
        Ok(())
    });
}

#[test]
fn several_tasks_accept_on_one_listener() {
    run(async {
        let listener = Arc::new(TcpListener::bind("127.0.0.1:0").await?);
        let accept = |listener: Arc<TcpListener>| spawn(async move { listener.accept().await });
        let acceptors: Vec<_> = (0..20).map(|_| accept(listener.clone())).collect();
        let connect = |_| std::net::TcpStream::connect(listener.local_addr()?);
        let clients = (0..20).map(connect).collect::<io::Result<Vec<_>>>()?;
        for acceptor in acceptors {
            let (_, peer) = acceptor.await??;
            assert!(clients.iter().any(|client| client.local_addr().unwrap() == peer));
        }
        Ok(())
    });
}

#[test]
fn a_reader_that_is_always_ready_leaves_room_for_timers() {
    let runtime = Runtime::builder().workers(1).spill_over(false).build().unwrap();
    let task = runtime.spawn(async {
        let (client, mut server) = pair().await?;
        drop(client);
        let reader = spawn(async move { while server.read(&mut [0]).await.is_ok() {} });
        sleep(5 * MS).await;
        io::Result::Ok(reader.is_finished())
    });
    assert!(!finish(task).unwrap().unwrap());
}

#[test]
fn accept_waits_out_a_shortage_of_descriptors() {
    alone(|| {
        run(async {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let client = std::net::TcpStream::connect(listener.local_addr()?)?;
            setrlimit(
                Resource::Nofile,
                Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) },
            )?;
            let hoard: Vec<_> = std::iter::from_fn(|| client.try_clone().ok()).collect();
            let accepting = spawn(async move { listener.accept().await });
            sleep(50 * MS).await;
            assert!(!accepting.is_finished());
            drop(hoard);
            assert_eq!(accepting.await??.1, client.local_addr()?);
            Ok(())
        });
    });
}
