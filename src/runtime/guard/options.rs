//! The options of a guarded tokio, and the sizes that follow from them.

use std::{env, io};

use super::hooks::Hooks;
use crate::error::require;
use crate::pool::ThreadOptions;
use crate::runtime::tuning::{FEWEST_CLOSURES, STANDSTILL};
use crate::runtime::{Mode, report};
use crate::sys;

/// Each costs a sleeping thread, and a look at its queue whenever a worker runs out of tasks (`guarded-spares`).
const DEFAULT_SPARES: usize = 32;
/// tokio's own default for `max_blocking_threads`.
const CLOSURES: usize = 512;
/// Of the threads that the system leaves beside the workers, one in this many may be a spare.
const SPARES_PART: usize = 4;

/// tokio's builder has no getters, so what the guard must know or change is kept beside it.
pub(crate) struct Options {
    pub(crate) tokio: tokio::runtime::Builder,
    is_multi_thread: bool,
    pub(crate) workers: Option<usize>,
    pub(crate) spares: usize,
    pub(crate) max_blocking_threads: Option<usize>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) has_keep_alive: bool,
    pub(crate) hooks: Hooks,
}

#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(in crate::runtime) mode: Mode,
    pub(crate) is_multi_thread: bool,
    /// Our own runtime only stands behind tokio, and is not what the program runs on.
    pub(crate) is_alone: bool,
    /// Apart from the spares.
    pub(crate) workers: usize,
    pub(super) spares: usize,
    /// The limit on tokio's blocking pool, to which `block_in_place` sends a worker.
    pool: usize,
    pub(super) is_pool_ours: bool,
    /// How much of that pool diverted polls may take.
    pub(super) most_diverted: usize,
}

impl Size {
    /// Closures get more than tokio's 512 threads, so that some which hang stop no others. But each may
    /// open a file, so they get only a third more while descriptors are few.
    pub(crate) fn most_closures(self) -> usize {
        (CLOSURES + sys::descriptor_limit() / 8).max(FEWEST_CLOSURES)
    }

    /// How many of the pool's threads may be at work, beside `diverted` polls.
    pub(super) fn pool_beside(self, diverted: usize) -> usize {
        if self.is_pool_ours { self.pool.min(self.most_closures() + diverted) } else { self.pool }
    }

    /// How many of tokio's threads can be blocked in bulkheads, with its workers going on.
    pub(crate) fn most_away(self) -> usize {
        self.spares + self.most_diverted
    }
}

impl Options {
    pub(crate) fn new(tokio: tokio::runtime::Builder, is_multi_thread: bool) -> Self {
        Self {
            tokio,
            is_multi_thread,
            workers: None,
            spares: DEFAULT_SPARES,
            max_blocking_threads: None,
            stack_size: None,
            has_keep_alive: false,
            hooks: Hooks::default(),
        }
    }

    /// Sizes tokio for `temporary` threads beside its closures, as far as the system allows.
    pub(in crate::runtime) fn fit(
        &mut self,
        mut mode: Mode,
        temporary: usize,
        is_alone: bool,
    ) -> io::Result<Size> {
        let is_multi_thread = self.is_multi_thread;
        let workers = if is_multi_thread { self.count_workers()? } else { 1 };
        require(self.spares <= 4096, "spares", "at most 4096")?;
        let stack_size = self.stack_size.unwrap_or_else(|| ThreadOptions::new().stack_size());
        let allowed = sys::thread_allowance(stack_size);
        let wanted = if mode == Mode::On && is_multi_thread { self.spares.min(allowed) } else { 0 };
        let own_threads = if is_multi_thread { workers } else { 0 };
        let room = if mode == Mode::Off { usize::MAX } else { room_beside(own_threads, wanted) };
        let (spares, allowed) = (wanted.min(room / SPARES_PART), allowed.min(room / 2));
        if room < SPARES_PART {
            report::print(
                "overspill: tokio is not guarded, since the limit on threads leaves too few\n",
            );
            mode = Mode::Off;
        }
        let is_pool_ours = mode == Mode::On && self.max_blocking_threads.is_none();
        let (pool, most_diverted) = match self.max_blocking_threads {
            // The user's limit is kept. Closures may wait for each other, so they keep half of it, and all of a small one.
            Some(limit) => (limit, limit.saturating_sub(8) / 2),
            None if mode != Mode::On => (CLOSURES, 0),
            None => {
                let pool = temporary.saturating_add(CLOSURES).min(allowed.max(CLOSURES));
                (pool, temporary.min(allowed))
            }
        };
        self.tokio.worker_threads(workers + spares).max_blocking_threads(pool);
        if mode != Mode::Off && !self.has_keep_alive {
            // An idle thread exits before it could be taken for a closure that hangs.
            self.tokio.thread_keep_alive(STANDSTILL * 3 / 4);
        }
        Ok(Size {
            mode,
            is_multi_thread,
            is_alone,
            workers,
            spares,
            pool,
            is_pool_ours,
            most_diverted,
        })
    }

    fn count_workers(&self) -> io::Result<usize> {
        if let Some(workers) = self.workers {
            require(workers > 0, "worker_threads", "at least 1")?;
            return Ok(workers);
        }
        let Some(text) = env::var_os("TOKIO_WORKER_THREADS") else { return Ok(sys::cpu_count()) };
        let workers = text.to_str().and_then(|text| text.parse().ok()).unwrap_or(0);
        require(
            workers > 0,
            "TOKIO_WORKER_THREADS",
            &format!("a number above 0, and not {text:?}"),
        )?;
        Ok(workers)
    }
}

/// How many threads can be started beside the workers; or no limit, if there is ample room for `spares`.
/// tokio does not notice if one of its workers gets no thread.
fn room_beside(workers: usize, spares: usize) -> usize {
    let wanted = workers.saturating_add(SPARES_PART * spares.max(1));
    match sys::startable_threads(wanted) {
        all if all == wanted => usize::MAX,
        fewer => fewer.saturating_sub(workers),
    }
}
