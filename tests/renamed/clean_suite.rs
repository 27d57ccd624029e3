//! Tests as a team would write them, in which nothing blocks. `docs/strict.md` says how often they pass.

use std::sync::{Arc, LazyLock, Mutex};
use std::{fs, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, allow_blocking, allow_blocking_in, block_in_place, spawn_blocking};

use crate::support::MS;

async fn sockets() {
    let listener = TcpListener::bind("localhost:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut peer, _)) = listener.accept().await {
            tokio::spawn(async move { peer.write_all(&vec![7; 300_000]).await });
        }
    });
    for _ in 0..5 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        assert_eq!(stream.read_to_end(&mut Vec::new()).await.unwrap(), 300_000);
    }
}

async fn files_and_children() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("fixture"), vec![7; 100_000]).unwrap();
    assert_eq!(tokio::fs::read(folder.path().join("fixture")).await.unwrap().len(), 100_000);
    assert!(tokio::process::Command::new("true").status().await.unwrap().success());
}

async fn locks_and_memory() {
    static TABLE: LazyLock<Vec<u64>> = LazyLock::new(|| (0..500_000).collect());
    let (shared, mut tasks) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for shared in std::iter::repeat_n(shared.clone(), 8) {
        tasks.spawn(async move {
            for _ in 0..10 {
                shared.lock().unwrap().clone_from(&TABLE);
                tokio::task::yield_now().await;
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(shared.lock().unwrap().len(), 500_000);
}

async fn announced_and_allowed() {
    tokio::time::sleep(2 * MS).await;
    spawn_blocking(|| thread::sleep(2 * MS)).await.unwrap();
    plain::task::spawn_blocking(|| thread::sleep(2 * MS)).await.unwrap();
    allow_blocking(|| thread::sleep(2 * MS));
    tokio::spawn(allow_blocking_in(async { thread::sleep(2 * MS) })).await.unwrap();
}

macro_rules! on_both_flavors {
    ($($name:ident)+) => {$(
        mod $name {
            #[tokio::test(strict)]
            async fn current_thread() {
                super::$name().await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2, strict)]
            async fn multi_thread() {
                tokio::spawn(super::$name()).await.unwrap();
            }
        }
    )+};
}

on_both_flavors!(sockets files_and_children locks_and_memory announced_and_allowed);

#[tokio::test(flavor = "multi_thread", strict)]
async fn either_block_in_place() {
    let both = async || {
        block_in_place(|| thread::sleep(2 * MS));
        tokio::task::yield_now().await;
        plain::task::block_in_place(|| thread::sleep(2 * MS));
    };
    both().await;
    tokio::spawn(both()).await.unwrap();
    plain::spawn(both()).await.unwrap();
}

#[overspill::test(tokio, strict)]
async fn on_our_runtime_with_tokio_beside_it() {
    overspill::spawn(async { plain::task::block_in_place(|| thread::sleep(2 * MS)) })
        .await
        .unwrap();
    overspill::spawn(sockets()).await.unwrap();
    tokio::spawn(locks_and_memory()).await.unwrap();
}
