//! An echo server, through either API and in either mode. Try it with `nc 127.0.0.1 9999`.

#[path = "../common/mod.rs"]
mod common;
mod service;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use overspill::config::Config;
use overspill::net::TcpListener;
use overspill::server::Mode;
use service::{Echo, Work};

/// Sends back whatever it receives. A flag overrides the config file.
#[derive(Parser)]
struct Args {
    /// Where to listen [default: 127.0.0.1:9999]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// How many workers to run [default: one per CPU]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// What runs each connection [default: reactor]
    #[arg(long)]
    mode: Option<ModeFlag>,
    /// Callbacks or futures
    #[arg(long, default_value = "handler")]
    api: Api,
    /// A JSON file with Host, Port and use_netpoll_mode
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Block the thread this long before echoing a read that starts with B
    #[arg(long, value_name = "N", default_value_t = 0)]
    block_ms: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeFlag {
    Reactor,
    ThreadPerConnection,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Api {
    Handler,
    Async,
}

fn main() -> ExitCode {
    let args = Args::parse();
    common::main(|await_signal| serve(args, await_signal))
}

fn serve(args: Args, await_signal: &mut dyn FnMut()) -> io::Result<()> {
    let config = args.config.map(Config::load).transpose()?.unwrap_or_default();
    let listen = args.listen.unwrap_or_else(|| config.listen_addr());
    let mode = match args.mode {
        Some(ModeFlag::Reactor) => Mode::Reactor,
        Some(ModeFlag::ThreadPerConnection) => Mode::ThreadPerConnection,
        None => config.mode(),
    };
    if args.api == Api::Async && mode != Mode::Reactor {
        return Err(io::Error::other("the async API has no thread mode: use --mode reactor"));
    }
    let work = Work { block_ms: args.block_ms };
    common::settings::apply(&config)?;
    let runtime = common::runtime(args.workers)?;

    if args.api == Api::Handler {
        let server =
            config.server()?.mode(mode).bind(&listen)?.serve(&runtime, move || Echo(work))?;
        return common::run(runtime, server, await_signal);
    }
    let listener = runtime.block_on(TcpListener::bind(&listen))?;
    common::announce(listener.local_addr()?, "")?;
    let running = Arc::new(());
    let echoes = Arc::downgrade(&running);
    let accepting = runtime.spawn(service::accept(listener, work, echoes.clone()));
    await_signal();
    accepting.abort();
    drop(running);
    let deadline = Instant::now() + common::DRAIN;
    while echoes.strong_count() > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    common::note_unfinished(runtime.shutdown(common::STOP));
    Ok(())
}
