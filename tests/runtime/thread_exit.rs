//! A thread-local whose destructor is slow.

use std::cell::Cell;

use crate::common::Gate;

struct Slow(Gate);

impl Drop for Slow {
    fn drop(&mut self) {
        self.0.wait();
    }
}

/// Makes this thread wait at `gate` when its thread-locals are dropped.
pub fn wait_at_thread_exit(gate: Gate) {
    thread_local!(static SLOW: Cell<Option<Slow>> = const { Cell::new(None) });
    SLOW.set(Some(Slow(gate)));
}
