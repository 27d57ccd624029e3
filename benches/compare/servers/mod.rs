//! The echo servers under test. Each runs in a process of its own, with one worker.

mod loops;
mod runtimes;
#[path = "../../../examples/echo/service.rs"]
mod service;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{io, thread};

use overspill::server::Mode;
use socket2::{Domain, Socket, Type};

use self::service::Work;
use crate::heap;
use crate::process::{self, Core, Process};

pub const HANDLER: &str = "overspill handler";
pub const ASYNC: &str = "overspill async";
pub const THREADS: &str = "overspill threads";
pub const MIO: &str = "bare mio";
pub const CHANNEL: &str = "reactor + channel";
pub const WRITABLE: &str = "write when writable";
pub const TOKIO: &str = "tokio";
pub const TOKIO_LOCAL: &str = "tokio current-thread";
pub const TOKIO_BLOCKING: &str = "tokio spawn_blocking";
pub const SMOL: &str = "smol";
pub const GO_NET: &str = "Go net";
pub const GNET: &str = "gnet";
pub const NBIO: &str = "nbio";

/// Starts a server, under the `wrapper` command if there is one, and waits until it listens.
pub fn start(name: &str, block_ms: u32, wrapper: &[String]) -> io::Result<(Process, u16)> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let program = match name {
        GO_NET | GNET | NBIO => vec![process::go_program("echo")?, name.replace("Go ", "")],
        _ => [process::role("serve")?, vec![name.to_owned()]].concat(),
    };
    let args = [port.into(), 1, block_ms].map(|number| number.to_string());
    let server = Process::start(&[wrapper, &program, &args].concat(), Core::Server)?;
    let start = Instant::now();
    while let Err(error) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
        if start.elapsed() > Duration::from_secs(30) {
            return Err(io::Error::other(format!("{name} did not start: {error}")));
        }
        thread::sleep(Duration::from_millis(5));
    }
    Ok((server, port))
}

/// The child's side: `NAME PORT WORKERS BLOCK_MS`. It exits when its input closes.
pub fn serve(args: &[String]) -> io::Result<()> {
    let [port, workers, block_ms] = [1, 2, 3].map(|index| args[index].parse::<u32>().unwrap());
    let (workers, work) = (workers as usize, Work { block_ms });
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port as u16)).into())?;
    socket.listen(65_535).and(socket.set_nonblocking(true))?;
    let listener = TcpListener::from(socket);

    let beside = |serve: fn(TcpListener, Work) -> io::Result<()>, listener| {
        thread::spawn(move || serve(listener, work).unwrap());
        Ok(Box::new(()) as runtimes::Running)
    };
    let _running = match args[0].as_str() {
        HANDLER => runtimes::handler(listener, workers, work, Mode::Reactor),
        THREADS => runtimes::handler(listener, workers, work, Mode::ThreadPerConnection),
        ASYNC => runtimes::futures(listener, workers, work),
        TOKIO => runtimes::tokio::<false>(listener, workers, work),
        TOKIO_BLOCKING => runtimes::tokio::<true>(listener, workers, work),
        TOKIO_LOCAL => beside(runtimes::tokio_current_thread, listener),
        SMOL => beside(runtimes::smol, listener),
        MIO => beside(loops::bare, listener),
        CHANNEL => beside(loops::channel, listener),
        WRITABLE => beside(loops::write_when_writable, listener),
        name => Err(io::Error::other(format!("unknown server {name}"))),
    }?;
    io::stdin().lines().for_each(|_| println!("{}", heap::allocations()));
    std::process::exit(0)
}
