//! What travels of a file's permission bits: who may read it, and who may run it.

use rustix::fs::Mode;

/// The mode of a file for which none is given, before the umask.
pub(super) const DEFAULT: u32 = 0o666;

/// The mode for a copy of a file that has `source`, before the umask. Its owner may read and write it.
pub(super) fn of_copy(source: u32) -> u32 {
    let is_ordinary = source & 0o555 == 0o444;
    if is_ordinary { DEFAULT } else { source & 0o777 | 0o600 }
}

/// `mode`, less all rights of those who cannot read a file that has `limit`.
pub(super) fn no_more_readable(mode: u32, limit: u32) -> u32 {
    // Spreads each class's read bit over its three bits. A file's owner must still write it.
    let readers = ((limit & 0o444) >> 2) * 0o7;
    mode & (readers | 0o200)
}

/// `mode`, with the executable bits of `wanted` for those who can read.
pub(super) fn with_execution(mode: u32, wanted: u32) -> u32 {
    mode & 0o777 | wanted & (mode & 0o444) >> 2
}

/// The mode for a part that was created with `mode`, and now is to become a file with `wanted`.
pub(super) fn of_resumed(mode: u32, wanted: u32) -> u32 {
    with_execution(no_more_readable(mode & DEFAULT, wanted), wanted)
}

pub(super) fn to_system(mode: u32) -> Mode {
    Mode::from_raw_mode((mode & 0o777) as _)
}
