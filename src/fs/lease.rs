//! Files on which another program, such as Samba or an NFS server, holds a lease.

use std::io;
use std::time::{Duration, Instant};

/// Linux gives the holder 45 s by default, and then takes the lease away.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

/// Repeats `attempt` while a lease keeps it from opening its file. The first try asks the holder to
/// let go. No thread waits meanwhile, so any number of requests for that file leave the pool to others.
pub(crate) async fn despite_leases<T, F>(mut attempt: impl FnMut() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let mut wait = LeaseWait::default();
    loop {
        match attempt().await {
            Ok(done) => return Ok(done),
            Err(error) => crate::time::sleep(wait.pause_after(error)?).await,
        }
    }
}

/// When the first try met the lease.
#[derive(Default)]
pub(crate) struct LeaseWait(Option<Instant>);

impl LeaseWait {
    /// How long to pause before the next try, unless `error` is final.
    pub(crate) fn pause_after(&mut self, error: io::Error) -> io::Result<Duration> {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error);
        }
        let waited = self.0.get_or_insert_with(Instant::now).elapsed();
        if waited > LONGEST_WAIT {
            let why = format!("another program has kept a lease on the file for {LONGEST_WAIT:?}");
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
        }
        Ok(waited.clamp(PAUSES.0, PAUSES.1))
    }
}
