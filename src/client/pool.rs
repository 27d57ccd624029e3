//! The pool: lends connections, and carries out what its [`State`] decides.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, io, mem};

use super::shards::Shards;
use super::state::{Entered, State};
use super::{Builder, Connector, Stats, Tcp};
use crate::runtime::{Handle, budget};
use crate::sync::{Mutex, Process};
use crate::wait::Ticket;
use crate::{counters, time};

/// How many times per idle timeout the pool searches for expired connections.
const REAPS: u32 = 8;

/// Keeps connections open between uses. Clones share the pool; dropping the last closes its idle
/// connections.
///
/// A caller takes an idle connection from its thread's shard or, failing that, from any other. If
/// there is none it waits in line for a dial or for a returned connection, whichever comes first.
/// The pool never sends a request, so it never sends one twice.
///
/// It dials on the runtime that it was built with. Once that has shut down, it closes the connections
/// made there, and moves to the runtime of the next caller that needs a dial. So it can live in a static.
///
/// In a forked child it lends nothing, and leaves its parent's connections alone.
///
/// ```
/// use overspill::client::{Pool, Tcp};
///
/// # let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
/// # let addr = listener.local_addr()?.to_string();
/// # overspill::block_on(async {
/// let pool = Pool::builder().build(Tcp::new())?;
/// pool.get(&addr).await?.release();
///
/// let again = pool.get(&addr).await?;
/// assert!(again.is_reused());
/// assert_eq!(pool.stats().dials, 1);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
pub struct Pool<C: Connector = Tcp>(Arc<Owner<C>>);

/// Idle connections keep `Shared` alive, so it takes another count to tell when to close them.
struct Owner<C: Connector>(Arc<Shared<C>>);

struct Shared<C: Connector> {
    connector: C,
    shards: Shards<C::Key, Lease<C>>,
    state: Mutex<State<C::Key, Lease<C>>>,
    options: Builder,
    /// Read it through [`Shared::runtime`].
    runtime: Mutex<Handle>,
    process: Process,
}

/// A connection on loan. It derefs to the connection.
///
/// Call [`release`](Self::release) when an exchange is complete. Dropping it closes the connection,
/// so one that a cancelled or panicking caller left halfway is never lent again.
pub struct Lease<C: Connector>(Box<Open<C>>);

struct Open<C: Connector> {
    // First, so that it is closed before its permit goes to another.
    conn: C::Conn,
    /// In an `Arc` of its own, so that `release` can hold the pool without touching a shared count.
    permit: Arc<Permit<C>>,
    reused: bool,
}

/// Counts one connection as open for its destination, until it is dropped.
struct Permit<C: Connector> {
    key: C::Key,
    pool: Arc<Shared<C>>,
    /// Where the connection was dialled. Its socket works only while this runs.
    runtime: Handle,
}

/// The error of a dial whose runtime has shut down. A caller on another runtime tries again there.
#[derive(Debug)]
pub(crate) struct RuntimeGone;

impl Pool {
    /// Options for a pool, whatever its connector.
    pub fn builder() -> Builder {
        Builder::new()
    }
}

impl<C: Connector> Pool<C> {
    pub(super) fn new(options: Builder, connector: C, runtime: Handle) -> Self {
        let (shards, state) = (Shards::new(options.shards), Mutex::new(State::new(options.limits)));
        let process = Process::current();
        Self(Arc::new(Owner(Arc::new(Shared {
            connector,
            shards,
            state,
            options,
            runtime: Mutex::new(runtime),
            process,
        }))))
    }

