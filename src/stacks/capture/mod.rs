//! Takes samples: of a sleeping thread through `/proc`, and of a computing one by a timer.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod call;
mod code;
mod debug_file;
mod names;
mod origin;
mod symbols;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::Stack;
use crate::sys::inspect::{self, Image, Memory, Snapshot};
pub(crate) use crate::sys::inspect::{Probe, Thread};
use code::Code;

/// What is known of the process's code. Every runtime shares it, since symbols are large.
static CODE: Mutex<Code> = Mutex::new(Code::new());
/// The last one to be dropped frees the symbols and the frames.
static SAMPLERS: AtomicUsize = AtomicUsize::new(0);

/// Samples sleeping threads. It holds one descriptor, so make it before the process drops root.
#[derive(Debug)]
pub(crate) struct Sampler(Memory);

/// A copy of a thread's state, not yet understood.
#[derive(Debug)]
pub(crate) struct Sample {
    snapshot: Snapshot,
    call: Option<&'static str>,
    target: Option<String>,
    clock: Option<Duration>,
}

/// A sample that a computing thread has been asked for. Dropping this withdraws the request.
#[derive(Debug)]
pub(crate) struct Pending(inspect::Pending);

impl Sampler {
    /// `None` only where there are no stacks at all.
    pub(crate) fn new() -> Option<Self> {
        SAMPLERS.fetch_add(1, Ordering::Relaxed);
        Some(Self(Memory::open()))
    }

    /// Samples a thread without waking it. `None` if it is awake, or wakes or exits meanwhile.
    ///
    /// Without a probe from [`Thread::probe`], one is opened for the moment.
    pub(crate) fn asleep(&self, thread: &Thread, probe: Option<&Probe>) -> Option<Sample> {
        let Some(probe) = probe else { return self.asleep(thread, Some(&thread.probe()?)) };
        let before = thread.id.cpu_time()?;
        let (registers, syscall) = probe.read()?;
        let stack = self.0.read(registers.sp, thread.stack_above(registers.sp));
        let (call, target) = syscall.and_then(|syscall| call::describe(syscall, &self.0)).unzip();
        // The clock counts nanoseconds. If it stood still, all of this is from one sleep.
        (thread.id.cpu_time()? == before).then(|| Sample {
            snapshot: Snapshot { registers, stack },
            call,
            target: target.flatten(),
            clock: Some(before),
        })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if SAMPLERS.fetch_sub(1, Ordering::Relaxed) == 1 {
            code().forget();
        }
    }
}

impl Pending {
    /// Has a thread sample itself once it has computed for `after` more, wherever it then is.
    pub(crate) fn request(thread: &Thread, after: Duration) -> Option<Self> {
        inspect::Pending::request(thread, after).map(Self)
    }

    /// `None` until then.
    pub(crate) fn sample(&self) -> Option<Sample> {
        self.0.get().map(|snapshot| Sample { snapshot, call: None, target: None, clock: None })
    }
}

impl Sample {
    /// If the thread slept: its CPU time, which stands still for as long as that sleep lasts.
    pub(crate) fn clock(&self) -> Option<Duration> {
        self.clock
    }

    pub(crate) fn call(&self) -> Option<&'static str> {
        self.call
    }

    /// The whole stack. An address that has not been seen before loads symbols.
    pub(crate) fn resolve(self) -> Stack {
        let mut code = code();
        let addresses = walk::walk(&mut code, &self.snapshot);
        let frames = addresses.into_iter().flat_map(|address| code.frames(address)).collect();
        Stack { frames, call: self.call, target: self.target }
    }
}

/// What tells this build of the program from any other, in hexadecimal.
pub(crate) fn build_id() -> Option<&'static str> {
    static ID: LazyLock<Option<String>> =
        LazyLock::new(|| Image::containing(Image::own_address())?.build_id());
    ID.as_deref()
}

/// For a process that builds a runtime for each test: loads the symbols, and keeps the frames that are looked
/// up from one runtime to the next. False if the program is stripped.
pub(crate) fn prepare_for_tests() -> bool {
    SAMPLERS.fetch_add(1, Ordering::Relaxed);
    code().frames(Image::own_address()).iter().any(|frame| !frame.is_nameless())
}

/// Frees the symbols if they have not been needed lately, or else says when to call again.
pub(crate) fn expire_symbols() -> Option<Instant> {
    let mut code = code();
    let at = code.symbols_expire()?;
    if Instant::now() < at {
        return Some(at);
    }
    code.free_symbols();
    drop(code);
    inspect::return_free_memory();
    None
}

fn code() -> MutexGuard<'static, Code> {
    CODE.lock().unwrap_or_else(PoisonError::into_inner)
}
