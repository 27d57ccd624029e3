//! The servers under test. Each runs in a process of its own.

#[cfg(feature = "http")]
pub mod app;
pub mod broadcast;
mod files;
#[cfg(feature = "http")]
pub mod healthy;
#[cfg(feature = "http")]
pub mod http;
mod loops;
mod protocols;
mod runtimes;
#[path = "../../../examples/echo/service.rs"]
mod service;
#[cfg(feature = "tls")]
mod tls;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, thread};

use overspill::server::Mode;
use socket2::{Domain, Socket, Type};

use self::service::Work;
use crate::heap;
use crate::process::{self, Core, Process};
use crate::tokio_echo::{self, Blocking};

pub const HANDLER: &str = "overspill handler";
pub const ASYNC: &str = "overspill async";
pub const THREADS: &str = "overspill threads";
pub const UNWATCHED: &str = "overspill handler, no watchdog";
pub const NO_STACKS: &str = "overspill handler, no stacks";
pub const TICKS: [(&str, u64); 5] = [
    ("overspill, tick 50 µs", 50),
    ("overspill, tick 100 µs", 100),
    ("overspill, tick 150 µs", 150),
    ("overspill, tick 300 µs", 300),
    ("overspill, tick 600 µs", 600),
];
pub const MIO: &str = "bare mio";
pub const CHANNEL: &str = "reactor + channel";
pub const WRITABLE: &str = "write when writable";
pub const TOKIO: &str = "tokio";
pub const TOKIO_16_WORKERS: &str = "tokio, 16 workers";
pub const TOKIO_EAGER: &str = "tokio, 16 workers, eager hand-off";
pub const TOKIO_IN_PLACE: &str = "tokio block_in_place";
pub const TOKIO_READABLE: &str = "tokio, no buffer, readable";
pub const TOKIO_POLLING: &str = "tokio, no buffer, poll_read";
pub const TOKIO_LOCAL: &str = "tokio current-thread";
pub const TOKIO_BLOCKING: &str = "tokio spawn_blocking";
#[cfg(feature = "http")]
pub const GUARDED: &str = "guarded tokio";
pub const SMOL: &str = "smol";
pub const MONOIO: &str = "monoio";
pub const GO_NET: &str = "Go net";
pub const GO_NET_16: &str = "Go net, GOMAXPROCS 16";
pub const GNET: &str = "gnet";
pub const NBIO: &str = "nbio";
pub const HEARTBEAT: &str = "overspill handler, heartbeat";
pub const FRAMED: &str = "overspill Framed";
pub const TOKIO_FRAMED: &str = "tokio Framed";
pub const HANDLES: &str = "overspill ConnHandle";
pub const TOKIO_CHANNELS: &str = "tokio channels";
pub const PROXY: &str = "overspill proxy";
pub const SPLICING_PROXY: &str = "overspill proxy, splice";
pub const TOKIO_PROXY: &str = "tokio proxy";
pub const TOKIO_PROXY_LARGE: &str = "tokio proxy, 128 KiB buffers";
pub const NBIO_WEBSOCKET: &str = "nbio WebSocket";
pub const FILES: &str = "overspill files";
pub const EARLIER_FILES: &str = "overspill files, earlier build";
pub const TOKIO_FS: &str = "tokio::fs";
pub const NGINX: &str = "nginx";
#[cfg(feature = "tls")]
pub use tls::{TLS_ASYNC, TLS_HANDLER, TOKIO_RUSTLS};

pub const EARLIER_HANDLER: &str = "overspill handler, earlier build";
pub const EARLIER_ASYNC: &str = "overspill async, earlier build";
#[cfg(feature = "http")]
pub const EARLIER_AXUM: &str = "axum on overspill, earlier build";
#[cfg(feature = "http")]
pub const EARLIER_GUARDED_ROUTES: &str = "axum on guarded tokio, with the layer, earlier build";
/// A name that ends in this is the server before the comma, run by the program given to `--earlier`.
const EARLIER: &str = ", earlier build";
static EARLIER_BUILD: OnceLock<PathBuf> = OnceLock::new();
static ONLY: OnceLock<Vec<String>> = OnceLock::new();

pub fn set_earlier_build(program: &Path) {
    EARLIER_BUILD.get_or_init(|| program.to_owned());
}

pub fn set_only(parts: &[String]) {
    ONLY.get_or_init(|| parts.to_vec());
}

/// False for those that `--only` leaves out, and for the servers of an earlier build unless one was given.
pub fn takes_part(name: &str) -> bool {
    let named = |parts: &Vec<String>| parts.is_empty() || parts.iter().any(|it| name.contains(it));
    ONLY.get().is_none_or(named) && (!name.ends_with(EARLIER) || EARLIER_BUILD.get().is_some())
}

/// Starts a server with one worker, on the server's core.
pub fn start(name: &str, setting: impl ToString, wrapper: &[String]) -> io::Result<(Process, u16)> {
    start_on(Core::Server, name, 1, setting, wrapper)
}

