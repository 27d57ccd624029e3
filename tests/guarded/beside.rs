//! Our runtime, with a guarded tokio entered on its threads.

use overspill::net::{TcpListener, TcpStream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::common::*;
use crate::thread_exit::wait_at_thread_exit;
use crate::{assert_alive, workers};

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
    // A busy machine may hide a brief wait from the judge, so this one lasts until the test has failed.
    let (_sender, receiver) = std::sync::mpsc::channel::<()>();
    let _ = overspill::spawn(async move { receiver.recv_timeout(PATIENCE) }).await;
}

#[test]
fn a_socket_on_tokios_threads_takes_about_one_poll_for_each_message() {
    let runtime = overspill::Runtime::builder().workers(1).tokio(true).build().unwrap();
    let polls = runtime.block_on(async {
        let (mut near, mut far) = overspill::net::UnixStream::pair().unwrap();
        overspill::spawn(async move {
            while let Ok(byte) = far.read_u8().await {
                far.write_u8(byte).await.unwrap();
            }
        });
        let mut exchange = Box::pin(async move {
            for _ in 0..500 {
                near.write_u8(7).await.unwrap();
                near.read_u8().await.unwrap();
            }
        });
        let mut polls = 0;
        let counted = std::future::poll_fn(move |cx| {
            polls += 1;
            exchange.as_mut().poll(cx).map(|()| polls)
        });
        tokio::spawn(counted).await.unwrap()
    });
    assert!(polls < 550, "{polls}");
}

#[test]
fn a_runtime_with_tokio_can_be_dropped_in_a_tokio_task_even_one_of_its_own() {
    let (other, build) = (workers(1).spares(1).build().unwrap(), || workers(1).spares(1).build());
    let (inner, own) = (build().unwrap(), build().unwrap());
    finish(other.handle().spawn(async move { inner.shutdown(PATIENCE) })).unwrap().unwrap();
    let (handle, (done, is_done)) = (own.handle().clone(), std::sync::mpsc::channel());
    handle.spawn(async move { done.send((drop(own), "dropped").1) });
    assert_eq!(is_done.recv_timeout(PATIENCE), Ok("dropped"));
}

#[test]
fn a_slow_thread_local_on_tokios_thread_does_not_hold_shutdown_past_its_deadline() {
    let (runtime, gate) = (workers(1).spares(1).build().unwrap(), Gate::default());
    let slow = gate.clone();
    finish(runtime.handle().spawn(async move { wait_at_thread_exit(slow) })).unwrap();
    assert!(runtime.shutdown(100 * MS).unwrap_err().threads() >= 1);
    gate.open();
}
