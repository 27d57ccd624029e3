//! tokio's thread hooks: ours, with the user's inside them.
//!
//! A start hook may count on one call for each worker, to pin each to a core, say. So a spare's is put off
//! until that is released, and until then it calls none of the user's hooks.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::lifecycle::{attach, detach, join_pool};
use super::{Guard, Holder, with_local};
use crate::runtime::strict::{self, Role, Watched};
use crate::runtime::tuning::{HANG, STANDSTILL};
use crate::runtime::{Handle, Mode, context};
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use crate::unwind;

const RETRY: Duration = Duration::from_micros(100);

type Hook = Arc<dyn Fn() + Send + Sync>;

thread_local! {
    /// For a thread that tokio has started: its way into our runtime, and its key in [`Guard::threads`].
    static STARTED: RefCell<Option<(context::Entered, usize)>> = const { RefCell::new(None) };
    /// Set if its runtime is strict.
    static WATCHED: RefCell<Option<Watched>> = const { RefCell::new(None) };
    /// The user's start hook, while it is put off.
    static LATE: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

/// The user's own, since tokio keeps only one of each.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) start: Option<Hook>,
    pub(crate) stop: Option<Hook>,
    pub(crate) park: Option<Hook>,
    pub(crate) unpark: Option<Hook>,
}

/// How far tokio's first threads have come.
#[derive(Default)]
pub(super) struct Startup {
    /// The threads that have entered the start hook, and those that have left it.
    entered: AtomicUsize,
    left: AtomicUsize,
    has_panicked: AtomicBool,
    /// The runtime has been given to its owner.
    pub(super) is_over: AtomicBool,
}

impl Startup {
    /// Waits a while for this many threads to leave the start hook. Returns how many have, or `None` if one
    /// has panicked there.
    pub(super) fn wait_for(&self, threads: usize) -> Option<usize> {
        let has_panicked = || self.has_panicked.load(SeqCst);
        wait_until(STANDSTILL, || self.left.load(SeqCst) >= threads || has_panicked());
        (!has_panicked()).then(|| self.left.load(SeqCst))
    }
}

impl Hooks {
    pub(super) fn install(&self, ours: &Handle, tokio: &mut tokio::runtime::Builder) {
        let Self { start, stop, park, unpark } = self.clone();
        // Weak, since the runtime holds tokio's handle, and that holds its hooks.
        let shared = Arc::downgrade(&ours.shared);
        tokio.on_thread_start(move || match shared.upgrade() {
            Some(shared) => start_thread(&Handle { shared }, &start),
            None => call(&start),
        });
        tokio.on_thread_stop(move || {
            drop(WATCHED.take());
            let started = STARTED.take();
            if let Some((_, key)) = started {
                with_local(|local| local.guard.threads.lock().remove(key));
                detach(Holder::Unknown(Instant::now()));
            }
            call(&stop);
        });
        let (id, is_watched) = (ours.shared.rescue.id(), ours.shared.rescue.mode != Mode::Off);
        let is_strict = ours.shared.strict.is_some();
        let set_awake = move |is_awake: bool| {
            if is_strict {
                strict::set_parked(!is_awake);
            }
            // A current-thread runtime may be driven by a thread that belongs to another.
            with_local(|local| {
                if is_watched && local.shared.rescue.id() == id {
                    local.set_awake(is_awake);
                }
            });
        };
        tokio.on_thread_park(move || {
            call(&park);
            set_awake(false);
        });
        tokio.on_thread_unpark(move || {
            set_awake(true);
            // A spare that could not be held is a worker like any other.
            if is_late()
                && with_local(|local| local.guard.startup.is_over.load(SeqCst)) == Some(true)
            {
                start_late();
            }
            call(&unpark);
        });
    }
}

fn call(hook: &Option<Hook>) {
    if let Some(hook) = hook.as_ref().filter(|_| !is_late()) {
        hook();
    }
}

fn start_thread(ours: &Handle, hook: &Option<Hook>) {
    let (guard, entered) = (super::of(ours), ours.enter());
    let (index, key) = (guard.startup.entered.fetch_add(1, SeqCst), join_pool(guard));
    if hook.is_some() && is_spare(guard, index) {
        LATE.set(hook.clone());
    }
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| call(hook))) {
        guard.threads.lock().remove(key);
        guard.startup.has_panicked.store(true, SeqCst);
        resume_unwind(panic);
    }
    let local = attach(ours);
    STARTED.set(Some((entered, key)));
    WATCHED.set(super::watch_strictly(ours, Role::TokioThread));
    guard.startup.left.fetch_add(1, SeqCst);
    local.shared.rescue.unpark_watchdog();
}

/// Whether the thread that was this one to start can do without its hook for now. It cannot if the workers'
/// hooks have spawned anything, which it might run.
fn is_spare(guard: &Guard, index: usize) -> bool {
    let (startup, all) = (&guard.startup, guard.holders.len());
    (guard.size.workers..all).contains(&index)
        && startup.wait_for(guard.size.workers).is_some()
        && !startup.is_over.load(SeqCst)
        && startup.entered.load(SeqCst) <= all
        && live_tasks() == 0
}

/// Whether this thread's start hook has been put off.
pub(super) fn is_late() -> bool {
    LATE.try_with(|late| late.borrow().is_some()) == Ok(true)
}

/// For a spare that is about to run the user's code: calls its start hook, if that was put off.
pub(super) fn start_late() {
    let is_retired = || with_local(|local| local.guard.is_retired.load(SeqCst)) == Some(true);
    // At shutdown that code is the tasks' destructors, which the workers usually get through by themselves.
    if !is_late() || is_retired() && wait_until(HANG, || live_tasks() == 0) {
        return;
    }
    if let Some(hook) = LATE.take() {
        unwind::contain(|| hook());
    }
}

fn live_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// False if `limit` passed first.
pub(super) fn wait_until(limit: Duration, holds: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(RETRY);
    }
    true
}
