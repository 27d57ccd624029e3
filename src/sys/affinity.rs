//! The CPUs that a thread runs on.

#[cfg(target_os = "linux")]
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Those that this thread may use.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    let cpus = sched_getaffinity(None)
        .map(|set| (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect());
    #[cfg(not(target_os = "linux"))]
    let cpus = core_affinity::get_core_ids().map(|all| all.iter().map(|cpu| cpu.id).collect());
    cpus.unwrap_or_default()
}

/// Keeps this thread on one of them. False if the OS refuses.
#[cfg(target_os = "linux")]
pub(crate) fn pin(cpu: usize) -> bool {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).is_ok()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn pin(cpu: usize) -> bool {
    core_affinity::set_for_current(core_affinity::CoreId { id: cpu })
}
