//! Copying. Each file is stored as an upload is: atomically, with its checksum, within the limits.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rustix::fs::{self as at, Mode};

use super::{Replace, TreeJob, pause, unless_gone};
use crate::files::CHUNK;
use crate::files::store::{Incoming, Name, Store, checksum};
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::lease::LeaseWait;

pub(in crate::files) struct Copying {
    pub(in crate::files) store: Arc<Store>,
    pub(in crate::files) overwrite: bool,
    /// Whether a folder's contents are copied too.
    pub(in crate::files) deep: bool,
    /// Refuses a file that is too long to store.
    pub(in crate::files) check_size: Box<dyn Fn(u64) -> io::Result<()> + Send + Sync>,
}

impl Copying {
    /// The folder that `to` is in must exist.
    pub(in crate::files) fn job(self, from: Name, to: Name) -> TreeJob {
        TreeJob::new(async move {
            let Self { store, overwrite, .. } = &self;
            let replace = if *overwrite { Replace::Anything } else { Replace::Nothing };
            if store.stat(&from)?.directory {
                if self.deep {
                    store.check_room_for_names(&from, &to).await?;
                    // Or the first copies would evict the files that have yet to be copied.
                    store.used_all_in(&from);
                }
                let replaced = store.clear_way(&from, true, &to, replace).await?;
                return self.folder(&from, &to).await.map(|()| replaced);
            }
            // Opened first, since it may be a link into what it replaces.
            let file = self.open(&from).await?;
            let replaced = store.clear_way(&from, false, &to, replace).await?;
            self.file(file, to).await.map(|()| replaced)
        })
    }

    /// Links are copied as links. What no listing shows, such as a FIFO, is left out.
    async fn folder(&self, from: &Name, to: &Name) -> io::Result<()> {
        let source = at::fstat(confined::open(self.store.root(), from, DIRECTORY)?)?;
        let mode = Mode::from_raw_mode(source.st_mode & 0o777) | Mode::RWXU;
        self.store.add_directory(to, mode)?;
        let entries = if self.deep { self.store.entries(from)? } else { Vec::new() };
        for entry in entries.iter().filter(|entry| !confined::is_temporary(entry.file_name())) {
            let inside = |folder: &Name| match folder.join(entry.file_name()).to_str() {
                Some(path) => Name::parse(path.trim_start_matches("./")),
                None => Err(io::Error::new(ErrorKind::InvalidInput, "a name in it is not UTF-8")),
            };
            let (from, to) = (inside(from)?, inside(to)?);
            if entry.is_dir() {
                unless_gone(Box::pin(self.folder(&from, &to)).await)?;
            } else if entry.is_symlink() {
                unless_gone(self.link(&from, &to))?;
            } else if entry.is_file() {
                unless_gone(async { self.file(self.open(&from).await?, to).await }.await)?;
            }
            pause().await;
        }
        Ok(())
    }

    fn link(&self, from: &Name, to: &Name) -> io::Result<()> {
        let (parent, last) = confined::open_parent(self.store.root(), from)?;
        let target = at::readlinkat(parent, last, Vec::new())?;
        let (parent, ()) =
            self.store.add_entry(to, |parent| Ok(at::symlinkat(&target, parent, to.last())?))?;
        self.store.sync_new_entry(&parent)
    }

    async fn open(&self, name: &Name) -> io::Result<File> {
        let mut lease = LeaseWait::default();
        let (file, found) = loop {
            match self.store.open_file(name) {
                Ok(opened) => break opened,
                Err(error) => std::thread::sleep(lease.pause_after(error)?),
            }
            pause().await;
        };
        self.store.used(name);
        (self.check_size)(found.size).map(|()| file)
    }

    async fn file(&self, source: File, to: Name) -> io::Result<()> {
        // With the source's checksum, a damaged file fails here, and is not given a new one.
        let mut copy =
            Incoming::new(self.store.clone(), to, checksum::read(&source), !self.overwrite)
                .mode(source.metadata()?.permissions().mode() & 0o777);
        let mut chunk = Vec::with_capacity(CHUNK);
        while (&source).take(CHUNK as u64).read_to_end(&mut chunk)? == CHUNK {
            copy.write(&chunk)?;
            chunk.clear();
            pause().await;
        }
        copy.finish(&chunk).map(drop)
    }
}
