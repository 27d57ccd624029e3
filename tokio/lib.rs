//! All of tokio, guarded by overspill: a task that blocks its thread is named, and stops no other.
//!
//! Give this package tokio's name in your manifest, and change no source:
//!
//! ```toml
//! tokio = { package = "overspill-tokio", path = "../overspill/tokio", features = ["full"] }
//! ```
//!
//! Every item is tokio's own, but for the few that build a runtime or spawn a task. tokio's attributes
//! build their runtimes through `tokio::runtime::Builder`, and so through this crate's.
//! `docs/getting-started.md` in the repository is a tour.

/// tokio's `test`, with one more option: `strict` fails a test that blocks an async thread.
///
/// `OVERSPILL_STRICT=1` in the environment turns that on for each test that does not say `strict = false`.
pub use overspill::tokio::renamed_test as test;
pub use overspill::tokio::spawn;
pub use tokio::*;

/// tokio's `runtime`, whose builder makes guarded runtimes.
pub mod runtime {
    pub use overspill::tokio::{LocalRuntime, Runtime, TokioBuilder as Builder};
    pub use tokio::runtime::*;
}

/// tokio's `task`, with a bulkhead for each line that spawns.
pub mod task {
    pub use overspill::task::{allow_blocking, allow_blocking_in};
    pub use overspill::tokio::{JoinSet, block_in_place, spawn, spawn_blocking};
    pub use tokio::task::*;
}

/// What [`test`] expands to: tokio's attribute, which takes its `runtime::Builder` from one of these modules.
#[doc(hidden)]
pub mod __test {
    pub use tokio as plain;

    macro_rules! builders {
        ($($module:ident: $set:expr;)+) => {$(
            pub mod $module {
                pub use tokio::pin;

                pub mod runtime {
                    use overspill::tokio::TokioBuilder;
                    pub use tokio::runtime::*;

                    #[derive(Debug)]
                    pub enum Builder {}

                    impl Builder {
                        pub fn new_current_thread() -> TokioBuilder {
                            Self::with_option(TokioBuilder::new_current_thread())
                        }

                        pub fn new_multi_thread() -> TokioBuilder {
                            Self::with_option(TokioBuilder::new_multi_thread())
                        }

                        fn with_option(mut builder: TokioBuilder) -> TokioBuilder {
                            builder.overspill($set);
                            builder
                        }
                    }
                }
            }
        )+};
    }

    builders! {
        strict: |ours| ours.strict(true);
        lenient: |ours| ours;
        by_env: |ours| ours.strict_from_env();
    }
}
