//! Stall reports name the line that blocked.

/// Evaluates to the line that it is on, and to a closure that makes the call from a littered stack.
macro_rules! plant {
    ($call:expr) => {
        (line!(), move || {
            $crate::support::litter(20);
            // Or else the optimiser merges closures that make the same call.
            std::hint::black_box((file!(), line!()));
            let _ = std::hint::black_box($call);
        })
    };
}

mod builds;
mod culprits;
mod output;
mod planted;
mod profile;
#[cfg(feature = "sqlite")]
mod sqlite;
mod strict;
mod support;
#[allow(dead_code, reason = "the other test programs use more of it")]
#[path = "../common/wait.rs"]
mod wait;
