//! The checksum that is kept with a file, in an extended attribute.
//!
//! It must find damage, and yet let a file be rewritten by hand. So it is kept with the file's length
//! and time of modification, and is void only once both have changed. A failing disk leaves the time
//! as it was, and a stray write the length.

use std::fs::File;
use std::time::{Duration, SystemTime};

use super::attribute;

const ATTRIBUTE: &str = "user.overspill.crc32";

/// The CRC-32, the length, and the time in nanoseconds, all big-endian.
type Value = [u8; 20];

/// `len` and `modified` must be the file's. Where the file system keeps no attributes, this does nothing.
pub(super) fn write(file: &File, crc32: u32, len: u64, modified: SystemTime) {
    let mut value = Value::default();
    value[..4].copy_from_slice(&crc32.to_be_bytes());
    value[4..12].copy_from_slice(&len.to_be_bytes());
    value[12..].copy_from_slice(&nanos(modified));
    attribute::set(file, ATTRIBUTE, &value);
}

/// The CRC-32 of the file's upload, unless it has none or has been rewritten since.
pub(in crate::files) fn read(file: &File) -> Option<u32> {
    let value: Value = attribute::get(file, ATTRIBUTE)?;
    let now = file.metadata().ok()?;
    let holds =
        value[4..12] == now.len().to_be_bytes() || value[12..] == nanos(now.modified().ok()?);
    holds.then_some(u32::from_be_bytes(*value.first_chunk()?))
}

fn nanos(time: SystemTime) -> [u8; 8] {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO);
    (since.as_nanos() as u64).to_be_bytes()
}
