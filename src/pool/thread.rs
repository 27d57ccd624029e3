//! How the crate starts a thread, and joins it.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::{fmt, io};

use crate::sync::thread::{self, JoinHandle};
use crate::{sys, unwind};

type Hook = Arc<dyn Fn(&mut dyn FnMut()) + Send + Sync>;

thread_local! {
    static IS_PINNED: Cell<bool> = const { Cell::new(false) };
    /// Set before any user code runs. Thread-locals are dropped newest first, so this outlasts the user's.
    static ALIVE: Cell<Option<Arc<()>>> = const { Cell::new(None) };
}

/// Keeps this thread on one CPU. False if the OS refuses.
pub(super) fn pin(cpu: usize) -> bool {
    IS_PINNED.set(sys::affinity::pin(cpu));
    IS_PINNED.get()
}

#[derive(Clone)]
pub(crate) struct ThreadOptions {
    pub(crate) stack_size: Option<usize>,
    pub(crate) hook: Option<Hook>,
    /// The program's mask. `None` for a thread that the program did not ask for, which takes no signals.
    pub(crate) signals: Option<sys::SignalMask>,
}

impl ThreadOptions {
    pub(crate) fn new() -> Self {
        Self { stack_size: None, hook: None, signals: Some(sys::SignalMask::current()) }
    }

    pub(crate) fn without_signals(self) -> Self {
        Self { signals: None, ..self }
    }

    /// The user's, or std's usual default.
    pub(crate) fn stack_size(&self) -> usize {
        let from_env = || std::env::var("RUST_MIN_STACK").ok()?.parse().ok();
        self.stack_size.or_else(from_env).unwrap_or(2 << 20)
    }

    pub(crate) fn spawn(
        &self,
        name: &str,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<OsThread> {
        let mut builder = thread::Builder::new().name(name.to_owned());
        if let Some(size) = self.stack_size {
            builder = builder.stack_size(size);
        }
        let (hook, inherits_pin, token) = (self.hook.clone(), IS_PINNED.get(), Arc::new(()));
        let alive = Arc::downgrade(&token);
        let signals = self.signals;
        let run = move || {
            ALIVE.set(Some(token));
            if let Some(signals) = signals {
                signals.replace_ours();
            }
            // Any other mask is the user's or the operator's, and a sandbox may kill for the call.
            if inherits_pin {
                sys::Cpus::of_process().apply();
            }
            let mut body = Some(body);
            let mut run_once = || body.take().map_or((), |body| body());
            if let Some(hook) = hook {
                unwind::contain(|| hook(&mut run_once));
            }
            // Work has been promised to this thread, even if the hook panicked or forgot it.
            run_once();
        };
        let handle = match signals {
            Some(_) => builder.spawn(run)?,
            None => sys::without_signals(|| builder.spawn(run))?,
        };
        Ok(OsThread { handle, alive })
    }
}

impl fmt::Debug for ThreadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadOptions")
            .field("stack_size", &self.stack_size)
            .finish_non_exhaustive()
    }
}

/// A thread that the crate has started. Dropping this detaches it.
#[derive(Debug)]
pub(crate) struct OsThread {
    handle: JoinHandle<()>,
    alive: Weak<()>,
}

impl OsThread {
    pub(crate) fn thread(&self) -> &thread::Thread {
        self.handle.thread()
    }

    pub(crate) fn join(self) {
        let _ = self.handle.join();
    }

    /// Joins the thread if it has exited, or else gives it back. std's `is_finished` cannot tell: it
    /// is true while the destructors of thread-locals still run, and a join waits for those.
    pub(super) fn try_join(self) -> Option<Self> {
        // loom's threads share their thread-locals, and its joins take no time.
        if self.alive.strong_count() > 0 && !cfg!(all(test, overspill_loom)) {
            return Some(self);
        }
        // The destructors of C's thread keys run later still, which only Linux can wait out.
        #[cfg(all(target_os = "linux", not(any(overspill_portable, overspill_loom))))]
        return sys::try_join(self.handle).map(|handle| Self { handle, alive: self.alive });
        #[cfg(not(all(target_os = "linux", not(any(overspill_portable, overspill_loom)))))]
        {
            self.join();
            None
        }
    }
}
