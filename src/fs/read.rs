//! Reading on the calling thread what the page cache holds, and the rest on the pool.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;

use rustix::event::{PollFd, PollFlags, poll};

use crate::runtime::budget;
use crate::sys;

/// Copying more than this would hold a worker up for longer than the trip to the pool takes.
pub(super) const MOST_CACHED: usize = 256 * 1024;

/// Reads the whole of a small, cached file. If it cannot, the error holds the open file when that is
/// not a regular one, since closing a FIFO would break its writer's pipe. A regular file is closed, so
/// that reads which wait for the pool hold no descriptors.
pub(super) async fn try_cached(
    open: impl FnOnce() -> Option<File>,
) -> Result<Vec<u8>, Option<File>> {
    budget::cooperate().await;
    let file = open().ok_or(None)?;
    let Some(len) = file.metadata().ok().filter(Metadata::is_file).map(|metadata| metadata.len())
    else {
        return Err(Some(file));
    };
    // Files under /proc claim to be empty, and are not.
    if (1..=MOST_CACHED as u64).contains(&len) {
        // The extra byte shows whether the file has grown.
        let mut contents = vec![0; len as usize + 1];
        if sys::read_cached(&file, &mut contents, 0) == Some(len as usize) {
            contents.pop();
            return Ok(contents);
        }
    }
    Err(None)
}

/// Reads all of `file`, and blocks. It may have been opened with `O_NONBLOCK`, which matters to a pipe or a terminal.
pub(super) fn to_end(mut file: File) -> io::Result<Vec<u8>> {
    let kind = file.metadata()?.file_type();
    if kind.is_fifo() {
        // Until a writer comes, a read would report the end.
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::IN)], None))?;
    }
    if !kind.is_file() {
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
    }
    let mut contents = Vec::new();
    file.read_to_end(&mut contents)?;
    Ok(contents)
}
