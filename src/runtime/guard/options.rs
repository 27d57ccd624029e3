//! The options of a guarded tokio, and the sizes that follow from them.

use std::panic::Location;
use std::sync::Arc;

use crate::pool::ThreadOptions;
use crate::runtime::tuning::STANDSTILL;
use crate::sys;

/// Each costs a sleeping thread, and a look at its queue whenever a worker runs out of tasks.
pub(crate) const DEFAULT_SPARES: usize = 32;
/// tokio's own default for `max_blocking_threads`.
const CLOSURES: usize = 512;
/// Stands in that option until the user sets it.
const UNSET: usize = usize::MAX / 3;

pub(crate) type Hook = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct Options {
    /// From [`Options::with_defaults`].
    pub(crate) tokio: tokio::runtime::Builder,
    /// `None` for a current-thread runtime.
    pub(crate) workers: Option<usize>,
    pub(crate) spares: usize,
    pub(crate) hooks: Hooks,
    pub(crate) location: &'static Location<'static>,
}

/// The user's own, since tokio keeps only one of each.
#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) start: Option<Hook>,
    pub(crate) stop: Option<Hook>,
    pub(crate) park: Option<Hook>,
    pub(crate) unpark: Option<Hook>,
}

#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(super) is_multi_thread: bool,
    /// Apart from the spares.
    pub(crate) workers: usize,
    pub(super) spares: usize,
    /// The limit on tokio's blocking pool, to which `block_in_place` sends a worker.
    pool: usize,
    is_pool_ours: bool,
    /// How much of that pool diverted polls may take.
    pub(super) most_diverted: usize,
}

impl Size {
    /// How many of the pool's threads may be at work, beside `diverted` polls. Closures get more than
    /// tokio's 512, so that some which hang stop no others. But each may open a file, so they get only
    /// a little more while descriptors are few.
    pub(super) fn pool_beside(self, diverted: usize) -> usize {
        let wanted = || CLOSURES + sys::descriptor_limit() / 8 + diverted;
        if self.is_pool_ours { self.pool.min(wanted()) } else { self.pool }
    }

    /// How many of tokio's threads can be blocked in bulkheads, with its workers going on.
    pub(crate) fn most_away(self) -> usize {
        self.spares + self.most_diverted
    }
}

impl Options {
    /// Sets our defaults, which the user may then change.
    pub(crate) fn with_defaults(mut tokio: tokio::runtime::Builder) -> tokio::runtime::Builder {
        // An idle thread exits before it could be taken for a closure that hangs.
        tokio.enable_all().max_blocking_threads(UNSET).thread_keep_alive(STANDSTILL * 3 / 4);
        tokio
    }

    /// For a tokio that only stands beside an overspill runtime.
    pub(crate) fn beside(workers: usize, location: &'static Location<'static>) -> Self {
        Self {
            tokio: Self::with_defaults(tokio::runtime::Builder::new_multi_thread()),
            workers: Some(workers),
            spares: DEFAULT_SPARES,
            hooks: Hooks::default(),
            location,
        }
    }

    /// Gives tokio's blocking pool room for `temporary` threads beside its closures, as far as the
    /// system allows. A limit that the user has set is kept, and half of it is left to closures.
    pub(crate) fn fit(&mut self, temporary: usize) -> Size {
        let users_limit = self.number("max_blocking_threads: ").filter(|&limit| limit != UNSET);
        let (pool, most_diverted) = match users_limit {
            Some(limit) => (limit, limit / 2),
            None => {
                let stack_size = self.number("thread_stack_size: Some(");
                let stack_size = stack_size.unwrap_or_else(|| ThreadOptions::new().stack_size());
                let allowed = sys::thread_allowance(stack_size);
                let pool = temporary.saturating_add(CLOSURES).min(allowed.max(CLOSURES));
                (pool, temporary.min(allowed))
            }
        };
        self.tokio.max_blocking_threads(pool);
        let (is_multi_thread, workers) = (self.workers.is_some(), self.workers.unwrap_or(1));
        let spares = if is_multi_thread { self.spares } else { 0 };
        Size {
            is_multi_thread,
            workers,
            spares,
            pool,
            is_pool_ours: users_limit.is_none(),
            most_diverted,
        }
    }

    /// tokio's builder has no getters, but it shows these options in its `Debug` form.
    fn number(&self, after: &str) -> Option<usize> {
        let shown = format!("{:?}", self.tokio);
        let (_, rest) = shown.rsplit_once(after)?;
        rest.split([',', ')']).next()?.parse().ok()
    }
}
