//! An echo whose way of answering is chosen by each message's first byte, and a proxy before it.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, ready};

use overspill::net::{TcpListener, TcpStream, copy_bidirectional};
use overspill::pool::Pool;
use overspill::server::framing::{FrameHandler, Framed, Framing, LengthPrefix};
use overspill::server::{CloseReason, Conn, Handler};
use overspill::{JoinHandle, Runtime, time};

use crate::Round;
use crate::common::MS;

pub const PREFIX: LengthPrefix = LengthPrefix::big_endian(4);
/// The first bytes of messages that are echoed.
pub const WAYS: &[u8] = b"eeeeeeeeeeeessssbiwtjp";
pub const PANIC: u8 = b'!';

struct Echo {
    round: Arc<Round>,
    pool: Pool,
    job: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

pub fn handler(round: Arc<Round>, pool: Pool) -> impl Handler {
    round.opened.fetch_add(1, SeqCst);
    Framed::new(PREFIX, Echo { round, pool, job: None })
}

impl FrameHandler for Echo {
    fn on_frame(&mut self, conn: &mut Conn, message: &[u8]) -> io::Result<()> {
        let (copy, pool) = (message.to_vec(), self.pool.clone());
        match message[0] {
            PANIC => std::panic::resume_unwind(Box::new(())),
            b's' => return PREFIX.frame(message).map(|frame| conn.send_bytes(frame)),
            b'b' => std::thread::sleep(MS),
            b'i' => overspill::block_in_place(std::thread::yield_now),
            b'w' => overspill::spawn_blocking(|| ()).join()?,
            b't' => {
                self.job = Some(overspill::spawn(async { (time::sleep(MS).await, Ok(copy)).1 }))
            }
            b'j' => self.job = Some(overspill::spawn_blocking(|| Ok(copy))),
            b'p' => {
                self.job =
                    Some(overspill::spawn(
                        async move { Ok(pool.spawn_async(|| copy).await?.await?) },
                    ))
            }
            _ => {}
        }
        if self.job.is_none() { PREFIX.send(conn, message) } else { Ok(()) }
    }

    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(job) = &mut self.job {
            PREFIX.send(conn, &ready!(Pin::new(job).poll(cx))??)?;
            self.job = None;
        }
        Poll::Ready(Ok(()))
    }

    fn on_close(&mut self, _: &Conn, _: CloseReason) {
        self.round.closed.fetch_add(1, SeqCst);
    }
}

pub fn start_proxy(runtime: &Runtime, upstream: SocketAddr, round: Arc<Round>) -> SocketAddr {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let addr = listener.local_addr().unwrap();
    runtime.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let round = round.clone();
            overspill::spawn(async move {
                if round.stopping.load(SeqCst) {
                    return Ok((0, 0));
                }
                copy_bidirectional(&mut client, &mut TcpStream::connect(upstream).await?)
                    .splice()
                    .await
            });
        }
    });
    addr
}
