//! Pages of a directory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::fs::{self as at, AtFlags, FileType};

use super::cursor::{Cursor, Names};
use super::{Name, Store, describe};
use crate::files::wire::{Entry, LONGEST_RESPONSE, Response};
use crate::fs::confined::{self, DIRECTORY};

/// Entries per page, which bounds the `stat` calls in one job.
const MOST_ENTRIES: usize = 1000;
/// The most that an entry takes in JSON besides its name. Each byte of the name can take six, escaped.
const ENTRY_OVERHEAD: usize = 128;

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
        let mut names = cursor.and_then(|it| it.resume(&name, after)).unwrap_or_default();
        let (mut entries, mut room) = (Vec::new(), LONGEST_RESPONSE - ENTRY_OVERHEAD);
        let mut last = after.to_owned();
        while entries.len() < MOST_ENTRIES && !names.is_finished() {
            let Some(next) = names.peek() else {
                names = names_after(directory.as_fd(), &last)?;
                continue;
            };
            let Some(left) = room.checked_sub(6 * next.len() + ENTRY_OVERHEAD) else { break };
            next.clone_into(&mut last);
            if let Some(entry) = self.entry(directory.as_fd(), &name, next.into())? {
                room = left;
                entries.push(entry);
            }
            names.advance();
        }
        let more = !names.is_finished();
        let after = entries.last().filter(|_| more).map(|entry| entry.name.clone());
        let cursor = after.map(|after| self.cursors.keep(name, after, names, Instant::now()));
        Ok((Response { entries, more, ..Response::ok() }, cursor))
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

fn names_after(directory: BorrowedFd<'_>, after: &str) -> io::Result<Names> {
    let is_listed = |name: &&str| {
        *name > after && !matches!(*name, "." | "..") && !confined::is_temporary(name.as_ref())
    };
    let mut names = Vec::new();
    for entry in at::Dir::read_from(directory)? {
        names.extend(entry?.file_name().to_str().ok().filter(is_listed).map(Box::from));
    }
    Ok(Names::new(names))
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::super::cursor::Cursors;
    use super::*;

    #[test]
    fn a_listing_is_whole_however_little_of_it_is_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let names = Vec::from_iter((0..3500).map(|number| format!("é{number:04}")));
        names.iter().for_each(|name| std::fs::write(folder.path().join(name), "").unwrap());
        for budget in [0, 3000, 12_000, 1 << 20] {
            let store = Store::open(folder.path(), false, None, None).unwrap();
            let store = Store { cursors: Cursors::new(budget), ..store };
            let (mut listed, mut cursor, mut more) = (Vec::<String>::new(), None, true);
            while more {
                let after = listed.last().map_or("", String::as_str);
                let (page, next) = store.list(Name::parse("").unwrap(), after, cursor).unwrap();
                (cursor, more) = (next, page.more);
                listed.extend(page.entries.into_iter().map(|entry| entry.name));
            }
            assert_eq!(listed, names);
        }
    }
}
