//! A scan of the whole store. It removes what crashes have left, and shows each file to the bound.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self as at, FileType, OFlags};

use super::parts::PARTS;
use super::tree::NOTES;
use super::{Name, Store, is_lasting};
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::{Temporary, listing};
use crate::task::yield_now;

impl Store {
    /// It follows no link.
    pub(super) async fn sweep(&self) {
        self.begin_count();
        self.extent.begin_scan(|| self.order.is_idle());
        let (mut folders, mut is_complete) = (vec![PathBuf::from(".")], true);
        while let Some(folder) = folders.pop() {
            match self.sweep_folder(&folder, &mut folders).await {
                Err(error) if !is_lasting(&error) => {
                    self.warn("scan", &folder, &error);
                    is_complete = false;
                }
                _ => {}
            }
        }
        // Otherwise the files that it missed may well be there, so none is forgotten.
        if is_complete {
            self.end_count();
            self.extent.end_scan();
        }
        self.evict_excess().await;
    }

    async fn sweep_folder(&self, path: &Path, folders: &mut Vec<PathBuf>) -> io::Result<()> {
        let folder = Arc::new(confined::open(self.root(), path, DIRECTORY | OFlags::NOFOLLOW)?);
        for entry in at::Dir::read_from(&folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let path = path.join(name);
            if name == "." || name == ".." || path == Path::new(NOTES) {
                continue;
            }
            let kind = listing::kind(folder.as_fd(), &entry);
            if confined::is_temporary(name) && path != Path::new(PARTS) {
                self.sweep_away(&folder, &path, kind);
                continue;
            }
            self.extent.note(&path);
            match kind {
                FileType::Directory => folders.push(path),
                FileType::RegularFile => match self.review(Name::found(path)).await {
                    Err(error) if !is_lasting(&error) => return Err(error),
                    _ => {}
                },
                _ => {}
            }
            yield_now().await;
        }
        Ok(())
    }

    /// Removes something with a temporary name, unless this server or another is using it.
    fn sweep_away(&self, folder: &Arc<OwnedFd>, path: &Path, kind: FileType) {
        let name = path.file_name().unwrap_or_default();
        match kind {
            _ if self.is_noted(name) => {}
            FileType::Directory => self.trash.add(folder.clone(), path.to_owned()),
            FileType::RegularFile => _ = Temporary::remove_if_abandoned(folder.as_fd(), name),
            _ => {}
        }
    }
}
