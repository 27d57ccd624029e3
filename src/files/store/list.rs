//! Pages of a folder. The first is of one instant. Later ones go by the names that it read.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::fs::{self as at, AtFlags, FileType};
use rustix::io::Errno;

use super::cursor::{Cursor, Names};
use super::description::{is_file_or_folder, kind};
use super::place::LastLink;
use super::{Description, Name, Store};
use crate::fs::confined::{self, DIRECTORY};

pub(in crate::files) struct Page {
    /// In byte order.
    pub(in crate::files) entries: Vec<Entry>,
    /// `None` if this is the last page.
    pub(in crate::files) rest: Option<Box<Cursor>>,
}

pub(in crate::files) struct Entry {
    pub(in crate::files) name: String,
    pub(in crate::files) description: Description,
}

impl Page {
    /// This bounds the `stat` calls in one job.
    pub(in crate::files) const MOST_ENTRIES: usize = 1000;
    /// For all of its names together.
    pub(in crate::files) const MOST_BYTES: usize = 150_000;
}

impl Store {
    /// It leaves out what no request could name: temporary and special files, secrets, links that lead
    /// out, and names that are not UTF-8.
    pub(in crate::files) async fn list(
        &self,
        name: Name,
        after: &str,
        cursor: Option<Box<Cursor>>,
    ) -> io::Result<Page> {
        let (_guard, place) = self.look_into(&name).await?;
        let folder = confined::open(self.root(), &place.name, DIRECTORY)?;
        let mut names = cursor.and_then(|it| it.resume(&name, after)).unwrap_or_default();
        let (mut entries, mut room) = (Vec::new(), Page::MOST_BYTES);
        let mut last = after.to_owned();
        while entries.len() < Page::MOST_ENTRIES && !names.is_finished() {
            let Some(next) = names.peek() else {
                names = names_after(folder.as_fd(), &last)?;
                continue;
            };
            let Some(left) = room.checked_sub(next.len()) else { break };
            next.clone_into(&mut last);
            if let Some(description) = self.describe(folder.as_fd(), &place.name, next)? {
                room = left;
                entries.push(Entry { name: next.into(), description });
            }
            names.advance();
        }
        let after = entries.last().filter(|_| !names.is_finished()).map(|it| it.name.clone());
        let rest = after.map(|after| self.cursors.keep(name, after, names, Instant::now()));
        Ok(Page { entries, rest })
    }

    /// `None` if the entry is left out.
    fn describe(
        &self,
        folder: BorrowedFd<'_>,
        path: &Name,
        entry: &str,
    ) -> io::Result<Option<Description>> {
        let stat = match at::statat(folder, entry, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(None),
            stat => stat?,
        };
        let path = path.join(entry);
        let listed = if kind(&stat) == FileType::Symlink {
            self.resolve(&Name::found(path), LastLink::Follow, &mut Vec::new())
                .ok()
                .and_then(|place| place.stat)
        } else {
            (is_file_or_folder(&stat) && !self.secrets.contains(&path, Some(&stat))).then_some(stat)
        };
        Ok(listed.as_ref().map(Description::of))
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
    use super::super::Options;
    use super::*;

    #[test]
    fn a_listing_is_whole_however_little_of_it_is_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let names = Vec::from_iter((0..3500).map(|number| format!("é{number:04}")));
        names.iter().for_each(|name| std::fs::write(folder.path().join(name), "").unwrap());
        let options = Options {
            sync_writes: false,
            max_file_size: 0,
            max_store_size: None,
            max_age: None,
            hidden: Vec::new(),
        };
        for budget in [0, 3000, 12_000, 1 << 20] {
            let store = Store::open(folder.path(), &options, budget).unwrap();
            let (mut listed, mut cursor, mut more) = (Vec::<String>::new(), None, true);
            while more {
                let after = listed.last().map_or("", String::as_str);
                let page = store.list(Name::parse("").unwrap(), after, cursor);
                let page = futures_lite::future::block_on(page).unwrap();
                (more, cursor) = (page.rest.is_some(), page.rest);
                listed.extend(page.entries.into_iter().map(|entry| entry.name));
            }
            assert_eq!(listed, names);
        }
    }
}
