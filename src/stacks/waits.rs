//! Why a thread sleeps, as far as the names in its stack show.

use super::{Frame, Origin, Stack};

/// Parts of the names of functions that wait for a lock, which another thread holds.
const LOCK_WAITS: &[&str] = &[
    // std
    "lock_contended",
    "read_contended",
    "write_contended",
    "sync::once::",
    // parking_lot and dashmap
    "lock_slow",
    "lock_shared_slow",
    "lock_exclusive_slow",
    "lock_upgradable_slow",
    // C
    "pthread_mutex_",
    "pthread_rwlock_",
    "lll_lock_wait",
    "sqliteDefaultBusyCallback",
];
/// The same, for those that wait for a message or an event.
const EVENT_WAITS: &[&str] = &["park", "Parker", "Condvar", "cond_", "mpmc", "join", "sem_"];
/// The same, for those that take a lock of the whole process for a moment.
const PLUMBING: &[&str] =
    &["malloc", "calloc", "realloc", "memalign", "alloc::alloc::", "pthread_create", "_Unwind_"];
const MEMORY_CALLS: &[&str] = &["mmap", "munmap", "mremap", "mprotect", "madvise", "brk"];
/// The crates through which a runtime makes its own calls.
const HELPERS: &[&str] =
    &["mio", "parking_lot", "parking_lot_core", "lock_api", "rustix", "socket2"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// Its code asked to.
    Deliberate,
    /// Any code may have to, such as for memory or for the runtime. It is long only on a busy machine.
    Incidental,
    /// It is up to the lock's holder how long that takes.
    ForLock,
}

/// Who is doing the slow thing. Reports rank stalls in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    /// The thread itself.
    Own,
    /// Whoever has locked a file, which may be another process.
    OfFile,
    /// Another thread, which has a lock or a pool's last connection.
    Thread,
}

impl Stack {
    pub(crate) fn holder(&self) -> Holder {
        match self.call {
            Some("flock" | "fcntl") => Holder::OfFile,
            Some("nanosleep" | "clock_nanosleep") if self.lock_frame().is_some() => Holder::OfFile,
            Some("futex") if self.lock_frame().is_some() => Holder::Thread,
            _ => Holder::Own,
        }
    }

    pub(crate) fn is_waiter(&self) -> bool {
        self.holder() != Holder::Own
    }

    /// The callee that waits for a lock, or for one of a pool's connections.
    pub(super) fn lock_frame(&self) -> Option<&Frame> {
        let is_pool = |frame: &Frame| {
            let is_named_so = &*frame.library == "r2d2" || frame.is_any_of(&["Pool::get"]);
            self.call == Some("futex") && frame.origin == Origin::Dependency && is_named_so
        };
        self.callees().iter().find(|frame| frame.is_any_of(LOCK_WAITS) || is_pool(frame))
    }

    /// For the stack of a thread that sleeps.
    pub(crate) fn wait(&self) -> Wait {
        let mut inside = self.frames.iter().take_while(|frame| !is_caller(frame));
        let is_plumbing = |frame: &Frame| {
            frame.is_any_of(PLUMBING) || matches!(frame.function(), "free" | "cfree")
        };
        let caller = self.frames.iter().find(|frame| is_caller(frame));
        let is_runtimes = caller.is_some_and(|frame| frame.origin == Origin::Runtime);
        let is_allocators = caller.is_some_and(|frame| frame.library.contains("malloc"));
        let awaits_event = self.callees().iter().any(|frame| frame.is_any_of(EVENT_WAITS));
        match self.call {
            // A page fault.
            None => Wait::Incidental,
            Some(call) if MEMORY_CALLS.contains(&call) => Wait::Incidental,
            _ if is_runtimes || is_allocators || inside.any(is_plumbing) => Wait::Incidental,
            Some("futex") if self.is_waiter() || !awaits_event => Wait::ForLock,
            _ => Wait::Deliberate,
        }
    }

    /// Whether it waits for what the tests of a process share by chance: the terminal, or a value that
    /// another thread is making for all.
    pub(crate) fn is_shared_by_tests(&self) -> bool {
        let is_any_of = |names| self.callees().iter().any(|frame| frame.is_any_of(names));
        is_any_of(&[
            "std::io::stdio::Stdout",
            "std::io::stdio::Stderr",
            "stdio::print_to",
            "stdio::_",
        ]) || self.call == Some("futex") && is_any_of(&["sync::once::", "once_cell::"])
    }

    /// For a thread of a multi-threaded tokio: whether it runs a worker, and not a closure. `None` if the stack
    /// stops short of showing that.
    pub(crate) fn is_on_tokio_worker(&self) -> Option<bool> {
        let has = |name| self.frames.iter().any(|frame| frame.is_any_of(&[name]));
        let is_worker = has("scheduler::multi_thread::worker::");
        (is_worker || has("blocking::pool::")).then_some(is_worker)
    }

    /// Whether it is an executor or a pool that has no work: asleep on a futex, with none of the user's
    /// code running inside it.
    pub(crate) fn is_idle(&self) -> bool {
        if self.call != Some("futex") || self.is_waiter() {
            return false;
        }
        let Some(users) = self.frames.iter().position(Frame::is_user_code) else { return true };
        let has_executor = |frames: &[Frame]| frames.iter().any(|it| it.is_any_of(&["block_on"]));
        let (callees, callers) = self.frames.split_at(users);
        has_executor(callees) && !has_executor(callers)
    }

    /// Whether it is inside a `block_in_place` of the program's own. The guard polls a diverted future
    /// inside one too, by way of a frame that shows it.
    pub(crate) fn is_announced(&self) -> bool {
        let own = self.frames.iter().take_while(|it| !it.is_any_of(&["poll_diverted"]));
        own.filter(|it| it.origin == Origin::Runtime).any(|it| it.is_any_of(&["block_in_place"]))
    }
}

/// Whether a frame decides to call something that may sleep, and does not merely pass the call on.
fn is_caller(frame: &Frame) -> bool {
    match frame.origin {
        Origin::User | Origin::Runtime => true,
        Origin::Dependency => !HELPERS.contains(&&*frame.library),
        Origin::Std | Origin::Foreign | Origin::Unknown => false,
    }
}
