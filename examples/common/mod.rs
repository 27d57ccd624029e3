//! What is process-wide, and so no library's business: signals, the log, the descriptor limit, the heap.
#![allow(dead_code, reason = "each example uses its own part")]

mod descriptors;
mod log;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
#[cfg(feature = "config")]
pub mod settings;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use overspill::Runtime;
use overspill::server::Server;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

/// Together, these keep a stop under five seconds even when a handler is stuck.
pub const DRAIN: Duration = Duration::from_millis(4400);
pub const STOP: Duration = Duration::from_millis(150);

/// Runs `serve`, which is given a way to wait for SIGINT or SIGTERM.
pub fn main(serve: impl FnOnce(&mut dyn FnMut()) -> io::Result<()>) -> ExitCode {
    let served = log::start().and_then(|()| {
        // Handled, so that a write past `ulimit -f` fails instead of ending the process.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        serve(&mut || {
            // Only now, since a new thread takes a heap, and the runtime may have to limit those.
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            if let Err(error) = memory::keep_trimmed() {
                tracing::warn!("cannot start the thread that gives memory back: {error}");
            }
            signals.forever().next();
        })
    });
    log::finish();
    if let Err(error) = served {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Calls `reload` at each SIGHUP, and logs the outcome. Call it before [`announce`].
pub fn reload_on_hangup(
    mut reload: impl FnMut() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let mut hangups = Signals::new([SIGHUP])?;
    thread::Builder::new().name("reload".into()).spawn(move || {
        hangups.forever().for_each(|_| match reload() {
            Ok(()) => tracing::info!("reloaded"),
            Err(error) => tracing::warn!("cannot reload: {error}"),
        });
    })?;
    Ok(())
}

/// Raises the descriptor limit toward `wanted`, or as far as it goes, and returns it.
pub fn make_room(wanted: Option<u64>) -> Option<u64> {
    match (descriptors::make_room(wanted), wanted) {
        (Ok(limit), Some(wanted)) if limit < wanted => {
            eprintln!("warning: MaxOpenFiles is {wanted}, but the hard limit is {limit}");
            Some(limit)
        }
        (raised, _) => raised
            .inspect_err(|error| eprintln!("warning: cannot raise the descriptor limit: {error}"))
            .ok(),
    }
}

/// With `workers`, or one for each CPU.
pub fn runtime(workers: Option<usize>) -> io::Result<Runtime> {
    workers.into_iter().fold(Runtime::builder(), |builder, count| builder.workers(count)).build()
}

/// In one write, since whoever started the process may read only the address.
pub fn announce(addr: std::net::SocketAddr, details: &str) -> io::Result<()> {
    io::stdout().write_all(format!("listening on {addr}\n{details}").as_bytes())
}

/// Prints the address, serves until a signal, and drains.
pub fn run(runtime: Runtime, server: Server, await_signal: &mut dyn FnMut()) -> io::Result<()> {
    announce(server.local_addr(), "")?;
    await_signal();
    note_unfinished(server.shutdown(DRAIN));
    note_unfinished(runtime.shutdown(STOP));
    Ok(())
}

/// A stop that had to cut something short is still a stop.
pub fn note_unfinished(result: Result<(), impl Into<io::Error>>) {
    if let Err(error) = result {
        tracing::warn!("{}", error.into());
    }
}
