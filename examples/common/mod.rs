//! What is process-wide, and so no library's business: signals, the log, the descriptor limit.
#![allow(dead_code, reason = "each example uses its own part")]

mod descriptors;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use overspill::Runtime;
use overspill::server::Server;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Together, these keep a stop under five seconds even when a handler is stuck.
pub const DRAIN: Duration = Duration::from_millis(4500);
pub const STOP: Duration = Duration::from_millis(200);

/// Prepares the process and runs `serve`, which is given a way to wait for SIGINT or SIGTERM.
pub fn main(serve: impl FnOnce(&mut dyn FnMut()) -> io::Result<()>) -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    if let Err(error) = descriptors::make_room() {
        eprintln!("warning: cannot raise the descriptor limit: {error}");
    }
    let served = Signals::new([SIGINT, SIGTERM])
        .and_then(|mut signals| serve(&mut || _ = signals.forever().next()));
    if let Err(error) = served {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Prints the address, serves until a signal, and drains.
pub fn run(runtime: Runtime, server: Server, await_signal: &mut dyn FnMut()) -> io::Result<()> {
    println!("listening on {}", server.local_addr());
    await_signal();
    note_unfinished(server.shutdown(DRAIN));
    note_unfinished(runtime.shutdown(STOP));
    Ok(())
}

/// A stop that had to cut something short is still a stop.
pub fn note_unfinished(result: Result<(), impl Into<io::Error>>) {
    if let Err(error) = result {
        // Not `eprintln!`, which would wait for a logger that is stuck on a full pipe.
        let line = format!("warning: {}\n", error.into());
        let (done, written) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            done.send(io::Write::write_all(&mut io::stderr(), line.as_bytes()))
        });
        let _ = written.recv_timeout(Duration::from_millis(50));
    }
}
