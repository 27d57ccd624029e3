//! An upload's way to the disk: a temporary file, a sync, a rename, and a sync of the folder.
//!
//! The name is looked up again for the rename, so it does not matter what has become of its folder in
//! the meantime. An upload that can resume is written as a [part](super::parts), and becomes a temporary
//! file once it is whole.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::fs as at;
use rustix::io::Errno;

use super::dates::{self, Seconds};
use super::draft::{self, Draft, Sealed};
use super::locks::Access;
use super::order::Reservation;
use super::place::{LastLink, Place};
use super::retry::Retry;
use super::{Condition, Name, Store};
use crate::files::disk::BlockingDrop;
use crate::files::mode;
use crate::fs::Temporary;

/// What a client says of an upload before its body.
pub(in crate::files) struct Upload {
    pub(in crate::files) name: Name,
    pub(in crate::files) condition: Condition,
    /// The body's length, or 0 if that is not known.
    pub(in crate::files) announced: u64,
    /// Of the whole file.
    pub(in crate::files) crc32: Option<u32>,
    /// The permissions of the source. The umask and the file that it replaces may narrow them.
    pub(in crate::files) mode: Option<u32>,
    pub(in crate::files) modified: Option<Seconds>,
    /// Goes on from the name's part, and leaves one if it is cut.
    pub(in crate::files) resume: Option<Resume>,
}

/// What an upload keeps of its name's part: the first `len` bytes, which may be none.
#[derive(Clone, Copy)]
pub(in crate::files) struct Resume {
    pub(in crate::files) len: u64,
    pub(in crate::files) crc32: u32,
    pub(in crate::files) version: u64,
}

/// What an upload, a move or a copy did.
#[cfg_attr(not(feature = "http"), allow(dead_code, reason = "only HTTP reports all of it"))]
#[derive(Default)]
pub(in crate::files) struct Stored {
    pub(in crate::files) size: u64,
    pub(in crate::files) replaced: bool,
    pub(in crate::files) has_stated_time: bool,
}

/// An upload under way. Dropping it unfinished removes its file, unless that is a part.
pub(in crate::files) struct Incoming {
    store: Arc<Store>,
    upload: Upload,
    draft: Draft,
    temporary: Option<Temporary>,
    sealed: Option<Sealed>,
}

impl Incoming {
    /// It does not block.
    pub(in crate::files) fn new(store: Arc<Store>, upload: Upload) -> Self {
        let draft = match upload.resume {
            Some(Resume { len: len @ 1.., crc32, .. }) => Draft::resumed(len, crc32),
            _ => Draft::default(),
        };
        Self { store, upload, draft, temporary: None, sealed: None }
    }

