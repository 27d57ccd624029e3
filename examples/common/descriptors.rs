//! Room for many connections.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the descriptor limit as far as it goes, and grows the table. Call it before any thread
/// starts: once there are threads, each doubling of the table stalls one for many milliseconds.
pub fn make_room() -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let highest = maximum.unwrap_or(u64::MAX).min(1 << 16) as i32 - 1;
    Ok(rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest).map(drop)?)
}
