//! Guarded tokio, by itself and beside our runtime.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the HTTP server's own tests use more of it")]
#[path = "../http/crowd.rs"]
mod crowd;
#[allow(dead_code, unused_imports, reason = "the HTTP server's own tests use more of it")]
#[path = "../http/support.rs"]
mod support;
#[path = "../runtime/thread_exit.rs"]
mod thread_exit;

mod beside;
mod isolation;
mod limits;
mod no_harm;
#[cfg(feature = "metrics")]
mod operators;
mod rescue;
mod routes;
mod ways;

use std::sync::mpsc;

use overspill::runtime::Stall;
use overspill::tokio::{Builder, Runtime};

/// A runtime, and its reports.
fn start(builder: Builder) -> (Runtime, mpsc::Receiver<Stall>) {
    let (sender, reports) = mpsc::channel();
    let builder = builder.overspill(|it| it.on_stall(move |stall| _ = sender.send(stall.clone())));
    (builder.build().unwrap(), reports)
}

fn workers(workers: usize) -> Builder {
    Builder::new_multi_thread().worker_threads(workers)
}

/// Passes only if the runtime's tasks, timers and sockets all work.
#[track_caller]
fn assert_alive(runtime: &tokio::runtime::Handle) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let exchange = runtime.spawn(async {
        let (mut ours, mut theirs) = tokio::net::UnixStream::pair()?;
        tokio::spawn(
            async move { (tokio::time::sleep(common::MS).await, theirs.write_u8(7).await) },
        );
        ours.read_u8().await
    });
    assert_eq!(common::finish(exchange).unwrap().unwrap(), 7);
}
