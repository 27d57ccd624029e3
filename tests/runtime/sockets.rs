//! UDP, Unix streams, and relaying.

use std::io;

use futures_lite::{AsyncReadExt, AsyncWriteExt, future};
use overspill::net::*;
use overspill::time::timeout;

use crate::common::*;

#[track_caller]
fn run(test: impl Future<Output = io::Result<()>>) {
    runtime(2).block_on(timeout(PATIENCE, test)).unwrap().unwrap();
}

#[test]
fn datagrams_keep_their_bounds_and_each_reaches_one_of_several_waiters() {
    run(async {
        let server = std::sync::Arc::new(UdpSocket::bind("127.0.0.1:0").await?);
        for socket in [server.clone(), server.clone(), server.clone()] {
            overspill::spawn(async move {
                let mut buf = [0; 64];
                let (len, peer) = socket.recv_from(&mut buf).await?;
                socket.send_to(&buf[..len], peer).await
            });
        }
        let (client, mut lengths) = (UdpSocket::bind("127.0.0.1:0").await?, Vec::new());
        client.connect(server.local_addr()?).await?;
        client.send(b"").await.and(client.send(b"a").await)?;
        client.send_to(b"abc", ("localhost", server.local_addr()?.port())).await?;
        for _ in 0..3 {
            let (peeked, _) = client.peek_from(&mut [0; 64]).await?;
            assert_eq!(client.recv(&mut [0; 64]).await?, peeked);
            lengths.push(peeked);
        }
        lengths.sort();
        assert_eq!(lengths, [0, 1, 3]);
        Ok(())
    });
}

#[test]
fn a_refused_datagram_wakes_the_receiver_with_the_error() {
    run(async {
        let (deaf, client) =
            (UdpSocket::bind("127.0.0.1:0").await?, UdpSocket::bind("127.0.0.1:0").await?);
        // Connected to itself, it keeps its port and refuses everyone else.
        deaf.connect(deaf.local_addr()?).await.and(client.connect(deaf.local_addr()?).await)?;
        let (received, _) = future::zip(client.recv(&mut [0]), client.send(b"?")).await;
        assert_eq!(received.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        Ok(())
    });
}

#[test]
fn a_unix_client_waits_out_a_full_backlog() {
    run(async {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("socket");
        assert_eq!(UnixStream::connect(&path).await.unwrap_err().kind(), io::ErrorKind::NotFound);
        let listener = UnixListener::bind(&path)?;
        socket2::SockRef::from(&listener).listen(0)?;
        let first = UnixStream::connect(&path).await?;
        assert_eq!(first.peer_addr()?.as_pathname(), listener.local_addr()?.as_pathname());
        let mut second = std::pin::pin!(UnixStream::connect(&path));
        assert!(future::poll_once(&mut second).await.is_none());
        assert!(listener.accept().await?.1.is_unnamed());
        second.await?.write_all(b"!").await?;
        assert_eq!(listener.accept().await?.0.read(&mut [0; 2]).await?, 1);
        Ok(())
    });
}

#[test]
fn async_listeners_can_share_a_port() {
    run(async {
        let first = TcpListener::bind_reuse_port("127.0.0.1:0").await?;
        assert!(TcpListener::bind(first.local_addr()?).await.is_err());
        TcpListener::bind_reuse_port(first.local_addr()?).await.map(drop)
    });
}

#[test]
fn a_relay_streams_both_ways_at_once_and_counts() {
    async fn talk(mut stream: UnixStream, sends: usize, gets: usize) -> io::Result<()> {
        let ((mut reader, mut writer), mut received) = (stream.split(), Vec::new());
        let send = async { writer.write_all(&pattern(sends)).await.and(writer.close().await) };
        future::try_zip(send, reader.read_to_end(&mut received)).await?;
        assert!(received == pattern(gets));
        Ok(())
    }
    run(async {
        let ((left, mut a), (mut b, right)) = (UnixStream::pair()?, UnixStream::pair()?);
        socket2::SockRef::from(&b).set_send_buffer_size(4096)?;
        let ends =
            [talk(left, 3 << 20, 5 << 20), talk(right, 5 << 20, 3 << 20)].map(overspill::spawn);
        assert_eq!(copy_bidirectional(&mut a, &mut b).await?, (3 << 20, 5 << 20));
        for end in ends {
            end.await??;
        }
        Ok(())
    });
}

#[test]
fn dropping_a_stream_with_zero_linger_gives_its_peer_an_error() {
    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut client = TcpStream::connect(listener.local_addr()?).await?;
        listener.accept().await?.0.set_zero_linger()?;
        let error = client.read(&mut [0]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        Ok(())
    });
}

#[test]
fn a_relay_on_which_nothing_moves_times_out() {
    run(async {
        let ((mut left, mut a), (mut b, _right)) = (UnixStream::pair()?, UnixStream::pair()?);
        left.write_all(b"once").await?;
        let start = std::time::Instant::now();
        let error = copy_bidirectional(&mut a, &mut b).idle_timeout(40 * MS).await.unwrap_err();
        assert!(error.kind() == io::ErrorKind::TimedOut && start.elapsed() >= 40 * MS);
        Ok(())
    });
}

#[test]
fn a_relay_times_out_after_it_has_moved_to_another_waker() {
    use std::task::{Context, Waker};

    run(async {
        let ((_left, mut a), (mut b, _right)) = (UnixStream::pair()?, UnixStream::pair()?);
        let mut relay = std::pin::pin!(copy_bidirectional(&mut a, &mut b).idle_timeout(40 * MS));
        let _ = relay.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert_eq!(relay.await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        Ok(())
    });
}

#[test]
fn a_descriptor_on_a_unix_stream_does_not_hide_the_data_behind_it() {
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    use std::os::fd::AsFd;

    run(async {
        let (mut reader, mut writer) = UnixStream::pair()?;
        let mut buf = [0; 16];
        assert!(future::poll_once(reader.read(&mut buf)).await.is_none());
        let (descriptors, mut space) = ([writer.as_fd()], [std::mem::MaybeUninit::uninit(); 64]);
        let mut attached = SendAncillaryBuffer::new(&mut space);
        assert!(attached.push(SendAncillaryMessage::ScmRights(&descriptors)));
        sendmsg(&writer, &[io::IoSlice::new(b"a")], &mut attached, SendFlags::empty())?;
        writer.write_all(b"b").await?;
        // So that both events are taken as one.
        overspill::time::sleep(20 * MS).await;
        let first = reader.read(&mut buf).await?;
        reader.read_exact(&mut buf[first..2]).await?;
        assert_eq!(&buf[..2], b"ab");
        Ok(())
    });
}
