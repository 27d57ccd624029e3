//! Which sleeps fail a test: only those that would be sleeps on any machine, however idle.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::THREAD_NAME;
use super::allowed::{self, Allowed};
use super::run::{Circumstances, Role, Sleep};
use crate::runtime::report::stall::{how_to_get_lines, short_name};
use crate::stacks::{Holder, Stack, Wait};
use crate::sys;

/// A wait for a lock is blocking once this many looks in a row have found that its holder cannot be
/// merely waiting for a CPU, or once it has gone on for this long.
const QUIET_LOOKS: u32 = 5;
const LOCK_LOOK: Duration = Duration::from_millis(1);
const LONGEST_LOCK_WAIT: Duration = Duration::from_secs(2);
/// Any other call on a file waits only if the cache or the journal happens to make it.
const SYNCS: [&str; 6] = ["fsync", "fdatasync", "sync", "syncfs", "msync", "sync_file_range"];
/// How their names begin. Their targets may be paths too.
const SOCKET_CALLS: [&str; 7] = ["recv", "sendto", "sendm", "connect", "accept", "poll", "ppoll"];

pub(super) enum Case {
    Sleep(Box<Sleep>),
    /// It is dropped once all cases before it have their verdicts.
    Mark(Sender<()>),
}

pub(super) struct Judge {
    allowed: Allowed,
    lock_waits: Vec<LockWait>,
}

struct LockWait {
    stack: Stack,
    circumstances: Circumstances,
    since: Instant,
    next_look: Instant,
    quiet_looks: u32,
    /// Those that came after it.
    marks: Vec<Sender<()>>,
}

impl Judge {
    pub(super) fn new(allowed: Allowed) -> Self {
        Self { allowed, lock_waits: Vec::new() }
    }

    /// Returns after the first failure, or when there will be no more cases.
    pub(super) fn run(mut self, docket: &Receiver<Case>, fail: impl FnOnce(String)) {
        loop {
            let patience = if self.lock_waits.is_empty() { Duration::MAX } else { LOCK_LOOK };
            let failure = match docket.recv_timeout(patience) {
                Ok(Case::Sleep(sleep)) => self.judge(*sleep),
                Ok(Case::Mark(mark)) => {
                    for wait in &mut self.lock_waits {
                        wait.marks.push(mark.clone());
                    }
                    None
                }
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if let Some(failure) = failure.or_else(|| self.look_at_locks()) {
                return fail(failure);
            }
        }
    }

    fn judge(&mut self, Sleep { sample, circumstances }: Sleep) -> Option<String> {
        let stack = sample.resolve();
        let is_async = circumstances.role == Role::Task
            || stack.is_on_tokio_worker().unwrap_or(circumstances.has_run_tasks);
        if !is_async || stack.is_announced() || stack.is_shared_by_tests() {
            return None;
        }
        if self.allowed.covers(&stack) {
            return None;
        }
        match stack.wait() {
            Wait::Deliberate if is_certain(&stack, circumstances.is_interruptible) => {
                Some(failure(stack, &circumstances))
            }
            Wait::ForLock => {
                let (since, next_look, marks) = (Instant::now(), Instant::now(), Vec::new());
                let wait =
                    LockWait { stack, circumstances, since, next_look, quiet_looks: 0, marks };
                self.lock_waits.push(wait);
                None
            }
            Wait::Deliberate | Wait::Incidental => None,
        }
    }

    fn look_at_locks(&mut self) -> Option<String> {
        let now = Instant::now();
        self.lock_waits.retain(|wait| wait.circumstances.goes_on());
        let wait = self.lock_waits.iter_mut().find(|wait| now >= wait.next_look)?;
        let is_quiet = !sys::is_any_thread_busy(THREAD_NAME);
        wait.quiet_looks = if is_quiet { wait.quiet_looks + 1 } else { 0 };
        wait.next_look = Instant::now() + LOCK_LOOK;
        let blocks = wait.quiet_looks >= QUIET_LOOKS || now - wait.since >= LONGEST_LOCK_WAIT;
        let blocks = blocks && wait.circumstances.goes_on();
        blocks.then(|| failure(wait.stack.clone(), &wait.circumstances))
    }
}

/// Whether the call waits for something other than the machine.
fn is_certain(stack: &Stack, is_interruptible: bool) -> bool {
    // On some file systems a wait for a file is interruptible too.
    let is_file = |path: &str| match std::fs::metadata(path) {
        Ok(metadata) => metadata.is_file() || metadata.is_dir(),
        Err(_) => path.starts_with('/'),
    };
    match stack.call {
        Some("futex" | "nanosleep" | "clock_nanosleep" | "wait4" | "waitid") => true,
        Some(call) if SYNCS.contains(&call) => true,
        Some(call) if SOCKET_CALLS.iter().any(|name| call.starts_with(name)) => is_interruptible,
        _ if stack.holder() == Holder::OfFile => is_interruptible,
        _ => is_interruptible && !stack.target.as_deref().is_some_and(is_file),
    }
}

fn failure(stack: Stack, Circumstances { task, .. }: &Circumstances) -> String {
    let stack = stack.without_root();
    let name = task.as_ref().map_or("a run".to_owned(), |task| short_name(Some(task)));
    let activity = stack.activity().unwrap_or_default();
    let mut text = format!("strict mode: {name} blocked its thread unannounced, {activity}{stack}");
    text.extend(task.iter().map(|task| format!("\n  in {task}")));
    text.extend(stack.lacks_lines().then(|| format!("\n  ({})", how_to_get_lines(&stack))));
    text += "\nawait it, or move it into `spawn_blocking` or `block_in_place`";
    text += "\nto accept it, wrap it in `allow_blocking`";
    if let Some(frame) = stack.culprit() {
        text += &format!(", or add `{}` to {}", allowed::name(frame.function()), allowed::FILE);
    }
    text
}
