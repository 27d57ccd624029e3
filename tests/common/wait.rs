//! Waiting for conditions, and blocking until a test says so. It needs only std.

use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub const MS: Duration = Duration::from_millis(1);
/// How long a test waits for what should happen at once. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        thread::sleep(MS);
    }
}

/// Blocks threads until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<(bool, usize)>, Condvar)>);

impl Gate {
    pub fn wait(&self) {
        let mut state = self.0.0.lock().unwrap();
        state.1 += 1;
        drop(self.0.1.wait_timeout_while(state, 2 * PATIENCE, |state| !state.0).unwrap());
    }

    /// How many have come to it so far.
    pub fn arrived(&self) -> usize {
        self.0.0.lock().unwrap().1
    }

    pub fn is_open(&self) -> bool {
        self.0.0.lock().unwrap().0
    }

    pub fn open(&self) {
        self.0.0.lock().unwrap().0 = true;
        self.0.1.notify_all();
    }
}
