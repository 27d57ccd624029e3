//! The checksum that is kept with a file, in an extended attribute.
//!
//! The attribute holds the CRC-32 and the file's time of modification. Whoever edits the file changes
//! that time, which voids the checksum. Damage leaves the time as it was, and so is found.

use std::fs::File;
use std::time::{Duration, SystemTime};

/// With its value, it is short enough to stay in the inode on ext4 and XFS.
const ATTRIBUTE: &str = "user.overspill.crc32";

/// The CRC-32 and then the time in nanoseconds, both big-endian.
type Value = [u8; 12];

/// `modified` must be the file's time. Where the file system keeps no attributes, this does nothing.
pub(super) fn write(file: &File, crc32: u32, modified: SystemTime) {
    attribute::set(file, &encode(crc32, modified));
}

/// The CRC-32 of the file's upload, unless it has none or has been edited since.
pub(in crate::files) fn read(file: &File) -> Option<u32> {
    let value = attribute::get(file)?;
    let crc32 = u32::from_be_bytes(*value.first_chunk()?);
    (value == encode(crc32, file.metadata().ok()?.modified().ok()?)).then_some(crc32)
}

fn encode(crc32: u32, modified: SystemTime) -> Value {
    let nanos =
        modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or(Duration::ZERO).as_nanos();
    let mut value = Value::default();
    value[..4].copy_from_slice(&crc32.to_be_bytes());
    value[4..].copy_from_slice(&(nanos as u64).to_be_bytes());
    value
}

#[cfg(any(target_os = "linux", target_vendor = "apple"))]
mod attribute {
    use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

    use super::{ATTRIBUTE, File, Value};

    pub(super) fn set(file: &File, value: &Value) {
        let _ = fsetxattr(file, ATTRIBUTE, value, XattrFlags::empty());
    }

    pub(super) fn get(file: &File) -> Option<Value> {
        let mut value = Value::default();
        (fgetxattr(file, ATTRIBUTE, &mut value[..]).ok()? == value.len()).then_some(value)
    }
}

/// The BSDs have other calls for attributes, which rustix lacks.
#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
mod attribute {
    use super::{ATTRIBUTE, File, Value};

    pub(super) fn set(_: &File, _: &Value) {
        let _ = ATTRIBUTE;
    }

    pub(super) fn get(_: &File) -> Option<Value> {
        None
    }
}
