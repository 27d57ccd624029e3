//! Our runtime, with a guarded tokio entered on its threads.

use overspill::net::{TcpListener, TcpStream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::assert_alive;
use crate::common::*;

#[overspill::test(tokio = true, workers = 1)]
async fn tokio_can_be_called_on_every_thread_and_what_goes_to_it_is_guarded() {
    let gate = Gate::default();
    let block = |gate: Gate| drop(tokio::spawn(async move { gate.wait() }));
    let [first, second] = [gate.clone(), gate.clone()];
    block(gate.clone());
    overspill::spawn(async move { block(first) }).await.unwrap();
    overspill::spawn_blocking(move || block(second)).await.unwrap();
    eventually("all block", || gate.arrived() == 3);
    assert_alive(&tokio::runtime::Handle::current());
    overspill::spawn(async { tokio::time::sleep(MS).await }).await.unwrap();
    tokio::spawn(async { overspill::spawn(overspill::time::sleep(MS)).await })
        .await
        .unwrap()
        .unwrap();
    assert!(overspill::Handle::current().stats().stalls >= 2);
    gate.open();
}

#[overspill::test]
async fn our_streams_have_tokios_traits() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (reader, mut writer) = TcpStream::connect(listener.local_addr()?).await?.into_split();
    let (mut server, _) = listener.accept().await?;
    overspill::spawn(async move {
        let (mut reader, mut writer) = server.split();
        tokio::io::copy(&mut reader, &mut writer).await
    });
    let sent = pattern(1 << 20);
    let copy = sent.clone();
    overspill::spawn(async move {
        writer.write_all(b"line\n").await?;
        writer.write_all(&copy).await?;
        AsyncWriteExt::shutdown(&mut writer).await
    });
    let (mut reader, mut line, mut rest) = (BufReader::new(reader), String::new(), Vec::new());
    reader.read_line(&mut line).await?;
    reader.read_to_end(&mut rest).await?;
    assert!(line == "line\n" && rest == sent);
    Ok(())
}

#[overspill::test(strict)]
#[should_panic(expected = "block")]
async fn the_strict_option_fails_a_test_that_blocks() {
    std::thread::sleep(5 * MS);
}
