//! How many threads and descriptors, and how much memory, the system allows this process.

use rustix::process::{Resource, getrlimit};

/// Beside its stack, a thread maps a guard page, a signal stack and its thread-locals.
const THREAD_OVERHEAD: usize = 64 * 1024;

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
