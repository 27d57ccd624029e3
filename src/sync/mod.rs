//! The crate's locks, atomics and threads, imported from one place so that loom checks the shipped code.

mod contention;
mod process;

use std::sync::PoisonError;
use std::time::Instant;

#[cfg(all(test, overspill_loom))]
use loom::sync as imp;
#[cfg(not(all(test, overspill_loom)))]
use std::sync as imp;

pub(crate) use contention::{
    Contention, excusing_sleep, has_slept, start_noting_sleep, stop_noting_sleep,
};
pub(crate) use imp::{MutexGuard, atomic};
pub(crate) use process::Process;
#[cfg(not(all(test, overspill_loom)))]
pub(crate) use std::thread;

#[cfg(all(test, overspill_loom))]
#[path = "loom_thread.rs"]
pub(crate) mod thread;

/// A mutex that ignores poison: the crate runs no user code under one, but to clone a waker.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let wait = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // For loom, a try would only multiply the schedules.
        if cfg!(all(test, overspill_loom)) {
            return wait();
        }
        self.try_lock().unwrap_or_else(|| Contention::during(wait))
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Err(std::sync::TryLockError::WouldBlock) => None,
            Err(std::sync::TryLockError::Poisoned(error)) => Some(error.into_inner()),
            Ok(guard) => Some(guard),
        }
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Condvar(imp::Condvar);

impl Condvar {
    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }

    /// Waits until `done` holds or the deadline passes.
    pub(crate) fn wait_until<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
        done: impl Fn(&T) -> bool,
    ) -> MutexGuard<'a, T> {
        while !done(&guard) {
            guard = match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
                Some(None) => break,
                Some(Some(left)) => {
                    let woken = self.0.wait_timeout(guard, left);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        guard
    }
}

/// Gives a value cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

impl<T> std::ops::Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Tries every schedule with up to three preemptions, or `LOOM_MAX_PREEMPTIONS`.
#[cfg(all(test, overspill_loom))]
pub(crate) fn model(scenario: fn()) {
    model_within(3, scenario);
}

#[cfg(all(test, overspill_loom))]
pub(crate) fn model_within(preemptions: usize, scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(scenario);
}

/// Stands in for an eventfd or a park token. Unlike loom's `Notify`, it never wakes by itself.
#[cfg(all(test, overspill_loom))]
#[derive(Default)]
pub(crate) struct Token(Mutex<bool>, Condvar);

#[cfg(all(test, overspill_loom))]
impl Token {
    pub(crate) fn give(&self) {
        *self.0.lock() = true;
        self.1.notify_all();
    }

    pub(crate) fn take(&self) {
        *self.1.wait_until(self.0.lock(), None, |&given| given) = false;
    }
}
