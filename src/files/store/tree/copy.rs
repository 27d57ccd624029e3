//! Copying. The copy is made under a temporary name, and takes its own only once it is whole.
//!
//! Both names are reserved meanwhile, so the copy is of the source as it is at that last instant.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self as at, FileType, Mode, OFlags};

use super::note::Note;
use super::transfer::Newcomer;
use super::{Reach, Replace, Transfer};
use crate::files::CHUNK;
use crate::files::store::dates::Seconds;
use crate::files::store::description::kind;
use crate::files::store::draft::{self, Draft, Sealed};
use crate::files::store::locks::Access;
use crate::files::store::order::Reservation;
use crate::files::store::place::Place;
use crate::files::store::{Description, Store, Stored, checksum, name};
use crate::fs::Temporary;
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::lease::LeaseWait;
use crate::task::yield_now;

/// Something to copy.
struct Item {
    /// Its path in the source, which is empty for the source itself.
    inner: PathBuf,
    kind: FileType,
    description: Description,
}

/// A folder that is being filled. Unless it has been given its name, dropping it puts it in the trash.
struct Staged<'a> {
    store: &'a Store,
    parent: Arc<OwnedFd>,
    path: PathBuf,
    is_installed: bool,
    _note: Note<'a>,
}

impl Store {
    /// A file's copy gets the time of modification `modified`, if that is given.
    pub(in crate::files) async fn copy(
        &self,
        transfer: &Transfer,
        modified: Option<Seconds>,
    ) -> io::Result<Stored> {
        let (reservation, from, to) = self.begin_transfer(transfer, Access::Read).await?;
        let items = self.survey(&from, &to, transfer.reach).await?;
        let space = items.iter().map(|item| self.space_for(item.description.size));
        let space = space.fold(0, u64::saturating_add);
        let above = (from.name.iter().count() + to.name.iter().count() - 4) as u64;
        let both = space.saturating_mul(2).saturating_add(above * self.space_for(0));
        if let Some(limit) = self.max_size().filter(|&limit| both > limit) {
            let why = format!(
                "the source and its copy would take {both} bytes, and the whole store may have {limit}"
            );
            return Err(io::Error::new(ErrorKind::StorageFull, why));
        }
        if transfer.reach == Reach::Everything || !from.is_folder() {
            self.used_all_in(&from.name);
        }
        let (folder, stored) = match from.is_folder() {
            true => self.copy_folder(reservation, &from, &to, transfer.replace, items).await?,
            false => self.copy_file(reservation, &from, &to, transfer.replace, modified).await?,
        };
        self.sync_new_entry(folder)?;
        self.limit_trash().await;
        Ok(stored)
    }

    /// What there is to copy, each folder before its contents. It fails if any of that could not be stored.
    /// Links are copied as links. What no listing shows, such as a FIFO, is left out.
    async fn survey(&self, from: &Place, to: &Place, reach: Reach) -> io::Result<Vec<Item>> {
        let (mut items, mut unseen) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(inner) = unseen.pop() {
            let path = join(&from.name, &inner);
            let stat = self.entry(&path)?.filter(|stat| !self.secrets.contains(&path, Some(stat)));
            let Some(stat) = stat else { continue };
            let (kind, description) = (kind(&stat), Description::of(&stat));
            match kind {
                FileType::Directory if reach == Reach::Everything => {
                    unseen.extend(self.entries(&path)?.iter().map(|it| inner.join(it.file_name())));
                }
                FileType::Directory | FileType::Symlink => {}
                FileType::RegularFile => self.check_size(description.size)?,
                _ => continue,
            }
            let copy = join(&to.name, &inner);
            name::check_reach(&copy)?;
            self.extent.note(&copy);
            items.push(Item { inner, kind, description });
            yield_now().await;
        }
        Ok(items)
    }

    async fn copy_file(
        &self,
        reservation: Reservation<'_>,
        from: &Place,
        to: &Place,
        replace: Replace,
        modified: Option<Seconds>,
    ) -> io::Result<(Arc<OwnedFd>, Stored)> {
        let source = self.open_despite_lease(&from.name).await?;
        let mode = Some(draft::permissions(&at::fstat(&source)?));
        let old = to.stat.as_ref().filter(|_| !to.leads_to_folder());
        let create = || Temporary::create(to.folder.clone(), draft::first_mode(mode, old));
        let copy = self.with_room(create).await?;
        if let Some(old) = old {
            draft::inherit(copy.file(), mode, old)?;
        }
        let Sealed { size, has_stated_time, .. } =
            self.fill(copy.file(), &source, modified).await?;
        let path = temporary_path(to, copy.name());
        let newcomer = Newcomer { path: &path, is_folder: false };
        let count = || self.count_new([(&*to.name, size)]);
        let (folder, added) = self.install(&reservation, newcomer, to, replace, count).await?;
        self.make_up_for(added).await;
        Ok((folder, Stored { size, replaced: to.is_taken(), has_stated_time }))
    }

