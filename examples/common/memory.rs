//! Gives freed memory back to the system. Left to itself, glibc keeps most of what a burst has used.

use std::ffi::c_int;
use std::time::Duration;
use std::{io, thread};

use rustix::thread::clock_nanosleep_relative;
use rustix::time::{ClockId, clock_gettime};

/// The CPU time after which there may be something to give back.
const WORK: Duration = Duration::from_millis(10);
/// The pauses before the trims that follow. The last comes after idle threads have exited.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

const M_TRIM_THRESHOLD: c_int = -1;
const M_MMAP_THRESHOLD: c_int = -3;

#[expect(unsafe_code, reason = "glibc's own calls")]
// SAFETY: both take only integers, and lock what they change.
unsafe extern "C" {
    safe fn mallopt(option: c_int, value: c_int) -> c_int;
    safe fn malloc_trim(pad: usize) -> c_int;
}

/// Starts a thread that trims the heaps after the process has worked, and never wakes while it is idle.
pub fn keep_trimmed() -> io::Result<()> {
    // A trim leaves the free end of each thread's heap, which by default may grow to 64 MiB.
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
    // Setting one stops the other from adapting, and every buffer over 128 KiB would be mapped anew.
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    thread::Builder::new().name("trim".into()).spawn(trim_after_work).map(drop)
}

fn trim_after_work() {
    let mut seen = others_cpu_time();
    loop {
        let left = (seen + WORK).saturating_sub(others_cpu_time());
        let _ =
            left.try_into().map(|left| clock_nanosleep_relative(ClockId::ProcessCPUTime, &left));
        seen = others_cpu_time();
        for pause in PAUSES {
            thread::sleep(pause);
            malloc_trim(0);
        }
    }
}

/// Without this thread's, or one long trim would call for the next.
fn others_cpu_time() -> Duration {
    let read = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    read(ClockId::ProcessCPUTime).saturating_sub(read(ClockId::ThreadCPUTime))
}
