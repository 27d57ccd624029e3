//! The echo on tokio with `enable_eager_driver_handoff`: `eager PORT WORKERS BLOCK_MS`.

#[allow(dead_code, reason = "`compare` uses more of it")]
#[path = "../common/tokio_echo.rs"]
mod tokio_echo;

use std::net::Ipv4Addr;
use std::time::Duration;
use std::{env, io, thread};

use tokio::net::TcpSocket;

use self::tokio_echo::Blocking;

fn main() -> io::Result<()> {
    let numbers = Vec::from_iter(env::args().skip(1).map_while(|arg| arg.parse::<u16>().ok()));
    let [port, workers, block_ms] = numbers[..] else {
        return Err(io::Error::other("usage: eager PORT WORKERS BLOCK_MS"));
    };
    if !cfg!(tokio_unstable) {
        return Err(io::Error::other("this needs RUSTFLAGS='--cfg tokio_unstable'"));
    }
    let mut options = tokio::runtime::Builder::new_multi_thread();
    #[cfg(tokio_unstable)]
    options.enable_eager_driver_handoff();
    let runtime = options.worker_threads(workers.into()).enable_all().build()?;

    let _entered = runtime.enter();
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let block = move || thread::sleep(Duration::from_millis(block_ms.into()));
    runtime.spawn(tokio_echo::accept(socket.listen(65_535)?.into_std()?, move |stream| {
        tokio_echo::buffered(stream, Blocking::Unannounced, block)
    }));
    // It ends with its standard input, so it cannot outlive the parent.
    io::copy(&mut io::stdin(), &mut io::sink())?;
    std::process::exit(0)
}
