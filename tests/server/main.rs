//! The callback API. Every test runs in both modes.

#[path = "../common/mod.rs"]
mod common;

/// Declares a test per mode for each function; after `alone:`, each gets a process of its own.
macro_rules! in_both_modes {
    (alone: $($test:ident),+ $(,)?) => { $(in_both_modes!(@ $test, crate::common::alone);)+ };
    ($($test:ident),+ $(,)?) => { $(in_both_modes!(@ $test, crate::support::here);)+ };
    (@ $test:ident, $run:path) => {
        mod $test {
            use overspill::server::Mode;

            #[test]
            fn reactor() {
                $run(|| super::$test(Mode::Reactor));
            }

            #[test]
            fn threads() {
                $run(|| super::$test(Mode::ThreadPerConnection));
            }
        }
    };
}

mod backpressure;
mod closing;
mod framing;
mod handles;
mod input;
mod lifecycle;
mod listeners;
mod stalls;
mod support;
#[cfg(feature = "tls")]
mod tls;
