//! Extended attributes of a fixed length.
//!
//! The names and values that the store uses are short enough to stay in the inode together, on ext4 and XFS.

pub(super) use self::system::{get, set};

#[cfg(any(target_os = "linux", target_vendor = "apple"))]
mod system {
    use std::os::fd::AsFd;

    use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

    /// Says whether the file system has kept it.
    pub(in crate::files::store) fn set(file: impl AsFd, name: &str, value: &[u8]) -> bool {
        fsetxattr(file, name, value, XattrFlags::empty()).is_ok()
    }

    pub(in crate::files::store) fn get<const N: usize>(
        file: impl AsFd,
        name: &str,
    ) -> Option<[u8; N]> {
        let mut value = [0; N];
        (fgetxattr(file, name, &mut value[..]).ok()? == N).then_some(value)
    }
}

/// The BSDs have other calls for attributes, which rustix lacks.
#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
mod system {
    use std::os::fd::AsFd;

    pub(in crate::files::store) fn set(_: impl AsFd, _: &str, _: &[u8]) -> bool {
        false
    }

    pub(in crate::files::store) fn get<const N: usize>(_: impl AsFd, _: &str) -> Option<[u8; N]> {
        None
    }
}