    /// A connection to `key`. Cancelling loses no connection, and leaves the limits as they were.
    ///
    /// # Errors
    /// A failed dial's; `TimedOut` after the [wait timeout](Builder::wait_timeout); or `WouldBlock`
    /// if [too many](Builder::max_waiting) already wait.
    pub async fn get<Q>(&self, key: &Q) -> io::Result<Lease<C>>
    where
        Q: Hash + Eq + ToOwned<Owned = C::Key> + ?Sized,
        C::Key: Borrow<Q>,
    {
        self.check_process()?;
        budget::cooperate().await;
        match self.take_idle(key) {
            Some(lease) => Ok(lease),
            // Boxed, so that callers' futures stay small.
            None => Box::pin(self.wait(key.to_owned())).await,
        }
    }

    /// The pool's counts.
    pub fn stats(&self) -> Stats {
        self.0.0.state.lock().stats(&self.0.0.shards)
    }

    #[inline]
    pub(crate) fn check_process(&self) -> io::Result<()> {
        if self.is_inherited() {
            return Err(io::Error::other("a forked child needs a pool or a client of its own"));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.0.process.is_inherited()
    }

    #[inline]
    pub(crate) fn take_idle<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Lease<C>>
    where
        C::Key: Borrow<Q>,
    {
        let pool = &self.0.0;
        loop {
            let mut lease = pool.shards.take(pool.home(), key)?;
            lease.0.reused = true;
            if pool.is_usable(&mut lease) {
                return Some(lease);
            }
        }
    }

    async fn wait(&self, key: C::Key) -> io::Result<Lease<C>> {
        let mut waiter = Waiter { pool: &self.0.0, key, ticket: None, queued: false };
        self.in_time(poll_fn(|cx| waiter.poll(cx.waker()))).await
    }

    /// Applies the wait timeout.
    pub(crate) async fn in_time<T>(
        &self,
        served: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let timeout = self.0.0.options.wait_timeout;
        time::timeout(timeout, served).await.unwrap_or_else(|_| {
            self.0.0.state.lock().counts.timeouts += 1;
            Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no connection within {timeout:?}"),
            ))
        })
    }
}

/// For the HTTP client, which shares the connections that it is lent.
#[cfg(feature = "http")]
impl<C: Connector> Pool<C> {
    pub(crate) fn limits(&self) -> super::state::Limits {
        self.0.0.options.limits
    }

    pub(crate) fn runtime(&self) -> Handle {
        self.0.0.runtime()
    }

    /// Whether any connection to `key` is lent, idle or being dialled.
    pub(crate) fn is_open_to(&self, key: &C::Key) -> bool {
        self.0.0.state.lock().is_open_to(key)
    }
}

pub(crate) fn too_many_wait() -> io::Error {
    let full = "`max_waiting` callers already wait for this destination";
    io::Error::new(io::ErrorKind::WouldBlock, full)
}

impl RuntimeGone {
    /// Whether `error` is this one, and the caller has a runtime on which to dial instead.
    pub(crate) fn can_retry(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>()) && Handle::is_running_here()
    }
}

impl fmt::Display for RuntimeGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the runtime has shut down")
    }
}

impl std::error::Error for RuntimeGone {}

impl<C: Connector> Shared<C> {
    /// Where dials and the reaper run. If that has shut down, the caller's runtime takes its place.
    fn runtime(&self) -> Handle {
        let runtime = self.runtime.lock().clone();
        if !runtime.is_closed() {
            return runtime;
        }
        let successor = runtime.or_current();
        if !successor.is_closed() {
            *self.runtime.lock() = successor.clone();
        }
        successor
    }

    /// This thread's shard.
    #[inline]
    fn home(&self) -> usize {
        counters::thread_number() % self.shards.len()
    }

    #[inline]
    fn is_usable(&self, lease: &mut Lease<C>) -> bool {
        let alive = !lease.0.permit.runtime.is_closed()
            && (!lease.0.reused || self.connector.is_alive(lease));
        if !alive {
            self.state.lock().counts.dead += 1;
        }
        alive
    }

