//! The echo on tokio, in each way that an expert might write it.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task;

const READ_SIZE: usize = 2048;

/// What the author has done about the call that blocks.
#[derive(Clone, Copy)]
pub enum Blocking {
    Unannounced,
    InPlace,
    Spawned,
}

pub async fn accept<F: Future<Output = io::Result<()>> + Send + 'static>(
    listener: std::net::TcpListener,
    serve: impl Fn(TcpStream) -> F,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await?;
        let _ = stream.set_nodelay(true);
        tokio::spawn(serve(stream));
    }
}

/// Holds a buffer. A read that starts with `B` calls `block` before it is echoed.
pub async fn buffered(
    mut stream: TcpStream,
    blocking: Blocking,
    block: impl Fn() + Copy + Send + 'static,
) -> io::Result<()> {
    let mut buf = [0; READ_SIZE];
    while let len @ 1.. = stream.read(&mut buf).await? {
        if buf[0] == b'B' {
            match blocking {
                Blocking::Unannounced => block(),
                Blocking::InPlace => task::block_in_place(block),
                Blocking::Spawned => task::spawn_blocking(block).await?,
            }
        }
        stream.write_all(&buf[..len]).await?;
    }
    Ok(())
}

/// Holds no buffer, as tokio's documentation shows. `try_read` stays ready after a short read, so each
/// request costs a second read that finds nothing.
pub async fn when_readable(mut stream: TcpStream) -> io::Result<()> {
    loop {
        stream.readable().await?;
        let unsent = {
            let mut buf = [0; READ_SIZE];
            match stream.try_read(&mut buf) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                len => send_at_once(&stream, &buf[..len?])?,
            }
        };
        stream.write_all(&unsent).await?;
    }
}

/// Holds no buffer either. `poll_read` needs no second read, and no waiter in the task.
pub async fn by_polling(mut stream: TcpStream) -> io::Result<()> {
    loop {
        let echo = poll_fn(|context| {
            let mut buf = [MaybeUninit::uninit(); READ_SIZE];
            let mut buf = ReadBuf::uninit(&mut buf);
            ready!(Pin::new(&mut stream).poll_read(context, &mut buf))?;
            Poll::Ready(match buf.filled() {
                [] => Ok(None),
                data => send_at_once(&stream, data).map(Some),
            })
        });
        let Some(unsent) = echo.await? else { return Ok(()) };
        stream.write_all(&unsent).await?;
    }
}

/// Returns what the socket did not take.
fn send_at_once(stream: &TcpStream, data: &[u8]) -> io::Result<Vec<u8>> {
    match stream.try_write(data) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(data.to_vec()),
        sent => Ok(data[sent?..].to_vec()),
    }
}
