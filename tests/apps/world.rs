//! What the parts of one running app share, with each other and with the test.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Semaphore;

use crate::app::MOST_PARTS;
use crate::common::Gate;
use crate::way::Way;

pub struct World {
    pub way: Way,
    /// The middleware's.
    pub pool: Semaphore,
    /// Those that steps take.
    pub permits: Semaphore,
    pub async_mutex: tokio::sync::Mutex<()>,
    pub mutex: Mutex<()>,
    pub outage: Outage,
    pub ledger: Ledger,
}

impl World {
    pub fn new(way: Way) -> Self {
        Self {
            way,
            pool: Semaphore::new(10),
            permits: Semaphore::new(3),
            async_mutex: tokio::sync::Mutex::new(()),
            mutex: Mutex::new(()),
            outage: Outage::default(),
            ledger: Ledger::default(),
        }
    }
}

/// The time during which hangs hang. Before and after it, they return at once.
#[derive(Default)]
pub struct Outage {
    is_on: AtomicBool,
    gate: Gate,
    victims: [AtomicUsize; MOST_PARTS],
}

impl Outage {
    pub fn begin(&self) {
        self.is_on.store(true, SeqCst);
    }

    pub fn end(&self) {
        self.is_on.store(false, SeqCst);
        self.gate.open();
    }

    pub fn hang(&self, part: usize) {
        if self.is_on.load(SeqCst) {
            self.victims[part].fetch_add(1, SeqCst);
            self.gate.wait();
        }
    }

    pub fn spin(&self, part: usize) {
        if self.is_on.load(SeqCst) {
            self.victims[part].fetch_add(1, SeqCst);
        }
        while self.is_on.load(SeqCst) {
            std::hint::spin_loop();
        }
    }

    /// How many have come to this part's hang.
    pub fn victims(&self, part: usize) -> usize {
        self.victims[part].load(SeqCst)
    }
}

/// Counts handlers, jobs and the tasks that they spawn.
#[derive(Debug, Default)]
pub struct Ledger {
    begun: AtomicUsize,
    finished: AtomicUsize,
    dropped_halfway: AtomicUsize,
}

impl Ledger {
    pub async fn count(&self, work: impl Future<Output = ()>) {
        self.begun.fetch_add(1, SeqCst);
        let mut ending = CountOnDrop(&self.dropped_halfway);
        work.await;
        ending.0 = &self.finished;
    }

    /// Whether all that has begun has finished.
    pub fn is_balanced(&self) -> bool {
        self.begun.load(SeqCst) == self.finished.load(SeqCst)
    }
}

struct CountOnDrop<'a>(&'a AtomicUsize);

impl Drop for CountOnDrop<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}
