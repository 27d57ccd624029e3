//! The hash by which both sides tell whether they hold the same bytes.
//!
//! A CRC-32 would not do: files that share one are easy to make, and are met by chance among a few
//! hundred thousand. No two files can be made to share a hash whose key is chosen afterwards.
#![allow(deprecated, reason = "`SipHasher` is the only hasher of std's whose algorithm is fixed")]

use std::fs::File;
use std::hash::{Hasher, SipHasher};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::files::CHUNK;

/// The most that one DIGEST covers, which bounds its time on the disk's pool.
pub(super) const LONGEST: u64 = 8 << 20;

/// Hashes a range of `file`, and shows its bytes to `inspect` on the way. This blocks.
pub(super) fn of_range(
    file: &File,
    range: Range<u64>,
    key: u64,
    mut inspect: impl FnMut(&[u8]),
) -> io::Result<u64> {
    let (mut hasher, mut chunk) = (SipHasher::new_with_keys(key, key), Vec::new());
    for offset in range.clone().step_by(CHUNK) {
        chunk.resize((range.end - offset).min(CHUNK as u64) as usize, 0);
        file.read_exact_at(&mut chunk, offset)?;
        hasher.write(&chunk);
        inspect(&chunk);
    }
    Ok(hasher.finish())
}

/// A short name for the part of the file `name`, the same in every process. Two files that shared
/// one would only lose their progress, since a part's bytes are compared before they are used.
pub(super) fn part_name(name: &std::ffi::OsStr) -> String {
    let mut hasher = SipHasher::new();
    hasher.write(name.as_encoded_bytes());
    format!("{:016x}", hasher.finish())
}
