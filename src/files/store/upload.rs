//! An upload's way to the disk: a temporary file in its final directory, a sync, a rename, and a
//! sync of the directory. One that can resume is written as a [part](super::parts), and becomes that
//! temporary file once it is whole.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::fs::{self as at, AtFlags, FileType, Gid, Stat};
use rustix::io::Errno;

use super::{Name, Store, checksum, despite_removal};
use crate::files::disk::BlockingDrop;
use crate::files::wire::mode;
use crate::fs::{Temporary, confined};
use crate::sys;

/// Dropping it unfinished removes the directories made for it, and its file unless that is a part.
pub(in crate::files) struct Incoming {
    target: Target,
    mode: u32,
    expected_crc32: Option<u32>,
    crc32: crc32fast::Hasher,
    size: u64,
    resume: Option<Resume>,
    temporary: Option<Temporary>,
}

/// Where an upload goes.
struct Target {
    store: Arc<Store>,
    name: Name,
    if_absent: bool,
    /// How many of the name's ancestors, from the nearest, this upload may have created.
    made: usize,
}

/// What an upload keeps of its name's part: the first `len` bytes, which may be none.
#[derive(Clone, Copy)]
pub(in crate::files) struct Resume {
    pub(in crate::files) len: u64,
    pub(in crate::files) crc32: u32,
    pub(in crate::files) version: u64,
}

/// What an upload did.
pub(in crate::files) struct Stored {
    pub(in crate::files) size: u64,
    #[cfg_attr(not(feature = "http"), allow(dead_code, reason = "only HTTP reports it"))]
    pub(in crate::files) replaced: bool,
}

impl Incoming {
    /// It does not block.
    pub(in crate::files) fn new(
        store: Arc<Store>,
        name: Name,
        crc32: Option<u32>,
        if_absent: bool,
    ) -> Self {
        Self {
            target: Target { store, name, if_absent, made: 0 },
            mode: mode::DEFAULT,
            expected_crc32: crc32,
            crc32: crc32fast::Hasher::new(),
            size: 0,
            resume: None,
            temporary: None,
        }
    }

    /// The permissions of the source. The umask and the file that it replaces may narrow them.
    pub(in crate::files) fn mode(mut self, source: u32) -> Self {
        self.mode = mode::of_copy(source);
        self
    }

    /// Goes on from the name's part, and leaves one if it is dropped unfinished.
    pub(in crate::files) fn resume(mut self, resume: Resume) -> Self {
        if resume.len > 0 {
            (self.size, self.crc32) =
                (resume.len, crc32fast::Hasher::new_with_initial(resume.crc32));
        }
        self.resume = Some(resume);
        self
    }

    pub(in crate::files) fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.temporary.is_none() {
            self.begin()?;
        }
        self.crc32.update(chunk);
        self.append(chunk)
    }

    /// A small body needs only this call.
    pub(in crate::files) fn finish(mut self, last: &[u8]) -> io::Result<Stored> {
        self.crc32.update(last);
        let crc32 = self.crc32.clone().finalize();
        if let Some(expected) = self.expected_crc32.filter(|&expected| expected != crc32) {
            self.temporary.iter_mut().for_each(Temporary::discard);
            let why =
                format!("the body's CRC-32 is {crc32:08x}, and the header says {expected:08x}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        let just_seen = if self.temporary.is_none() { Some(self.begin()?) } else { None };
        self.append(last)?;

        let Self { target, temporary, size, .. } = &mut self;
        let temporary = temporary.as_mut().expect("it has begun");
        let replaced = match just_seen {
            Some(replaced) if !temporary.is_part() => replaced,
            _ => target.prepare_again(temporary)?,
        };
        let modified = unique_time();
        temporary.file().set_modified(modified)?;
        checksum::write(temporary.file(), crc32, *size, modified);
        target.commit(temporary)?;
        Ok(Stored { size: *size, replaced })
    }

    fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        let temporary = self.temporary.as_mut().expect("it has begun");
        self.size += chunk.len() as u64;
        // A part that has filled the disk must not keep it full.
        temporary.file().write_all(chunk).inspect_err(|_| temporary.discard())
    }

    /// Opens the file to write. Says whether the name is taken.
    fn begin(&mut self) -> io::Result<bool> {
        let (part, mode) = (self.open_part()?, self.mode);
        if part.is_some() {
            self.temporary = part;
            return self.target.check_without_making();
        }
        let (temporary, old) = self.target.in_directory(|directory, old| {
            let mode = old.map_or(mode, |old| mode::no_more_readable(mode, permissions(old)));
            Temporary::create(directory, mode::to_system(mode))
        })?;
        let file = self.temporary.insert(temporary).file();
        old.map_or(Ok(false), |old| keep_private(file, &old).map(|()| true))
    }

    fn open_part(&self) -> io::Result<Option<Temporary>> {
        let Target { store, name, .. } = &self.target;
        let Some(resume) = self.resume else { return Ok(None) };
        if resume.len == 0 {
            // If another upload has the part, this one does without.
            return Ok(store.create_part(name, mode::to_system(self.mode)).ok());
        }
        match store.open_part(name) {
            Ok((part, found)) if found.version == resume.version && found.size >= resume.len => {
                let mode = mode::of_resumed(permissions(&at::fstat(part.file())?), self.mode);
                set_permissions(part.file(), mode)?;
                part.truncate(resume.len).map(|()| Some(part))
            }
            _ => Err(io::Error::new(io::ErrorKind::NotFound, "the part has gone, or has changed")),
        }
    }
}

