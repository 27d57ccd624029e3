//! Removing the temporary files that a crash left.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Store;
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::{Temporary, listing};

impl Store {
    /// Sweeps one directory, and gives its subdirectories. It follows no link.
    pub(in crate::files) fn sweep(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let directory = confined::open(self.root(), path, DIRECTORY | OFlags::NOFOLLOW)?;
        let mut beneath = Vec::new();
        for entry in listing::list(directory.as_fd())? {
            if entry.is_dir() {
                beneath.push(path.join(entry.file_name()));
            } else if entry.is_file() && confined::is_temporary(entry.file_name()) {
                let _ = Temporary::remove_if_abandoned(directory.as_fd(), entry.file_name());
            }
        }
        Ok(beneath)
    }
}