    /// Changes the state, and then does the work that was deferred until its lock was released.
    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State<C::Key, Lease<C>>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        // Each failure may begin the next waiter's dial. Left to `Dial`'s destructor, that would recurse.
        while !state.deferred.dial.is_empty()
            && self.runtime().is_closed()
            && let Some((key, _)) = state.deferred.dial.pop()
        {
            state.dial_failed(&self.shards, &key, Ticket::next(), io::Error::other(RuntimeGone));
        }
        let deferred = mem::take(&mut state.deferred);
        drop(state);
        for (key, began) in deferred.dial {
            let runtime = self.runtime();
            let dial =
                Dial { pool: self.clone(), runtime: runtime.clone(), key, began, outcome: None };
            runtime.spawn(dial.run());
        }
        if deferred.start_reaping {
            let reaper = Reaper { pool: Arc::downgrade(self) };
            self.runtime().spawn(reaper.run(self.options.idle_timeout));
        }
        deferred.wake.into_iter().for_each(Waker::wake);
        deferred.close.into_iter().for_each(|mut idle| self.connector.before_close(&mut idle));
        result
    }
}

/// Closes connections that have been idle too long. It runs while any connection is idle.
struct Reaper<C: Connector> {
    /// Weak, so that a dropped pool is freed at once. Empty once the reaper has finished.
    pool: Weak<Shared<C>>,
}

impl<C: Connector> Reaper<C> {
    async fn run(mut self, timeout: Duration) {
        loop {
            time::sleep(timeout / REAPS).await;
            let Some(pool) = self.pool.upgrade() else { return };
            let cutoff = time::now().checked_sub(timeout - timeout / REAPS);
            let any_left = pool.update(|state| state.reap(&pool.shards, cutoff));
            if !any_left {
                self.pool = Weak::new();
                return;
            }
        }
    }
}

/// An unfinished reaper is dropped when its runtime shuts down, which ends the idle connections' use too.
impl<C: Connector> Drop for Reaper<C> {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade()
            && !pool.process.is_inherited()
        {
            pool.update(|state| state.reap_all(&pool.shards));
        }
    }
}

/// A caller that waits for a connection. Dropping it passes on one that it was given.
struct Waiter<'a, C: Connector> {
    pool: &'a Arc<Shared<C>>,
    key: C::Key,
    ticket: Option<Ticket>,
    queued: bool,
}

impl<C: Connector> Waiter<'_, C> {
    fn poll(&mut self, waker: &Waker) -> Poll<io::Result<Lease<C>>> {
        let Self { pool, key, ticket, queued } = self;
        // A dead connection is closed only once this caller is queued again. Otherwise a later caller
        // could take the permit that it frees.
        let mut _dead = None;
        loop {
            let waker = waker.clone();
            let mut lease = match ticket.filter(|_| *queued) {
                Some(ticket) => {
                    let served =
                        pool.update(|it| it.collect(&pool.shards, key, ticket, Some(waker)));
                    let Some(served) = served else { return Poll::Pending };
                    *queued = false;
                    match served {
                        Err(error) if RuntimeGone::can_retry(&error) => continue,
                        served => served?,
                    }
                }
                None => match pool.update(|it| it.enter(&pool.shards, key, *ticket, waker)) {
                    Entered::Found(mut lease) => {
                        lease.0.reused = true;
                        lease
                    }
                    Entered::Waiting(issued) => {
                        (*ticket, *queued) = (Some(issued), true);
                        return Poll::Pending;
                    }
                    Entered::TooMany => return Poll::Ready(Err(too_many_wait())),
                },
            };
            if pool.is_usable(&mut lease) {
                return Poll::Ready(Ok(lease));
            }
            _dead = Some(lease);
        }
    }
}

impl<C: Connector> Drop for Waiter<'_, C> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket.filter(|_| self.queued && !self.pool.process.is_inherited())
        else {
            return;
        };
        let (pool, key) = (self.pool, &self.key);
        if let Some(Ok(lease)) = pool.update(|it| it.collect(&pool.shards, key, ticket, None)) {
            lease.release();
        }
    }
}