/// Starts a server, under the `wrapper` command if there is one, and waits until it listens. An echo
/// server's `setting` is how many milliseconds it blocks for.
pub fn start_on(
    core: Core,
    name: &str,
    workers: usize,
    setting: impl ToString,
    wrapper: &[String],
) -> io::Result<(Process, u16)> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let workers =
        if matches!(name, TOKIO_16_WORKERS | TOKIO_EAGER | GO_NET_16) { 16 } else { workers };
    let args = vec![port.to_string(), workers.to_string(), setting.to_string()];
    let command_line = match name {
        NBIO_WEBSOCKET => [vec![process::go_program("websocket")?], args].concat(),
        NGINX => files::nginx(port, &args[2])?,
        GO_NET | GO_NET_16 => [vec![process::go_program("echo")?, "net".into()], args].concat(),
        GNET | NBIO => [vec![process::go_program("echo")?, name.into()], args].concat(),
        TOKIO_EAGER => [vec![process::eager_tokio_program()?], args].concat(),
        MONOIO if !monoio::utils::detect_uring() => {
            return Err(process::unsupported("this system has no io_uring"));
        }
        #[cfg(feature = "http")]
        app::GO => [vec![process::go_program("app")?], args].concat(),
        #[cfg(feature = "http")]
        http::GUARDED_OFF => {
            [vec!["env".into(), "OVERSPILL=off".into()], rust_server(name)?, args].concat()
        }
        _ => [rust_server(name)?, args].concat(),
    };
    let mut server = Process::start(&[wrapper, &command_line].concat(), core)?;
    while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
        server.check_running()?;
        thread::sleep(Duration::from_millis(5));
    }
    Ok((server, port))
}

fn rust_server(name: &str) -> io::Result<Vec<String>> {
    let mut command_line = process::role("serve")?;
    if let Some(program) = EARLIER_BUILD.get().filter(|_| name.ends_with(EARLIER)) {
        command_line[0] = program.display().to_string();
    }
    command_line.push(name.trim_end_matches(EARLIER).to_owned());
    Ok(command_line)
}

/// The child's side: `NAME PORT WORKERS SETTING`. It exits when its input closes.
pub fn serve(args: &[String]) -> io::Result<()> {
    let [port, workers, number] = [1, 2, 3].map(|index| args[index].parse::<u32>().unwrap_or(0));
    let (workers, work) = (workers as usize, Work { block_ms: number });
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port as u16)).into())?;
    socket.listen(65_535).and(socket.set_nonblocking(true))?;
    let listener = TcpListener::from(socket);

    let beside = |serve: fn(TcpListener, Work) -> io::Result<()>, listener| {
        thread::spawn(move || serve(listener, work).unwrap());
        Ok(Box::new(()) as runtimes::Running)
    };
    let mut ours = overspill::Runtime::builder().workers(workers);
    let mut name = args[0].as_str();
    if let Some(&(_, micros)) = TICKS.iter().find(|tick| tick.0 == name) {
        (ours, name) = (ours.watchdog_tick(Duration::from_micros(micros)), HANDLER);
    }
    let _running = match name {
        HANDLER => runtimes::handler(listener, ours, work, Mode::Reactor),
        UNWATCHED => runtimes::handler(listener, ours.spill_over(false), work, Mode::Reactor),
        NO_STACKS => {
            let silent = ours.capture_stacks(false).report_to_stderr(false);
            runtimes::handler(listener, silent, work, Mode::Reactor)
        }
        THREADS => runtimes::handler(listener, ours, work, Mode::ThreadPerConnection),
        ASYNC => runtimes::futures(listener, workers, work),
        TOKIO | TOKIO_16_WORKERS => runtimes::tokio(listener, workers, work, Blocking::Unannounced),
        #[cfg(feature = "http")]
        GUARDED => runtimes::guarded_tokio(listener, workers, work),
        TOKIO_BLOCKING => runtimes::tokio(listener, workers, work, Blocking::Spawned),
        TOKIO_IN_PLACE => runtimes::tokio(listener, workers, work, Blocking::InPlace),
        TOKIO_READABLE => runtimes::tokio_each(listener, tokio_echo::when_readable),
        TOKIO_POLLING => runtimes::tokio_each(listener, tokio_echo::by_polling),
        TOKIO_LOCAL => beside(runtimes::tokio_current_thread, listener),
        SMOL => beside(runtimes::smol, listener),
        MONOIO => beside(runtimes::monoio, listener),
        MIO => beside(loops::bare, listener),
        CHANNEL => beside(loops::channel, listener),
        WRITABLE => beside(loops::write_when_writable, listener),
        FILES => files::overspill(listener, &args[3]),
        TOKIO_FS => files::tokio(listener, &args[3]),
        HEARTBEAT => protocols::heartbeat(listener),
        FRAMED => protocols::frames(listener),
        TOKIO_FRAMED => protocols::tokio_frames(listener),
        HANDLES => broadcast::overspill(listener),
        TOKIO_CHANNELS => broadcast::tokio(listener),
        PROXY | SPLICING_PROXY => protocols::proxy(listener, number as u16, name == SPLICING_PROXY),
        TOKIO_PROXY => protocols::tokio_proxy(listener, number as u16, 8 << 10),
        TOKIO_PROXY_LARGE => protocols::tokio_proxy(listener, number as u16, 128 << 10),
        #[cfg(feature = "tls")]
        TLS_HANDLER => tls::handler(listener, &args[3]),
        #[cfg(feature = "tls")]
        TLS_ASYNC => tls::futures(listener, &args[3]),
        #[cfg(feature = "tls")]
        TOKIO_RUSTLS => tls::tokio(listener, &args[3]),
        #[cfg(feature = "http")]
        name if app::CONTESTANTS.contains(&name) => app::serve(name, listener, workers, &args[3]),
        #[cfg(feature = "http")]
        name if args[3] == healthy::HEALTHY => healthy::serve(name, listener, workers),
        #[cfg(feature = "http")]
        name if args[3] == http::POOLED => http::serve_pooled(name, listener, workers),
        #[cfg(feature = "http")]
        name => http::serve(name, listener, workers, number),
        #[cfg(not(feature = "http"))]
        name => Err(io::Error::other(format!("unknown server {name}"))),
    }?;
    io::stdin().lines().for_each(|_| println!("{}", heap::allocations()));
    std::process::exit(0)
}
