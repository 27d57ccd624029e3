//! A snapshot of a thread that computes, taken by the thread itself in a signal handler.
//!
//! The signal comes from a timer on the thread's CPU clock. Linux expires such a timer as the thread
//! returns to user space, so the signal never finds it in a system call, and none fails with `EINTR`.
//! The handler only copies: it allocates nothing, waits for nothing, and does not unwind.

use std::ffi::{c_int, c_void};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;
use std::{mem, ptr};

use super::{LONGEST_COPY, Registers, Snapshot, Thread};

/// The first Linux with `CONFIG_POSIX_CPU_TIMERS_TASK_WORK`. Older ones expire a timer in the
/// clock's interrupt, which may come just as the thread enters a call.
const OLDEST_KERNEL: [u32; 2] = if cfg!(target_arch = "x86_64") { [5, 10] } else { [5, 16] };
/// Real-time signals that are left alone at each end. Programs count up from the first, and
/// valgrind, qemu and some profilers down from the last.
const SPARED_SIGNALS: c_int = 8;

/// The snapshots that are wanted. A timer's signal carries an index into this, never a pointer.
static REQUESTS: [Mutex<Option<Request>>; 64] = [const { Mutex::new(None) }; 64];

struct Request {
    thread: Thread,
    /// Its stack has room for the longest copy.
    snapshot: Snapshot,
    taken: bool,
}

/// A snapshot that has been asked for. Dropping this withdraws the request.
#[derive(Debug)]
pub(crate) struct Pending {
    index: usize,
    /// A `timer_t`, which is a pointer in name only.
    timer: Option<usize>,
}

impl Pending {
    /// Asks for a snapshot once the thread has computed for `after` more, which must not be zero.
    pub(crate) fn request(thread: &Thread, after: Duration) -> Option<Self> {
        let signal = signal()?;
        let (index, mut slot) = REQUESTS.iter().enumerate().find_map(|(index, slot)| {
            Some((index, slot.try_lock().ok().filter(|slot| slot.is_none())?))
        })?;
        let mut stack = Vec::new();
        stack.try_reserve_exact(LONGEST_COPY as usize).ok()?;
        let snapshot = Snapshot { stack, ..Snapshot::default() };
        *slot = Some(Request { thread: *thread, snapshot, taken: false });
        drop(slot);

        let mut pending = Self { index, timer: None };
        let after =
            libc::timespec { tv_sec: after.as_secs() as _, tv_nsec: after.subsec_nanos().into() };
        // It repeats, in case the handler finds its request locked.
        let times = libc::itimerspec { it_value: after, it_interval: after };
        // SAFETY: a `sigevent` may be all zeros, and every pointer is valid for its call.
        unsafe {
            let (mut event, mut timer) = (mem::zeroed::<libc::sigevent>(), ptr::null_mut());
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = thread.id.raw();
            event.sigev_signo = signal;
            event.sigev_value.sival_ptr = ptr::without_provenance_mut(index);
            if libc::timer_create(thread.id.cpu_clock(), &raw mut event, &raw mut timer) != 0 {
                return None;
            }
            pending.timer = Some(timer as usize);
            (libc::timer_settime(timer, 0, &raw const times, ptr::null_mut()) == 0)
                .then_some(pending)
        }
    }

    /// The snapshot, if the thread has taken it.
    pub(crate) fn get(&self) -> Option<Snapshot> {
        let slot = REQUESTS[self.index].try_lock().ok()?;
        slot.as_ref().filter(|request| request.taken).map(|request| request.snapshot.clone())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(timer) = self.timer {
            // SAFETY: the timer is this value's own.
            unsafe { libc::timer_delete(timer as libc::timer_t) };
        }
        *REQUESTS[self.index].lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// A signal that has our handler. It is looked for each time, since the program may take it over.
fn signal() -> Option<c_int> {
    static IS_HARMLESS: LazyLock<bool> = LazyLock::new(|| {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let numbers = release.split(|c: char| !c.is_ascii_digit());
        numbers.map_while(|number| number.parse::<u32>().ok()).ge(OLDEST_KERNEL)
    });
    let signals = libc::SIGRTMIN() + SPARED_SIGNALS..=libc::SIGRTMAX() - SPARED_SIGNALS;
    IS_HARMLESS.then(|| signals.rev().find(|&signal| claim(signal)))?
}

/// Installs the handler, unless the program handles the signal, ignores it, or blocks it to wait for it.
fn claim(signal: c_int) -> bool {
    /// A function may have several addresses, and this is the one that is installed.
    static HANDLER: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) = take_snapshot;
    if crate::sys::signals::is_blocked_by_program(signal) {
        return false;
    }
    // SAFETY: the structure may be all zeros, the pointers are valid for their calls, and the
    // handler is async-signal-safe.
    unsafe {
        let mut action = mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        if action.sa_sigaction != libc::SIG_DFL {
            return action.sa_sigaction == HANDLER as usize;
        }
        action.sa_sigaction = HANDLER as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigaction(signal, &raw const action, ptr::null_mut()) == 0
    }
}

extern "C" fn take_snapshot(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both to a handler with `SA_SIGINFO`, as does one that chains to this.
    let (index, context, pthread) = unsafe {
        let context = &(*context.cast::<libc::ucontext_t>()).uc_mcontext;
        ((*info).si_value().sival_ptr.addr(), context, libc::pthread_self() as usize)
    };
    // Trying a futex lock and releasing it are an atomic operation each, and at most a wake-up.
    let Some(Ok(mut slot)) = REQUESTS.get(index).map(Mutex::try_lock) else { return };
    let is_due = |request: &&mut Request| !request.taken && request.thread.pthread == pthread;
    let Some(request) = slot.as_mut().filter(is_due) else { return };
    let registers = registers(context);
    let (stack, len) = (&mut request.snapshot.stack, request.thread.stack_above(registers.sp));
    // SAFETY: those bytes are the live part of this thread's own stack, and the vector has room.
    unsafe {
        stack.as_mut_ptr().copy_from_nonoverlapping(registers.sp as *const u8, len);
        stack.set_len(len);
    }
    request.snapshot.registers = registers;
    request.taken = true;
}

#[cfg(target_arch = "x86_64")]
fn registers(context: &libc::mcontext_t) -> Registers {
    let [pc, sp, fp] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP]
        .map(|register| context.gregs[register as usize] as u64);
    Registers { pc, sp, fp: Some(fp), lr: None }
}

#[cfg(target_arch = "aarch64")]
fn registers(context: &libc::mcontext_t) -> Registers {
    let [.., fp, lr] = context.regs;
    Registers { pc: context.pc, sp: context.sp, fp: Some(fp), lr: Some(lr) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_that_the_program_uses_is_left_alone() {
        // The last that would be tried, so that no other test has it.
        let signal = libc::SIGRTMIN() + SPARED_SIGNALS;
        assert!(claim(signal) && claim(signal));
        // SAFETY: ignoring a signal that nothing sends.
        let ignore = || unsafe { libc::signal(signal, libc::SIG_IGN) };
        ignore();
        assert!(!claim(signal));
        assert_eq!(ignore(), libc::SIG_IGN);
    }
}
