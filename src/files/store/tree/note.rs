//! Notes, each of which keeps a temporary name from being swept away while a request uses it.
//!
//! No system call moves one folder over another and removes the old. So the old one is first put aside,
//! under a temporary name, and a note says where it belongs. If the server dies before the new one has
//! taken its place, the next start puts it back.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as at, AtFlags, Mode};
use rustix::io::Errno;

use crate::error::context;
use crate::files::store::{Name, Store};
use crate::fs::{Temporary, confined, listing};
use crate::sys;

/// A note is a file here, with the name that it keeps. It holds the real name of what is put aside, if anything is.
pub(in crate::files::store) const NOTES: &str = "./.overspill-tmp-notes";

/// Dropping it removes it.
pub(super) struct Note<'a> {
    store: &'a Store,
    /// `None` once it has been removed or left.
    file: Option<Temporary>,
    name: OsString,
}

impl Note<'_> {
    /// The temporary name that it keeps.
    pub(super) fn name(&self) -> &OsStr {
        &self.name
    }

    /// Removes it from the disk, so that no later start acts on it.
    pub(super) fn remove(mut self) -> io::Result<()> {
        let Some(folder) = self.file.take().map(|file| file.directory()) else { return Ok(()) };
        self.store.sync_folder(folder)
    }

    /// Leaves it for the next start.
    pub(super) fn leave(mut self) {
        if let Some(mut file) = self.file.take() {
            file.keep();
        }
    }
}

impl Drop for Note<'_> {
    fn drop(&mut self) {
        self.file = None;
        self.store.remove_own_folder_if_empty(NOTES);
    }
}

impl Store {
    /// A note for putting `aside` aside, or else for a folder that is being filled.
    pub(super) async fn write_note(&self, aside: Option<&Name>) -> io::Result<Note<'_>> {
        let written = self.with_room(|| self.try_write_note(aside)).await;
        written.map_err(|error| context("cannot write in the data directory", error))
    }

    fn try_write_note(&self, aside: Option<&Name>) -> io::Result<Note<'_>> {
        let create = |folder| Temporary::create(folder, Mode::RUSR | Mode::WUSR);
        let file = self.fill_own_folder(NOTES, create)?;
        if let Some(aside) = aside {
            file.file().write_all(aside.as_os_str().as_encoded_bytes())?;
            self.sync_file(file.file())?;
            self.sync_folder(file.directory())?;
            self.sync_folder(self.root())?;
        }
        Ok(Note { store: self, name: file.name().into(), file: Some(file) })
    }

    pub(in crate::files::store) fn is_noted(&self, name: &OsStr) -> bool {
        !matches!(self.entry(&Path::new(NOTES).join(name)), Ok(None))
    }

    /// Acts on the notes that a crash has left. Those of a server that is running are locked.
    pub(in crate::files::store) fn undo_unfinished_moves(&self) {
        let notes = self.own_folder(NOTES).and_then(listing::list).unwrap_or_default();
        for note in &notes {
            match self.act_on(note.file_name()) {
                Err(error) if error.kind() != io::ErrorKind::ResourceBusy => {
                    self.warn("act on", &Path::new(NOTES).join(note.file_name()), &error);
                }
                _ => {}
            }
        }
        self.remove_own_folder_if_empty(NOTES);
    }

    fn act_on(&self, name: &OsStr) -> io::Result<()> {
        let folder = self.own_folder(NOTES)?;
        let mut note = Temporary::open_part(folder, name.to_string_lossy().into(), None)?;
        let mut path = Vec::new();
        note.file().read_to_end(&mut path)?;
        let path = PathBuf::from(OsString::from_vec(path));
        if let Ok((parent, last)) = confined::open_parent(self.root(), &path) {
            match sys::rename_between_unless_taken(parent.as_fd(), name, parent.as_fd(), last) {
                Ok(()) => self.sync_folder(parent)?,
                // The move was made. If it replaced a folder, this fails, and the sweep clears that.
                Err(Errno::EXIST) => _ = at::unlinkat(parent, name, AtFlags::empty()),
                // Nothing had been put aside yet.
                Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        note.discard();
        let folder = note.directory();
        drop(note);
        self.sync_folder(folder)
    }
}