    /// The first call also refuses early what would be refused at the end.
    pub(in crate::files) async fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        let store = self.store.clone();
        let mut retry = self.retry(&store);
        while let Err(error) = self.try_write(&store, chunk).await {
            // A part that has filled the disk must not keep it full.
            retry.after(error).await.inspect_err(|_| self.discard())?;
        }
        Ok(())
    }

    /// A small body needs only this call.
    pub(in crate::files) async fn finish(mut self, mut last: &[u8]) -> io::Result<Stored> {
        let store = self.store.clone();
        // Whatever may take long is done before the name is reserved. One write to the kernel's cache does
        // not, and it saves a small upload from looking its name up twice.
        if self.temporary.is_some() || self.upload.resume.is_some() || store.syncs() {
            Box::pin(self.prepare(&store, std::mem::take(&mut last))).await?;
        }
        let mut retry = self.retry(&store);
        let (folder, stored) = loop {
            match self.commit(&store, &mut last).await {
                Ok(committed) => break committed,
                Err(error) => retry.after(error).await?,
            }
        };
        store.sync_new_entry(&folder)?;
        Ok(stored)
    }

    async fn prepare(&mut self, store: &Store, last: &[u8]) -> io::Result<()> {
        self.write(last).await?;
        self.leave_the_parts(store).await?;
        self.seal().map(drop)
    }

    fn retry<'a>(&self, store: &'a Store) -> Retry<'a> {
        Retry::new(store, self.upload.announced.saturating_sub(self.draft.size))
    }

    async fn try_write(&mut self, store: &Store, chunk: &[u8]) -> io::Result<()> {
        if self.temporary.is_none() {
            let (guard, place) = store.look(&self.upload.name, LastLink::Keep).await?;
            if let Err(refusal) = self.check(&place) {
                drop(guard);
                return Err(store.refuse(&place, refusal));
            }
            self.begin(&place)?;
        }
        self.append(chunk)
    }

    /// `unwritten` is emptied once it has been written.
    async fn commit(
        &mut self,
        store: &Store,
        unwritten: &mut &[u8],
    ) -> io::Result<(Arc<OwnedFd>, Stored)> {
        let (reservation, [place]) = store.reserve([(&self.upload.name, Access::Write)]).await;
        let place = place?;
        if let Err(refusal) = self.check(&place) {
            drop(reservation);
            return Err(store.refuse(&place, refusal));
        }
        match (&self.temporary, &place.stat) {
            (None, _) => self.begin(&place)?,
            (Some(temporary), Some(old)) => {
                draft::inherit(temporary.file(), self.upload.mode, old)?
            }
            (Some(_), None) => {}
        }
        self.append(unwritten)?;
        *unwritten = &[];
        let sealed = self.seal()?;
        let temporary = self.temporary.as_ref().expect("it has begun");
        let may_replace = place.is_taken() || !self.upload.condition.forbids_replacing();
        let committed = store.put_file(reservation, &place, temporary, sealed, may_replace).await;
        committed.map_err(|error| store.refuse(&place, error))
    }

    fn check(&self, place: &Place) -> io::Result<()> {
        if place.is_folder() {
            return Err(Errno::ISDIR.into());
        }
        let checked = self.store.check(&self.upload.condition, place);
        if checked.is_err() && place.stat.is_some() {
            // The client may rely on the file that it has found.
            self.store.used(&place.name);
        }
        checked
    }

    /// Opens the file to write. It is in the nearest folder that exists, so that it is on the right file
    /// system and gets that folder's group, and so that an upload which fails has made no folder.
    fn begin(&mut self, place: &Place) -> io::Result<()> {
        self.temporary = self.open_part()?;
        if self.temporary.is_none() {
            let mode = draft::first_mode(self.upload.mode, place.stat.as_ref());
            let temporary = self.temporary.insert(Temporary::create(place.folder.clone(), mode)?);
            if let Some(old) = &place.stat {
                draft::inherit(temporary.file(), self.upload.mode, old)?;
            }
        }
        Ok(())
    }

    fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.draft.append(self.temporary.as_ref().expect("it has begun").file(), chunk)
    }

    fn seal(&mut self) -> io::Result<Sealed> {
        if let Some(sealed) = self.sealed {
            return Ok(sealed);
        }
        let crc32 = self.draft.crc32();
        if let Some(expected) = self.upload.crc32.filter(|&expected| expected != crc32) {
            let why =
                format!("the body's CRC-32 is {crc32:08x}, and the header says {expected:08x}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        let file = self.temporary.as_ref().expect("it has begun").file();
        Ok(*self.sealed.insert(self.draft.seal(&self.store, file, self.upload.modified)?))
    }

    fn discard(&mut self) {
        if let Some(temporary) = &mut self.temporary {
            temporary.discard();
        }
    }

    fn open_part(&self) -> io::Result<Option<Temporary>> {
        let (store, Upload { name, resume, mode, .. }) = (&self.store, &self.upload);
        let Some(resume) = resume else { return Ok(None) };
        let wanted = mode.map_or(mode::DEFAULT, mode::of_copy);
        if resume.len == 0 {
            // If another upload has the part, this one does without.
            return Ok(store.create_part(name, mode::to_system(wanted)).ok());
        }
        match store.open_part(name) {
            Ok((part, found)) if found.version == resume.version && found.size >= resume.len => {
                let mode = mode::of_resumed(found.mode, wanted);
                draft::change_mode(part.file(), &at::fstat(part.file())?, mode)?;
                part.truncate(resume.len).map(|()| Some(part))
            }
            _ => Err(io::Error::new(io::ErrorKind::NotFound, "the part has gone, or has changed")),
        }
    }

    /// Makes a part that is whole an ordinary temporary file.
    async fn leave_the_parts(&mut self, store: &Store) -> io::Result<()> {
        let Some(part) = self.temporary.as_mut().filter(|it| it.is_part()) else { return Ok(()) };
        part.discard();
        // The long sync comes first, while a crash would still leave a part.
        store.sync_file(part.file())?;
        let mut retry = Retry::new(store, 0);
        loop {
            let (guard, place) = store.look(&self.upload.name, LastLink::Keep).await?;
            if let Some(old) = &place.stat {
                draft::inherit(part.file(), self.upload.mode, old)?;
            }
            let Err(error) = part.move_to(place.folder) else { break };
            drop(guard);
            retry.after(error).await?;
        }
        store.count_part(&self.upload.name);
        Ok(())
    }
}

impl Store {
    /// Gives a sealed file the reserved name, and evicts as much as it takes. Returns its folder, to be synced.
    pub(super) async fn put_file(
        &self,
        reservation: Reservation<'_>,
        place: &Place,
        file: &Temporary,
        sealed: Sealed,
        may_replace: bool,
    ) -> io::Result<(Arc<OwnedFd>, Stored)> {
        let published = reservation.publish().await;
        let folder = self.make_folders_for(place)?;
        self.dates.stamp_if_needed(file.file(), &place.name, sealed.written);
        file.rename_into(folder.as_fd(), place.name.last(), may_replace)?;
        let added = self.count_new([(&*place.name, sealed.size)]);
        drop((published, reservation));
        self.make_up_for(added).await;
        let Sealed { size, has_stated_time, .. } = sealed;
        Ok((folder, Stored { size, replaced: place.is_taken(), has_stated_time }))
    }

    /// A client takes "it exists" to mean that the file is on the disk. The request that put it there may
    /// not have synced its folder yet, so that is done first.
    fn refuse(&self, place: &Place, refusal: io::Error) -> io::Error {
        if refusal.kind() == io::ErrorKind::AlreadyExists
            && let Err(failure) = self.sync_new_entry(&place.folder)
        {
            return failure;
        }
        refusal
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
            let _ = dates::set_modified(part.file(), None);
        }
        if self.temporary.take().is_some() && self.upload.resume.is_some() {
            self.store.count_part(&self.upload.name);
            self.store.expire_parts();
        }
    }
}
