use std::io;
use std::ops::{Deref, DerefMut};

use crate::pool::{IoPool, Pool};
use crate::runtime::Handle;

/// Where a [`Service`](super::Service) waits for the disk. What the kernel has in its cache is
/// read on the connection's own thread, whichever this is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Disk {
    /// A fixed set of threads. Its priority threads take STAT and LIST. A full queue slows clients.
    Io(IoPool),
    /// A plain pool, whose threads come and go.
    Pool(Pool),
    /// No pool: the connection blocks, and its worker spills over to a temporary thread.
    InPlace,
}

impl Disk {
    pub(super) fn urgent(&self) -> Self {
        if let Self::Io(pool) = self { Self::Io(pool.urgent()) } else { self.clone() }
    }

    pub(super) async fn run<T: Send + 'static>(
        self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        match self {
            Self::Io(pool) => Ok(pool.spawn_async(job).await?.await?),
            Self::Pool(pool) => Ok(pool.spawn_async(job).await?.await?),
            Self::InPlace => Ok(crate::block_in_place(job)),
        }
    }

    /// Drops `value` on the pool, and does not wait for that.
    fn discard(&self, value: impl Send + 'static) {
        let job = move || drop(value);
        let refused = match self {
            Self::Io(pool) => pool.try_spawn(job).err(),
            Self::Pool(pool) => pool.try_submit(job).err(),
            Self::InPlace => return crate::block_in_place(job),
        };
        if let (Some(refused), Ok(runtime)) = (refused, Handle::try_current()) {
            runtime.spawn(self.clone().run(refused.into_inner()));
        }
    }
}

/// Something whose destructor may wait for the disk.
pub(super) trait BlockingDrop: Send + 'static {
    /// Whether dropping it now would wait.
    fn drop_would_block(&self) -> bool;
}

/// Sends its value to the [`Disk`]'s threads to be dropped, if dropping it here would block.
pub(super) struct DropOnPool<T: BlockingDrop>(Option<T>, Disk);

impl<T: BlockingDrop> DropOnPool<T> {
    pub(super) fn new(value: T, disk: Disk) -> Self {
        Self(Some(value), disk)
    }

    /// For code that is already on the pool, and so may block.
    pub(super) fn into_inner(mut self) -> T {
        self.0.take().expect("present until it is consumed")
    }
}

impl<T: BlockingDrop> Deref for DropOnPool<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("present until it is consumed")
    }
}

impl<T: BlockingDrop> DerefMut for DropOnPool<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("present until it is consumed")
    }
}

impl<T: BlockingDrop> Drop for DropOnPool<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take().filter(T::drop_would_block) {
            self.1.discard(value);
        }
    }
}
