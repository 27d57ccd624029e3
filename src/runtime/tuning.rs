//! Every constant that tunes rescue and bulkheads. Each names the benchmark that shows its effect.

use std::time::Duration;

// What a run is doing: see `activity`.

/// A thread that is asleep gets a second look after this long. Most contended locks are free again
/// sooner than a spare thread could arrive (`blocking-*`).
pub(crate) const CONFIRMATION: Duration = Duration::from_micros(20);
/// A run that has ended counts as blocked if it slept this long. A shorter sleep costs less than
/// moving the worker does (`all-block-*`).
pub(crate) const SHORTEST_BLOCK: Duration = Duration::from_micros(100);
/// Long enough for most page faults, and for tokio to start a thread in `block_in_place`.
pub(crate) const BRIEF_WAIT: Duration = Duration::from_millis(1);
/// The CPU time of a heavy run: above that of a run that copies its whole budget of bytes (`proxy-bulk`).
pub(crate) const HEAVY: Duration = Duration::from_millis(3);
/// Several of the kernel's time slices. A run that computes for this long is a stall, and on busy CPUs
/// a lock's holder gets this long to be scheduled again (`healthy-mutex`).
pub(crate) const LONG: Duration = Duration::from_millis(20);

// When the watchdog looks.

/// The time between looks at the workers, and so about the longest that a timer waits for a rescue.
/// The quick tick is the option `watchdog_tick`.
pub(crate) const TICK: Duration = Duration::from_millis(5);
/// How long ticks stay quick after a stall that no standby caught (`watchdog-ticks`).
pub(crate) const ALERT: Duration = Duration::from_millis(250);
/// A standby may have one false alarm for each tick that it saves, and this many in a burst. Past
/// that it rests (`busy-100-conns`).
pub(crate) const FALSE_ALARMS: u32 = 32;
/// How long a standby rests.
pub(crate) const REST: Duration = Duration::from_millis(50);
/// About as long as a spare takes to wake and clear a short backlog. The stalled thread's stack is
/// sampled only after that, since the spare may need the same CPU (`first-stall`).
pub(crate) const HEAD_START: Duration = Duration::from_micros(60);

// The runs that are away from the workers.

/// The time between sweeps, and the age at which a run is first looked at.
pub(crate) const SWEEP: Duration = Duration::from_millis(10);
/// Bounds the time that a sweep takes from the watching of the workers (`route-hangs`).
pub(crate) const LOOKS_PER_SWEEP: usize = 64;
/// A diverted run holds nobody up, so it is reported only once it has taken this long. It is also the
/// time between looks at announced work, and the most that a lock's holder gets in a throttled process.
pub(crate) const HANG: Duration = Duration::from_millis(250);
/// Announced work hangs, and a bulkhead is stuck, once it has not moved at all for this long.
pub(crate) const STANDSTILL: Duration = Duration::from_secs(2);
/// Work that goes on for this long may never end, and no longer keeps an entrance shut: a run that has
/// used this much CPU time, or tasks that have kept taking their bulkhead's threads back.
pub(crate) const ENDLESS: Duration = Duration::from_millis(500);

// The profile of stalled time (`stacks-*`).

/// This many of a task's stalls in a row are followed from their start, and then one in each period.
pub(crate) const FOLLOW_BURST: u32 = 16;
pub(crate) const FOLLOW_PERIOD: Duration = Duration::from_millis(500);
/// A sweep picks one of each bulkhead's other runs this often, to stand for those that are not sampled.
pub(crate) const PICK_PERIOD: Duration = Duration::from_millis(100);
/// The time between a followed run's samples is up to this part of its age, within these bounds.
pub(crate) const SAMPLING_PARTS: u32 = 8;
pub(crate) const SAMPLING_GAP: Duration = SWEEP;
pub(crate) const LONGEST_SAMPLING_GAP: Duration = Duration::from_millis(1 << 13);
/// They bound the time that a round of samples takes from the watching of the workers. A thread that is
/// still in the same sleep costs a look at its CPU clock, and no stack.
pub(crate) const LOOKS_PER_SAMPLING: usize = 256;
pub(crate) const STACKS_PER_SAMPLING: usize = 8;

// Bulkheads.

/// A blocked run adds this to a score and a clean one takes 1 off, so a score rises when more than one
/// run in eight blocks (`blocking-*`).
pub(crate) const BLOCKED_RUN: u8 = 7;
/// The score at which a bulkhead's runs are diverted: three blocked runs close together.
pub(crate) const MARKED: u8 = 2 * BLOCKED_RUN + 1;
/// The highest score, which bounds how many clean runs it takes to be rid of a mark.
pub(crate) const HIGHEST_SCORE: u8 = 64;
/// For each core, how much computing may enter a bulkhead between two sweeps while it awaits something
/// else first. Eight times what the core can do keeps that busy (`route-pool-computes`).
pub(crate) const EXPECTED_PER_SWEEP: Duration = SWEEP.saturating_mul(8);
/// Sizes a bulkhead's share of threads. More would serve a slow route faster, until its threads took
/// the CPU from the other routes (`route-share`).
pub(crate) const FULL_SHARE: usize = 1024;
/// Within the reserve, a bulkhead may hold this fraction of the free threads, and at least one.
pub(crate) const RESERVE_PARTS: usize = 256;
/// By default, the closures that `spawn_blocking` runs at once. The fewest leaves one call its 512 beside
/// the reserve.
pub(crate) const FEWEST_CLOSURES: usize = 684;
pub(crate) const MOST_CLOSURES: usize = 4096;
