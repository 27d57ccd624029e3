//! Room for many connections.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the descriptor limit toward `wanted`, or as far as it goes, and grows the table. Call it
/// before any thread starts: once there are threads, each doubling of the table stalls one for many
/// milliseconds. Returns the limit.
pub fn make_room(wanted: Option<u64>) -> io::Result<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [soft, hard, wanted] = [current, maximum, wanted].map(|limit| limit.unwrap_or(u64::MAX));
    let limit = wanted.min(hard).max(soft);
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum })?;
    drop(rustix::io::fcntl_dupfd_cloexec(io::stderr(), limit.min(1 << 16) as i32 - 1)?);
    Ok(limit)
}
