//! How the crate starts a thread.

use std::sync::Arc;
use std::{fmt, io};

use crate::sync::thread::{self, JoinHandle};
use crate::{sys, unwind};

type Hook = Arc<dyn Fn(&mut dyn FnMut()) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct ThreadOptions {
    pub(crate) stack_size: Option<usize>,
    pub(crate) hook: Option<Hook>,
    /// A thread inherits its starter's pin, and any thread may start one, so each resets it.
    pub(super) cpus: Arc<sys::Cpus>,
}

impl ThreadOptions {
    pub(crate) fn new() -> Self {
        Self { stack_size: None, hook: None, cpus: Arc::new(sys::Cpus::of_process()) }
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
    ) -> io::Result<JoinHandle<()>> {
        let mut builder = thread::Builder::new().name(name.to_owned());
        if let Some(size) = self.stack_size {
            builder = builder.stack_size(size);
        }
        let (hook, cpus) = (self.hook.clone(), self.cpus.clone());
        builder.spawn(move || {
            cpus.apply();
            let mut body = Some(body);
            let mut run_once = || body.take().map_or((), |body| body());
            if let Some(hook) = hook {
                unwind::contain(|| hook(&mut run_once));
            }
            // Work has been promised to this thread, even if the hook panicked or forgot it.
            run_once();
        })
    }
}

impl fmt::Debug for ThreadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadOptions")
            .field("stack_size", &self.stack_size)
            .finish_non_exhaustive()
    }
}
