use rustix::fs::{FileType, Stat};

/// What a client may learn of a file or a folder.
#[derive(Clone, Copy, Debug)]
pub(in crate::files) struct Description {
    /// 0 for a folder.
    pub(in crate::files) size: u64,
    /// Differs once the file is replaced.
    pub(in crate::files) version: u64,
    pub(in crate::files) modified_unix_ms: i64,
    pub(in crate::files) is_folder: bool,
    /// The permission bits.
    pub(in crate::files) mode: u32,
}

impl Description {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub(super) fn of(stat: &Stat) -> Self {
        let is_folder = kind(stat) == FileType::Directory;
        let size = if is_folder { 0 } else { stat.st_size as u64 };
        let (seconds, nanos) = (stat.st_mtime as i64, stat.st_mtime_nsec as i64);
        // The version is a hash of these. Each upload gets a unique time, and the inode and the length
        // reveal most changes that other programs make.
        let time = seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos) as u64;
        let mix =
            |sum: u64, part: u64| (sum.rotate_left(32) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self {
            size,
            version: [time, stat.st_ino as u64, size].into_iter().fold(0, mix),
            modified_unix_ms: seconds.saturating_mul(1000).saturating_add(nanos / 1_000_000),
            is_folder,
            mode: stat.st_mode as u32 & 0o777,
        }
    }
}

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Whether the store serves such a thing: not a FIFO, a socket or a device.
pub(super) fn is_file_or_folder(stat: &Stat) -> bool {
    matches!(kind(stat), FileType::RegularFile | FileType::Directory)
}
