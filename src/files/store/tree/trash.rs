//! Folders that have been removed or replaced. Each has a temporary name, and is cleared away in the
//! background. After a crash the [sweep](crate::files::store::sweep) finds it again.

use std::ffi::{OsStr, OsString};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Poll, Waker};

use rustix::fs::{self as at, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::files::store::Store;
use crate::fs::confined::{self, DIRECTORY};
use crate::fs::{Temporary, listing};
use crate::sync::Mutex;
use crate::task::yield_now;

/// Each tree holds a descriptor. Past this many, a request that adds one helps to clear them.
const MOST_TREES: usize = 64;

/// The trees, and the keeper if it is waiting for one.
#[derive(Default)]
pub(in crate::files::store) struct Trash(Mutex<(Vec<Arc<Tree>>, Option<Waker>)>);

struct Tree {
    /// It is held open, since it may move.
    parent: Arc<OwnedFd>,
    /// Where the tree was when it was added.
    path: PathBuf,
}

impl Trash {
    /// `path` is in `parent`.
    pub(in crate::files::store) fn add(&self, parent: Arc<OwnedFd>, path: PathBuf) {
        let mut trash = self.0.lock();
        if trash.0.iter().all(|tree| tree.path.file_name() != path.file_name()) {
            trash.0.push(Arc::new(Tree { parent, path }));
        }
        let keeper = trash.1.take();
        drop(trash);
        if let Some(keeper) = keeper {
            keeper.wake();
        }
    }

    /// Waits until something is in it. Only the keeper calls this.
    pub(in crate::files::store) async fn filled(&self) {
        poll_fn(|cx| {
            let (trees, keeper) = &mut *self.0.lock();
            if !trees.is_empty() {
                return Poll::Ready(());
            }
            *keeper = Some(cx.waker().clone());
            Poll::Pending
        })
        .await
    }
}

impl Store {
    /// Clears what is in the trash now, and says whether a whole tree has gone. Several may do so at once.
    pub(in crate::files::store) async fn clear_trash(&self) -> bool {
        let (trees, mut has_cleared) = (self.trash.0.lock().0.clone(), false);
        for tree in trees {
            match self.clear(tree.parent.as_fd(), tree.path.file_name().unwrap_or_default()).await {
                Ok(()) => has_cleared = true,
                // An upload that began in the folder still has its temporary file there.
                Err(error) if is_passing(&error) => continue,
                Err(error) => self.warn("clear away", &tree.path, &error),
            }
            self.trash.0.lock().0.retain(|other| !Arc::ptr_eq(other, &tree));
        }
        has_cleared
    }

    pub(super) async fn limit_trash(&self) {
        if self.trash.0.lock().0.len() > MOST_TREES {
            self.clear_trash().await;
        }
    }

    /// Removes all that it can, and then gives the first error. A link is removed, not followed.
    pub(super) async fn clear(&self, parent: BorrowedFd<'_>, top: &OsStr) -> io::Result<()> {
        let (mut open, mut outcome) = (Vec::from_iter(enter(parent, top)?), Ok(()));
        while let Some((_, folder)) = open.last_mut() {
            let step = match folder.next() {
                Some(entry) => {
                    let inner = remove_or_enter(folder.fd()?, &entry?);
                    inner.map(|inner| open.extend(inner))
                }
                None => {
                    let (name, _) = open.pop().expect("it was the last");
                    let parent = open.last().map_or(Ok(parent), |it| it.1.fd())?;
                    let remove = || at::unlinkat(parent, name, AtFlags::REMOVEDIR);
                    unless_gone(self.displacing_folder(remove).map_err(io::Error::from))
                }
            };
            outcome = outcome.and(step);
            yield_now().await;
        }
        outcome
    }
}

/// Gives a folder to enter, and removes anything else.
fn remove_or_enter(
    folder: BorrowedFd<'_>,
    entry: &at::DirEntry,
) -> io::Result<Option<(OsString, Dir)>> {
    let name = OsStr::from_bytes(entry.file_name().to_bytes());
    let removed = match listing::kind(folder, entry) {
        _ if name == "." || name == ".." => Ok(()),
        FileType::Directory => return enter(folder, name),
        FileType::RegularFile if confined::is_temporary(name) => {
            Temporary::remove_if_abandoned(folder, name)
        }
        _ => at::unlinkat(folder, name, AtFlags::empty()).map_err(io::Error::from),
    };
    unless_gone(removed).map(|()| None)
}

/// `None` if it has gone.
fn enter(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<Option<(OsString, Dir)>> {
    match at::openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()) {
        Err(Errno::NOENT) => Ok(None),
        folder => {
            let folder = folder?;
            // A read-only folder would keep its files on the disk for ever, where nobody sees them.
            let _ = at::fchmod(&folder, Mode::RWXU);
            Ok(Some((name.to_owned(), Dir::new(folder)?)))
        }
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn is_passing(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::WOULDBLOCK | Errno::NOTEMPTY | Errno::MFILE | Errno::NFILE | Errno::NOMEM)
    )
}
