//! How many threads and descriptors, and how much memory, the system allows this process.

use std::sync::RwLock;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// Beside its stack, a thread maps a guard page, a signal stack and its thread-locals.
const THREAD_OVERHEAD: usize = 64 * 1024;
/// A limit that leaves this many threads over is unlikely to have been used up by others.
const AMPLE_THREADS: usize = 1024;

/// The soft limit on open descriptors. A program may raise it at any time.
pub(crate) fn descriptor_limit() -> usize {
    limit(Resource::Nofile)
}

/// How many threads a runtime may start under the limits on processes and on memory. The rest is for
/// the program's other threads and its heap, whose exhaustion would abort it.
pub(crate) fn thread_allowance(stack_size: usize) -> usize {
    let by_address_space = match limit(Resource::As) {
        usize::MAX => usize::MAX,
        bytes => super::room_for_stacks(bytes) / 2,
    };
    // This limit counts only writable memory, so the space that a heap reserves takes none of it.
    let by_data = limit(Resource::Data) / 4 * 3;
    let stacks = by_address_space.min(by_data) / stack_size.saturating_add(THREAD_OVERHEAD);
    stacks.min(limit(Resource::Nproc).min(super::cgroup_limit("pids", &["pids.max"])) / 2)
}

/// How many more threads can be started now, up to `wanted`. The limits count those of other processes
/// too, so where one is low the only way to know is to try.
pub(crate) fn startable_threads(wanted: usize) -> usize {
    if thread_allowance(0) >= wanted.saturating_add(AMPLE_THREADS) {
        return wanted;
    }
    let gate = RwLock::new(());
    let started = thread::scope(|scope| {
        let _shut = gate.write();
        let start = |_: &usize| {
            let trial = thread::Builder::new().stack_size(THREAD_OVERHEAD);
            super::without_signals(|| trial.spawn_scoped(scope, || drop(gate.read()))).is_ok()
        };
        (0..wanted).take_while(start).count()
    });
    if started < wanted {
        // The kernel counts a thread for a moment after it has ended.
        thread::sleep(Duration::from_millis(5));
    }
    started
}

/// The memory that the process may use: the least of its own limits, its cgroup's, and what the machine has.
#[cfg(feature = "files")]
pub(crate) fn memory_limit() -> usize {
    let cgroup = super::cgroup_limit("memory", &["memory.max", "memory.limit_in_bytes"]);
    // The allocator reserves far more address space than it uses.
    let own = limit(Resource::Data).min(limit(Resource::As) / 2);
    own.min(cgroup).min(super::physical_memory())
}

pub(super) fn limit(resource: Resource) -> usize {
    getrlimit(resource).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
