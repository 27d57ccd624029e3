//! The echo itself, in both APIs. The benchmarks measure this very file.

use std::io;
use std::sync::Weak;
use std::time::Duration;

use futures_lite::AsyncWriteExt;
use overspill::net::{TcpListener, TcpStream};
use overspill::server::{Conn, Handler};

/// How long a read that starts with `B` blocks its thread, with no word to the runtime.
#[derive(Clone, Copy)]
pub struct Work {
    pub block_ms: u32,
}

impl Work {
    pub fn on(self, data: &[u8]) {
        if self.block_ms > 0 && data.starts_with(b"B") {
            std::thread::sleep(Duration::from_millis(self.block_ms.into()));
        }
    }
}

pub struct Echo(pub Work);

impl Handler for Echo {
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        self.0.on(data);
        conn.send(data);
        Ok(data.len())
    }
}

/// Each echo holds `running` while it is under way, so its owner can tell when all are done.
pub async fn accept(listener: TcpListener, work: Work, running: Weak<()>) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        overspill::spawn(echo(stream, work, running.clone()));
    }
}

async fn echo(mut stream: TcpStream, work: Work, running: Weak<()>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    while let Some(chunk) = stream.read_chunk().await? {
        let Some(_under_way) = running.upgrade() else { break };
        work.on(&chunk);
        stream.write_all(&chunk).await?;
    }
    Ok(())
}
