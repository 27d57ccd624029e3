//! The stack of another thread, taken without harm to the call that it is in.
//!
//! Taking a [`Sample`] only copies. [`Sample::resolve`] unwinds the copy and looks up symbols, and
//! may take long, so it is left to a thread that nothing waits for. Nothing here knows of a scheduler.

mod frame;
mod stack;
#[cfg(all(test, not(overspill_loom)))]
mod tests;
mod waits;

pub use frame::Frame;
use frame::Origin;
pub(crate) use stack::Stack;
pub(crate) use waits::{Holder, Wait};

#[cfg_attr(
    all(
        feature = "stacks",
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(overspill_portable, overspill_loom))
    ),
    path = "capture/mod.rs"
)]
#[cfg_attr(
    not(all(
        feature = "stacks",
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(overspill_portable, overspill_loom))
    )),
    path = "absent.rs"
)]
mod capture;

pub(crate) use capture::{
    Pending, Probe, Sample, Sampler, Thread, build_id, expire_symbols, prepare_for_tests,
};
