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

/// Declares a test per [kind of server](kinds::Kind) for each function.
macro_rules! on_every_server {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use overspill::server::Mode;

            use crate::kinds::Kind;

            #[test]
            fn reactor() {
                super::$test(Kind::Callbacks(Mode::Reactor));
            }

            #[test]
            fn threads() {
                super::$test(Kind::Callbacks(Mode::ThreadPerConnection));
            }

            #[cfg(feature = "http")]
            #[test]
            fn http() {
                super::$test(Kind::Http);
            }
        }
    )+};
}

mod backpressure;
#[cfg(feature = "tls")]
mod certificates;
mod closing;
mod framing;
mod gateway;
mod handles;
mod input;
mod kinds;
mod lifecycle;
mod listeners;
mod screening;
mod stalls;
mod support;
mod tester;
#[cfg(feature = "tls")]
mod tls;