    async fn copy_folder(
        &self,
        reservation: Reservation<'_>,
        from: &Place,
        to: &Place,
        replace: Replace,
        items: Vec<Item>,
    ) -> io::Result<(Arc<OwnedFd>, Stored)> {
        let note = self.write_note(None).await?;
        let (parent, path) = (to.folder.clone(), temporary_path(to, note.name()));
        let mut staged = Staged { store: self, parent, path, is_installed: false, _note: note };
        let mut files = Vec::new();
        for item in &items {
            let (source, copy) = (join(&from.name, &item.inner), join(&staged.path, &item.inner));
            if let Some(size) = self.copy_item(item, &source, &copy).await? {
                files.push((to.name.join(&item.inner), size));
            }
            yield_now().await;
        }
        for item in items.iter().filter(|item| item.description.is_folder && self.syncs()) {
            let copy = join(&staged.path, &item.inner);
            self.sync_folder(confined::open(self.root(), &copy, DIRECTORY)?)?;
            yield_now().await;
        }
        let newcomer = Newcomer { path: &staged.path, is_folder: true };
        let count = || {
            self.count_removal(&to.name);
            self.count_new(files.iter().map(|(path, size)| (&**path, *size)))
        };
        let (folder, added) = self.install(&reservation, newcomer, to, replace, count).await?;
        staged.is_installed = true;
        // With the source still reserved, so that none of it goes to make room for its copy.
        self.make_up_for(added).await;
        Ok((folder, Stored { replaced: to.is_taken(), ..Stored::default() }))
    }

    /// Gives the size, if it is a file.
    async fn copy_item(&self, item: &Item, source: &Path, copy: &Path) -> io::Result<Option<u64>> {
        let (folder, name) = confined::open_parent(self.root(), copy)?;
        let mode = item.description.mode;
        match item.kind {
            FileType::Directory => {
                let mode = crate::files::mode::to_system(mode) | Mode::RWXU;
                self.with_room(|| Ok(at::mkdirat(&folder, name, mode)?)).await?;
                Ok(None)
            }
            FileType::Symlink => {
                let target = at::readlinkat(self.root(), source, Vec::new())?;
                self.with_room(|| Ok(at::symlinkat(&target, &folder, name)?)).await?;
                Ok(None)
            }
            _ => {
                let source = self.open_despite_lease(source).await?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mode = draft::first_mode(Some(mode), None);
                let copy = self.with_room(|| Ok(at::openat(&folder, name, flags, mode)?)).await?;
                Ok(Some(self.fill(&copy.into(), &source, None).await?.size))
            }
        }
    }

    /// A damaged source fails here, so that it is not given a new checksum.
    async fn fill(
        &self,
        copy: &File,
        source: &File,
        modified: Option<Seconds>,
    ) -> io::Result<Sealed> {
        let (mut draft, mut chunk) = (Draft::default(), Vec::new());
        while source.take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
            self.with_room(|| draft.append(copy, &chunk)).await?;
            chunk.clear();
            yield_now().await;
        }
        if checksum::read(source).is_some_and(|expected| expected != draft.crc32()) {
            let why = "a file in the source is damaged, or was changed on the server's disk";
            return Err(io::Error::new(ErrorKind::InvalidData, why));
        }
        draft.seal(self, copy, modified)
    }

    async fn open_despite_lease(&self, path: &Path) -> io::Result<File> {
        let mut lease = LeaseWait::default();
        loop {
            match confined::open_file(self.root(), path, OFlags::RDONLY) {
                Ok(file) => return Ok(file),
                Err(error) => std::thread::sleep(lease.pause_after(error)?),
            }
            yield_now().await;
        }
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if !self.is_installed {
            self.store.trash.add(self.parent.clone(), self.path.clone());
        }
    }
}

/// The path of what has the temporary name `name`, in the place's nearest folder.
fn temporary_path(place: &Place, name: impl AsRef<Path>) -> PathBuf {
    place.top().folder().join(name)
}

/// Unlike `Path::join`, it adds no slash for an empty `inner`.
fn join(top: &Path, inner: &Path) -> PathBuf {
    top.iter().chain(inner).collect()
}
