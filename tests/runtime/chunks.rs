//! Reading into a buffer that the thread lends.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::thread;

use futures_lite::AsyncWriteExt;
use futures_lite::future::poll_once;
use overspill::net::{Chunk, TcpListener, TcpStream, UnixStream};

use crate::common::*;

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    while let Some(chunk) = stream.read_chunk().await? {
        stream.write_all(&chunk).await?;
    }
    Ok(())
}

fn serve(runtime: &overspill::Runtime) -> impl Fn() -> std::net::TcpStream + use<> {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let addr = listener.local_addr().unwrap();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            overspill::spawn(echo(stream));
        }
    });
    move || {
        let client = std::net::TcpStream::connect(addr).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client
    }
}

#[test]
fn streams_that_share_a_thread_each_get_their_own_bytes_and_then_the_end() {
    let runtime = runtime(1);
    let connect = serve(&runtime);
    thread::scope(|scope| {
        for len in [1, 16 << 10, (16 << 10) + 1, 8 << 20, 9 << 20] {
            let (mut reader, mut heard) = (connect(), Vec::new());
            let mut writer = reader.try_clone().unwrap();
            scope.spawn(move || {
                writer.write_all(&pattern(len)).unwrap();
                writer.shutdown(std::net::Shutdown::Write).unwrap();
            });
            scope.spawn(move || {
                reader.read_to_end(&mut heard).unwrap();
                assert!(heard == pattern(len));
            });
        }
    });
}

#[test]
fn an_idle_connection_takes_under_600_bytes_and_an_echo_allocates_nothing() {
    alone(|| {
        const CLIENTS: usize = 400;
        // One thread, and so one buffer.
        let runtime = overspill::Runtime::builder().workers(1).spill_over(false).build().unwrap();
        let (connect, mut clients) = (serve(&runtime), Vec::with_capacity(CLIENTS));
        let exchange = |mut client: std::net::TcpStream| {
            client.write_all(b"x").and_then(|()| client.read_exact(&mut [0])).unwrap();
            client
        };
        let (first, before) = (exchange(connect()), heap_bytes());
        clients.extend((0..CLIENTS).map(|_| exchange(connect())));
        let each = (heap_bytes() - before) / CLIENTS;
        assert!(each < 600, "{each}");

        let before = allocations();
        (0..1000).fold(first, |client, _| exchange(client));
        assert!(allocations() - before < 10);
    });
}

#[test]
fn a_chunk_keeps_its_bytes_through_later_reads_and_a_cancelled_read_loses_none() {
    let runtime = runtime(1);
    let (mut writer, reader) = runtime.block_on(async { UnixStream::pair() }).unwrap();
    let (mut reader, _writing) = reader.into_split();
    let chunks = runtime.spawn(async move {
        let mut chunks = Vec::new();
        for word in ["one", "two", "three", "four"] {
            assert!(poll_once(reader.read_chunk()).await.is_none());
            writer.write_all(word.as_bytes()).await.unwrap();
            chunks.extend(reader.read_chunk().await.unwrap());
        }
        chunks
    });
    let chunks = finish(chunks).unwrap();
    assert_eq!(Vec::from_iter(chunks.iter().map(|it| &**it)).join(&b' '), b"one two three four");
}

#[test]
fn a_chunk_can_be_kept_in_a_thread_local_that_outlasts_its_lenders() {
    thread_local!(static KEPT: RefCell<Vec<Chunk>> = const { RefCell::new(Vec::new()) });
    let runtime = runtime(1);
    let (mut writer, mut reader) = runtime.block_on(async { UnixStream::pair() }).unwrap();
    let keeper = thread::spawn(move || {
        KEPT.with_borrow_mut(|kept| {
            finish(writer.write_all(b"x")).unwrap();
            kept.extend(finish(reader.read_chunk()).unwrap());
            kept.len()
        })
    });
    assert_eq!(keeper.join().unwrap(), 1);
}
