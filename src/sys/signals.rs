//! Keeps the program's signals away from the threads that it did not ask for.
//!
//! The kernel gives a signal to any thread that has not blocked it. So a program that blocks SIGTERM in
//! order to wait for it would die if one of our threads took it.
#![expect(unsafe_code, reason = "rustix has no calls for a thread's signal mask")]

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A thread causes these itself, and their handlers must run on it.
const FAULTS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// The mask of the last thread of the program's that started one of ours.
static PROGRAMS: AtomicU64 = AtomicU64::new(0);

/// The signals that a thread has blocked.
#[derive(Clone, Copy)]
pub(crate) struct SignalMask(libc::sigset_t);

/// Calls `spawn` with all signals blocked, so that the thread which it starts never takes one.
pub(crate) fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    let before = SignalMask::swap(Some(&SignalMask::ours()));
    if !before.is_ours() {
        PROGRAMS.store(before.bits(), Relaxed);
    }
    let spawned = spawn();
    SignalMask::swap(Some(&before));
    spawned
}

/// Whether the program blocks a signal, as it does to wait for it. Any thread may ask.
#[allow(dead_code, reason = "only stacks need a signal")]
pub(super) fn is_blocked_by_program(signal: libc::c_int) -> bool {
    match SignalMask::current() {
        current if current.is_ours() => PROGRAMS.load(Relaxed) >> (signal - 1) & 1 == 1,
        current => current.blocks(signal),
    }
}

impl SignalMask {
    pub(crate) fn current() -> Self {
        Self::swap(None)
    }

    /// For a new thread that runs user code. If one of our own threads started it, it has inherited that
    /// one's mask, and so would its child processes. It then gets this mask instead.
    pub(crate) fn replace_ours(&self) {
        if Self::current().is_ours() {
            Self::swap(Some(self));
        }
    }

    fn is_ours(&self) -> bool {
        let ours = Self::ours();
        let can_be_blocked = |signal: &_| ![libc::SIGKILL, libc::SIGSTOP].contains(signal);
        (1..32).filter(can_be_blocked).all(|signal| self.blocks(signal) == ours.blocks(signal))
    }

    /// Bit 0 is for signal 1.
    fn bits(&self) -> u64 {
        (0..64).filter(|bit| self.blocks(bit + 1)).map(|bit| 1 << bit).sum()
    }

    fn ours() -> Self {
        let mut set = MaybeUninit::zeroed();
        // SAFETY: the set is valid for writes, and zeros are a valid one.
        unsafe {
            libc::sigfillset(set.as_mut_ptr());
            for fault in FAULTS {
                libc::sigdelset(set.as_mut_ptr(), fault);
            }
            Self(set.assume_init())
        }
    }

    fn blocks(&self, signal: libc::c_int) -> bool {
        // SAFETY: the set is valid for reads.
        unsafe { libc::sigismember(&raw const self.0, signal) == 1 }
    }

    /// Gives this thread a new mask, if there is one. Returns the last.
    fn swap(new: Option<&Self>) -> Self {
        let (new, mut last) =
            (new.map_or(ptr::null(), |it| &raw const it.0), MaybeUninit::zeroed());
        // SAFETY: `new` is null or valid for reads. `last` is valid for writes, and zeros are a valid set.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, new, last.as_mut_ptr());
            Self(last.assume_init())
        }
    }
}
