//! Echo on overspill and on other runtimes.

use std::any::Any;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use overspill::server::{Builder, Handler, Mode, Server};

use super::service::{self, Echo, Work};
use crate::tokio_echo::{self, Blocking};

/// Serves until it is dropped.
pub type Running = Box<dyn Any>;

/// A server with one worker.
pub fn serve<H: Handler>(
    options: Builder,
    listener: TcpListener,
    factory: impl Fn() -> H + Send + Sync + 'static,
) -> io::Result<Running> {
    let runtime = overspill::Runtime::builder().workers(1).build()?;
    options.listener(listener)?.serve(&runtime, factory)?;
    Ok(Box::new(runtime))
}

/// A task for each connection, on one worker.
pub fn each<F: Future<Output = io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(overspill::net::TcpStream) -> F + Send + 'static,
) -> io::Result<Running> {
    let runtime = overspill::Runtime::builder().workers(1).build()?;
    runtime.spawn(async move {
        let listener = overspill::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            overspill::spawn(serve(stream));
        }
    });
    Ok(Box::new(runtime))
}

/// The same on tokio.
pub fn tokio_each<F: Future<Output = io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(tokio::net::TcpStream) -> F + Send + 'static,
) -> io::Result<Running> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.spawn(tokio_echo::accept(listener, serve));
    Ok(Box::new(runtime))
}

pub fn handler(
    listener: TcpListener,
    options: overspill::runtime::Builder,
    work: Work,
    mode: Mode,
) -> io::Result<Running> {
    let runtime = options.build()?;
    Server::builder().mode(mode).listener(listener)?.serve(&runtime, move || Echo(work))?;
    Ok(Box::new(runtime))
}

pub fn futures(listener: TcpListener, workers: usize, work: Work) -> io::Result<Running> {
    let (runtime, running) =
        (overspill::Runtime::builder().workers(workers).build()?, Arc::new(()));
    let listener = runtime.block_on(async { overspill::net::TcpListener::from_std(listener) })?;
    runtime.spawn(service::accept(listener, work, Arc::downgrade(&running)));
    Ok(Box::new((runtime, running)))
}

pub fn tokio(
    listener: TcpListener,
    workers: usize,
    work: Work,
    blocking: Blocking,
) -> io::Result<Running> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    runtime.spawn(tokio_accept(listener, work, blocking));
    Ok(Box::new(runtime))
}

#[cfg(feature = "http")]
pub fn guarded_tokio(listener: TcpListener, workers: usize, work: Work) -> io::Result<Running> {
    let runtime = overspill::tokio::Builder::new_multi_thread().worker_threads(workers).build()?;
    runtime.handle().spawn(tokio_accept(listener, work, Blocking::Unannounced));
    Ok(Box::new(runtime))
}

pub fn tokio_current_thread(listener: TcpListener, work: Work) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(tokio_accept(listener, work, Blocking::Unannounced))
}

async fn tokio_accept(listener: TcpListener, work: Work, blocking: Blocking) -> io::Result<()> {
    let echo = move |stream| tokio_echo::buffered(stream, blocking, move || work.on(b"B"));
    tokio_echo::accept(listener, echo).await
}

/// On io_uring, whose reads need a buffer for each connection.
pub fn monoio(listener: TcpListener, work: Work) -> io::Result<()> {
    use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
    listener.set_nonblocking(false)?;
    monoio::RuntimeBuilder::<monoio::IoUringDriver>::new().build()?.block_on(async {
        let listener = monoio::net::TcpListener::from_std(listener)?;
        loop {
            let (mut stream, _) = listener.accept().await?;
            monoio::spawn(async move {
                stream.set_nodelay(true)?;
                let mut buf = Vec::with_capacity(2048);
                loop {
                    let (read, message) = stream.read(buf).await;
                    if read? == 0 {
                        return io::Result::Ok(());
                    }
                    work.on(&message);
                    let (written, message) = stream.write_all(message).await;
                    written?;
                    buf = message;
                }
            });
        }
    })
}

pub fn smol(listener: TcpListener, work: Work) -> io::Result<()> {
    use smol::io::{AsyncReadExt, AsyncWriteExt};
    let (executor, listener) = (smol::LocalExecutor::new(), smol::Async::new(listener)?);
    smol::block_on(executor.run(async {
        loop {
            let (mut stream, _) = listener.accept().await?;
            let echo = async move {
                stream.get_ref().set_nodelay(true)?;
                let mut buf = [0; 2048];
                while let len @ 1.. = stream.read(&mut buf).await? {
                    work.on(&buf[..len]);
                    stream.write_all(&buf[..len]).await?;
                }
                io::Result::Ok(())
            };
            executor.spawn(echo).detach();
        }
    }))
}
