//! Files in `/proc` that a forked child must not inherit.
//!
//! An open `/proc/self/mem` goes on naming the process that opened it, and permissions are checked only
//! at the open. So a child could read its parent's memory through it, even after dropping root. Linux
//! has no close-on-fork flag, so a fork handler closes these files in the child.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::sync::Process;

/// Held for reading while a file is opened or closed, and for writing during a fork. So a child finds
/// in [`OPEN`] exactly the descriptors that it has, and finds that unlocked.
static FORK: RwLock<()> = RwLock::new(());
/// The descriptors of this process's `ProcFile`s. Lock it only while holding [`FORK`].
static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// Carries the lock from the handler before a fork to those after it. `ManuallyDrop` keeps this
    /// usable in a fork from another thread-local's destructor.
    static FORKING: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> = const { Cell::new(None) };
}

/// A file that is closed in a forked child, where reading it is an error.
#[derive(Debug)]
pub(crate) struct ProcFile {
    /// `None` only while this is dropped.
    file: Option<File>,
    process: Process,
}

impl ProcFile {
    pub(crate) fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let process = Process::current();
        let _no_fork = hold_off_forks();
        let file = File::open(path)?;
        open_descriptors().insert(file.as_raw_fd());
        Ok(Self { file: Some(file), process })
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match &self.file {
            Some(file) if !self.process.is_inherited() => file.read_at(buffer, offset),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

impl Drop for ProcFile {
    fn drop(&mut self) {
        let Some(file) = self.file.take() else { return };
        if self.process.is_inherited() {
            // The fork has closed it, and its number may be another file's by now.
            std::mem::forget(file);
            return;
        }
        let _no_fork = hold_off_forks();
        open_descriptors().remove(&file.as_raw_fd());
        drop(file);
    }
}

/// How many [`ProcFile`]s the process has open.
pub(crate) fn open_probes() -> usize {
    let _no_fork = hold_off_forks();
    open_descriptors().len()
}

fn hold_off_forks() -> RwLockReadGuard<'static, ()> {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(add_fork_handlers);
    FORK.read().unwrap_or_else(PoisonError::into_inner)
}

fn open_descriptors() -> MutexGuard<'static, BTreeSet<RawFd>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[expect(unsafe_code, reason = "rustix has no pthread_atfork")]
fn add_fork_handlers() {
    extern "C" fn lock() {
        let guard = FORK.write().unwrap_or_else(PoisonError::into_inner);
        FORKING.set(Some(ManuallyDrop::new(guard)));
    }
    extern "C" fn unlock() {
        drop(FORKING.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn close_all_and_unlock() {
        // The set is leaked, since another thread may have held the allocator's lock at the fork.
        let inherited = ManuallyDrop::new(std::mem::take(&mut *open_descriptors()));
        for &descriptor in inherited.iter() {
            // SAFETY: it is open, and its `ProcFile` neither uses nor closes it in a child.
            unsafe { libc::close(descriptor) };
        }
        unlock();
    }
    // SAFETY: the child's handler allocates nothing, and takes only a lock that `FORK` has kept free.
    unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(close_all_and_unlock)) };
}
