//! Takes samples: of a sleeping thread through `/proc`, and of a computing one by a timer.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod call;
mod code;
mod origin;
mod symbols;
#[cfg(test)]
mod tests;
mod walk;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::stack::{Frame, Origin, Stack};
use crate::sys::inspect::{self, Memory, Snapshot};
pub(crate) use crate::sys::inspect::{Probe, Thread};
use code::Code;

/// What is known of the process's code. Every runtime shares it, since symbols are large.
static CODE: Mutex<Code> = Mutex::new(Code::new());
/// The last one to be dropped frees the symbols.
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
        })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if SAMPLERS.fetch_sub(1, Ordering::Relaxed) == 1 {
            CODE.lock().unwrap_or_else(PoisonError::into_inner).forget_symbols();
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
        self.0.get().map(|snapshot| Sample { snapshot, call: None, target: None })
    }
}

impl Sample {
    /// The first call loads symbols.
    pub(crate) fn resolve(self) -> Stack {
        let mut frames = self.frames();
        // The root of every stack is C and std starting a thread, and a runtime running a task.
        let is_work = |frame: &Frame| matches!(frame.origin, Origin::User | Origin::Dependency);
        if let Some(outermost) = frames.iter().rposition(is_work) {
            frames.truncate(outermost + 1);
        }
        Stack { frames, call: self.call, target: self.target }
    }

    fn frames(&self) -> Vec<Frame> {
        let mut code = CODE.lock().unwrap_or_else(PoisonError::into_inner);
        let addresses = walk::walk(&mut code, &self.snapshot);
        addresses.into_iter().flat_map(|address| code.frames(address)).collect()
    }
}