impl Target {
    /// Makes the directory, checks the name, and has `enter` put a file there. Gives what has the name.
    fn in_directory<T>(
        &mut self,
        mut enter: impl FnMut(OwnedFd, Option<&Stat>) -> io::Result<T>,
    ) -> io::Result<(T, Option<Stat>)> {
        let store = self.store.clone();
        let mut attempt = || {
            let directory =
                confined::open_or_make(store.root(), self.name.directory(), &mut self.made)?;
            let old = self.check(directory.as_fd())?;
            Ok((enter(directory, old.as_ref())?, old))
        };
        despite_removal(|| store.despite_pruning(&mut attempt))
    }

    /// The file that has the name now, if any. It is an error if this upload may not replace it.
    fn check(&self, directory: BorrowedFd<'_>) -> io::Result<Option<Stat>> {
        let Self { store, name, if_absent, .. } = self;
        let entry = match at::statat(directory, name.last(), AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        let old = match FileType::from_raw_mode(entry.st_mode) {
            FileType::RegularFile => Some(entry),
            FileType::Directory => return Err(Errno::ISDIR.into()),
            // Only a link that stays inside passes. Its readers were those of its target.
            _ => {
                store.existing_entry(directory, name)?;
                let target = confined::open(store.root(), name, sys::OPEN_TO_INSPECT);
                target.ok().and_then(|target| at::fstat(target).ok())
            }
        };
        if *if_absent {
            store.used(name);
            // A client takes EXISTS to mean that the file is on the disk. The upload that put it there
            // may not have synced the directory yet, so that is done first.
            return store.make_durable(directory).and(Err(Errno::EXIST.into()));
        }
        Ok(old)
    }

    /// Refuses early what would be refused at the end. Says whether the name is taken.
    fn check_without_making(&self) -> io::Result<bool> {
        match confined::open_parent(self.store.root(), &self.name) {
            Ok((directory, _)) => Ok(self.check(directory.as_fd())?.is_some()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Looks at the name again after a long upload, and brings a part to its directory. Says whether
    /// the name is taken.
    fn prepare_again(&mut self, temporary: &mut Temporary) -> io::Result<bool> {
        let old = if temporary.is_part() {
            // The long sync comes first, while a crash would still leave a part.
            self.sync(temporary.file()).inspect_err(|_| temporary.discard())?;
            let moved = self.in_directory(|directory, _| temporary.move_to(directory));
            temporary.discard();
            self.store.part_changed(&self.name);
            moved?.1
        } else {
            self.check(temporary.directory())?
        };
        old.map_or(Ok(false), |old| keep_private(temporary.file(), &old).map(|()| true))
    }

    fn commit(&mut self, temporary: &Temporary) -> io::Result<()> {
        self.sync(temporary.file())?;
        let (store, name) = (&self.store, &self.name);
        let rename = || temporary.rename(name.last(), !self.if_absent);
        let renamed = store.placing(temporary.directory(), name, rename);
        if renamed.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists) {
            return renamed;
        }
        self.made = 0;
        store.make_durable(temporary.directory()).and(renamed)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        if self.store.durability.is_some() { file.sync_all() } else { Ok(()) }
    }
}

impl BlockingDrop for Incoming {
    fn drop_would_block(&self) -> bool {
        self.temporary.is_some()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some(part) = self.temporary.as_ref().filter(|it| it.is_part()) {
            // A version of its own, so that whoever resumes gets the bytes that it compared.
            let _ = part.file().set_modified(unique_time());
        }
        let Target { store, name, made, .. } = &self.target;
        if self.temporary.take().is_some() && self.resume.is_some() {
            store.part_changed(name);
        }
        for path in name.ancestors().skip(1).take(*made) {
            // It stays if another upload has come to use it.
            let parent = confined::open_parent(store.root(), path);
            let _ = parent.and_then(|(parent, last)| store.remove_directory(parent.as_fd(), last));
        }
    }
}

impl Store {
    fn make_durable(&self, parent: BorrowedFd<'_>) -> io::Result<()> {
        let Some(durability) = &self.durability else { return Ok(()) };
        durability.sync_with_ancestors(parent)
    }
}

/// Closes `file` to all who could not read `old`, which it replaces.
fn keep_private(file: &File, old: &Stat) -> io::Result<()> {
    let mut limit = permissions(old);
    if limit & 0o444 == 0o444 {
        return Ok(());
    }
    let new = at::fstat(file)?;
    // The group's bits mean the same only for the same group.
    if new.st_gid != old.st_gid && at::fchown(file, None, Some(Gid::from_raw(old.st_gid))).is_err()
    {
        limit &= 0o700;
    }
    set_permissions(file, mode::no_more_readable(permissions(&new), limit))
}

#[allow(clippy::useless_conversion, reason = "the types differ between systems")]
fn permissions(stat: &Stat) -> u32 {
    u32::from(stat.st_mode) & 0o777
}

/// Changes nothing if they are right already, since some file systems refuse every change.
fn set_permissions(file: &File, mode: u32) -> io::Result<()> {
    if permissions(&at::fstat(file)?) != mode {
        at::fchmod(file, mode::to_system(mode))?;
    }
    Ok(())
}

/// Now, but never the same twice. The kernel's own stamps are coarse and inodes are reused, so two
/// versions of a file could otherwise look alike.
fn unique_time() -> SystemTime {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let repeated = LAST.fetch_max(now, Relaxed) >= now;
    let nanos = if repeated { LAST.fetch_add(1, Relaxed) + 1 } else { now };
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)
}