/// A dial has a task of its own, so that its caller can take a connection that comes back sooner.
/// If it is dropped unfinished, it counts as failed.
struct Dial<C: Connector> {
    pool: Arc<Shared<C>>,
    runtime: Handle,
    key: C::Key,
    /// Later than the ticket of every caller that waited when the dial began.
    began: Ticket,
    outcome: Option<io::Result<C::Conn>>,
}

impl<C: Connector> Dial<C> {
    async fn run(mut self) {
        let timeout = self.pool.options.connect_timeout;
        let late = |_| {
            Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("cannot connect within {timeout:?}"),
            ))
        };
        let dial = time::timeout(timeout, self.pool.connector.connect(&self.key));
        self.outcome = Some(dial.await.unwrap_or_else(late));
    }
}

impl<C: Connector> Drop for Dial<C> {
    fn drop(&mut self) {
        let (pool, key) = (&self.pool, &self.key);
        let outcome = match self.outcome.take() {
            None | Some(Err(_)) if self.runtime.is_closed() => Err(io::Error::other(RuntimeGone)),
            None => Err(io::Error::other("the connector panicked")),
            Some(outcome) => outcome,
        };
        match outcome {
            Ok(conn) => {
                let runtime = self.runtime.clone();
                let permit = Arc::new(Permit { key: key.clone(), pool: pool.clone(), runtime });
                let lease = Lease(Box::new(Open { conn, permit, reused: false }));
                pool.update(|state| {
                    state.dialled(key);
                    state.put(&pool.shards, pool.home(), key, lease, time::now());
                });
            }
            Err(error) => {
                pool.update(|state| state.dial_failed(&pool.shards, key, self.began, error))
            }
        }
    }
}

impl<C: Connector> Lease<C> {
    /// Gives the connection back for reuse. It must be between exchanges.
    #[inline]
    pub fn release(mut self) {
        if self.0.permit.pool.process.is_inherited() {
            return;
        }
        self.0.reused = true;
        let permit = self.0.permit.clone();
        let (Permit { key, pool, .. }, now) = (&*permit, time::now());
        let stored = pool.shards.lock(pool.home()).put(key, self, now);
        if let Err(lease) = stored {
            pool.update(|state| {
                let handed_on = state.put(&pool.shards, pool.home(), key, lease, now);
                state.counts.reused += u64::from(handed_on);
            });
        }
    }

    /// Whether the connection has been lent before, or has been idle. The server may have closed such
    /// a one just now, so a request that is safe to repeat may be worth another try.
    pub fn is_reused(&self) -> bool {
        self.0.reused
    }

    /// The runtime that drives the connection. `None` in a forked child.
    #[cfg(feature = "http")]
    pub(crate) fn runtime(&self) -> Option<Handle> {
        let Permit { pool, runtime, .. } = &*self.0.permit;
        (!pool.process.is_inherited()).then(|| runtime.clone())
    }
}

impl<C: Connector> Drop for Permit<C> {
    fn drop(&mut self) {
        if !self.pool.process.is_inherited() {
            self.pool.update(|state| state.closed(&self.pool.shards, &self.key));
        }
    }
}

impl<C: Connector> Drop for Owner<C> {
    fn drop(&mut self) {
        if !self.0.process.is_inherited() {
            self.0.update(|state| state.close(&self.0.shards));
        }
    }
}

impl<C: Connector> Deref for Lease<C> {
    type Target = C::Conn;

    #[inline]
    fn deref(&self) -> &C::Conn {
        &self.0.conn
    }
}

impl<C: Connector> DerefMut for Lease<C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut C::Conn {
        &mut self.0.conn
    }
}

impl<C: Connector> Clone for Pool<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Connector> fmt::Debug for Pool<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}

impl<C: Connector> fmt::Debug for Lease<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("reused", &self.0.reused).finish_non_exhaustive()
    }
}
