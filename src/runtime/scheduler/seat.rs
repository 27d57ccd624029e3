//! The *seat*: a state word that says which run a worker is in, and through which the worker changes hands.
//!
//! ```text
//!          enter            flag              take
//!  idle ---------> running ------> flagged ---------> idle, with a new holder
//!    ^--- leave -----'                |
//!    '------------- reclaim ----------'
//! ```
//!
//! Only the holder changes an idle word. Out of `flagged`, the holder, the standby and a spare race
//! with one compare-and-swap each, so exactly one thread holds the worker afterwards.

use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};

const RUNNING: u64 = 1;
const FLAGGED: u64 = 2;
/// Bits 2..32 count runs, and wrap. Bits 32..64 hold the running task's key.
const ONE_RUN: u64 = 4;
const RUN_COUNT: u64 = 0xffff_fffc;

#[derive(Default)]
pub(crate) struct Seat {
    word: AtomicU64,
    /// A spare thread is on its way, and will take whichever run is flagged when it arrives.
    spare_coming: AtomicBool,
}

/// One run of one task: a value of the state word, without its flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Run(u64);

impl Run {
    pub(crate) fn is_running(self) -> bool {
        self.0 & RUNNING != 0
    }

    pub(crate) fn task(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn runs_since(self, earlier: Run) -> u32 {
        (((self.0 & RUN_COUNT).wrapping_sub(earlier.0 & RUN_COUNT) & RUN_COUNT) / ONE_RUN) as u32
    }

    /// How many runs have begun in all, given a `count` from less than a wrap ago.
    pub(crate) fn total(self, count: u64) -> u64 {
        count + u64::from(self.runs_since(Self(count.wrapping_mul(ONE_RUN))))
    }

    fn ended(self) -> u64 {
        self.0 & RUN_COUNT
    }
}

impl Seat {
    /// Begins a run. Only the holder may call this.
    #[inline]
    pub(crate) fn enter(&self, task: u32) -> Run {
        let count = (self.word.load(Ordering::Relaxed) + ONE_RUN) & RUN_COUNT;
        let run = u64::from(task) << 32 | count | RUNNING;
        // Release: pairs with `look` and `take`, which see all that the holder did until now.
        self.word.store(run, Ordering::Release);
        Run(run)
    }

    /// Ends a run. False if it was flagged: the caller must try to [`reclaim`](Self::reclaim).
    #[inline]
    pub(crate) fn leave(&self, run: Run) -> bool {
        self.swap(run.0, run.ended()).is_ok()
    }

    /// Ends a flagged run, and makes the caller the holder. False if another thread came first.
    pub(crate) fn reclaim(&self, run: Run) -> bool {
        self.swap(run.0 | FLAGGED, run.ended()).is_ok()
    }

    pub(crate) fn look(&self) -> Run {
        Run(self.word.load(Ordering::Acquire) & !FLAGGED)
    }

    /// Lets a spare take the worker during this run. False if the run is over.
    pub(crate) fn flag(&self, run: Run) -> bool {
        self.swap(run.0, run.0 | FLAGGED).err().is_none_or(|word| word == run.0 | FLAGGED)
    }

    /// For whoever has flagged a run. True if the caller must send a spare, or else [`recall`](Self::recall).
    pub(crate) fn call_spare(&self) -> bool {
        // AcqRel here and below: a spare that lowers the flag after this sees the flagged run.
        !self.spare_coming.swap(true, Ordering::AcqRel)
    }

    pub(crate) fn recall(&self) {
        self.spare_coming.swap(false, Ordering::AcqRel);
    }

    /// For a spare that has arrived. Makes it the holder, if the worker is in a flagged run.
    pub(crate) fn take(&self) -> bool {
        self.recall();
        self.reclaim(self.look())
    }

    #[inline]
    fn swap(&self, from: u64, to: u64) -> Result<u64, u64> {
        self.word.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire)
    }
}
