//! How the crate starts a thread.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::{fmt, io};

use crate::unwind;

type Hook = Arc<dyn Fn(&mut dyn FnMut()) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct ThreadOptions {
    pub(crate) stack_size: Option<usize>,
    pub(crate) hook: Option<Hook>,
}

impl ThreadOptions {
    pub(crate) fn spawn(
        &self,
        name: &str,
        body: impl FnOnce() + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let mut builder = std::thread::Builder::new().name(name.to_owned());
        if let Some(size) = self.stack_size {
            builder = builder.stack_size(size);
        }
        let hook = self.hook.clone();
        builder.spawn(move || {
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
