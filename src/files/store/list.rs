//! Pages of a directory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{self as at, AtFlags, FileType};

use super::{Name, Store, describe};
use crate::files::wire::{Entry, LONGEST_RESPONSE, Response};
use crate::fs::confined::{self, DIRECTORY};

/// Entries per page, which bounds the `stat` calls in one job.
const MOST_ENTRIES: usize = 1000;
/// The most that an entry takes in JSON besides its name. Each byte of the name can take six, escaped.
const ENTRY_OVERHEAD: usize = 128;
/// The memory for all cursors. A listing that finds none left reads its directory for each page.
const MOST_CURSOR_MEMORY: usize = 128 << 20;

/// The rest of a listing, so that its pages together read and sort the directory once.
pub(in crate::files) struct Cursor {
    directory: Name,
    after: String,
    /// In reverse order.
    names: Vec<Box<str>>,
    size: usize,
    cursor_memory: Arc<AtomicUsize>,
}

impl Store {
    /// It leaves out what no request could name: temporary and special files, links that lead out,
    /// and names that are not UTF-8.
    pub(in crate::files) fn list(
        &self,
        name: Name,
        after: &str,
        cursor: Option<Box<Cursor>>,
    ) -> io::Result<(Response, Option<Box<Cursor>>)> {
        let directory = confined::open(self.root(), &name, DIRECTORY)?;
        let mut cursor = match cursor.filter(|it| it.directory == name && it.after == after) {
            Some(cursor) => cursor,
            None => self.scan(directory.as_fd(), name, after)?,
        };
        let (mut entries, mut room) = (Vec::new(), LONGEST_RESPONSE - ENTRY_OVERHEAD);
        while entries.len() < MOST_ENTRIES
            && let Some(name) = cursor.names.pop_if(|name| 6 * name.len() + ENTRY_OVERHEAD <= room)
        {
            if let Some(entry) = self.entry(directory.as_fd(), &cursor.directory, name.into())? {
                room -= 6 * entry.name.len() + ENTRY_OVERHEAD;
                cursor.after.clone_from(&entry.name);
                entries.push(entry);
            }
        }
        let more = !cursor.names.is_empty();
        let keep = more && self.cursor_memory.load(Relaxed) <= MOST_CURSOR_MEMORY;
        Ok((Response { entries, more, ..Response::ok() }, keep.then_some(cursor)))
    }

    fn scan(&self, directory: BorrowedFd<'_>, name: Name, after: &str) -> io::Result<Box<Cursor>> {
        let mut names = Vec::<Box<str>>::new();
        for entry in at::Dir::read_from(directory)? {
            match entry?.file_name().to_str() {
                Ok(name)
                    if name > after
                        && !matches!(name, "." | "..")
                        && !confined::is_temporary(name.as_ref()) =>
                {
                    names.push(name.into())
                }
                _ => {}
            }
        }
        names.sort_unstable_by(|one, other| other.cmp(one));
        let size = names.iter().map(|name| name.len() + 2 * size_of_val(name)).sum();
        let cursor_memory = self.cursor_memory.clone();
        cursor_memory.fetch_add(size, Relaxed);
        Ok(Box::new(Cursor { directory: name, after: String::new(), names, size, cursor_memory }))
    }

    fn entry(
        &self,
        directory: BorrowedFd<'_>,
        path: &Name,
        name: String,
    ) -> io::Result<Option<Entry>> {
        let stat = match at::statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            stat => stat?,
        };
        let is_link = FileType::from_raw_mode(stat.st_mode) == FileType::Symlink;
        let found = if is_link { self.stat(&path.join(&name)) } else { describe(stat) };
        let entry = |Response { size, directory, modified_unix_ms, mode, .. }| Entry {
            name,
            size,
            directory,
            modified_unix_ms,
            mode,
        };
        Ok(found.ok().map(entry))
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.cursor_memory.fetch_sub(self.size, Relaxed);
    }
}
