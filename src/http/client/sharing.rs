//! Lets requests share HTTP/2 connections, which the pool lends to one holder at a time.
//!
//! A connection that has streams is on loan to this table, and goes back to the pool with the last of
//! them. While an origin may speak HTTP/2, its requests wait for one connection at a time. A task
//! fetches that, so that a caller which is never polled again holds up no other.
//!
//! Connections move to and from the pool under the table's lock, so a request finds each in one of them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::{fmt, io};

use super::dial::{Dialler, Origin, Sender};
use super::http2::Connection;
use crate::client::{Lease, Pool, RuntimeGone, Stats};
use crate::http::body::{Carrier, End};
use crate::runtime::budget;
use crate::sync::Mutex;
use crate::wait::{Ticket, WaitQueue};

pub(super) struct Connections {
    pool: Pool<Dialler>,
    http2_only: bool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    origins: HashMap<Origin, Destination>,
    /// What the pool does not see.
    counts: Stats,
}

#[derive(Default)]
struct Destination {
    busy: Vec<Busy>,
    /// Callers that have a ticket, whether they are queued or have been woken.
    waiting: usize,
    waiters: WaitQueue,
    fetching: bool,
    /// What the last fetch got, until a waiter takes it.
    fetched: Option<Lease<Dialler>>,
    /// That was an HTTP/1 connection.
    http1: bool,
    /// A fetch's error, for those with earlier tickets.
    failure: Option<(Ticket, io::Error)>,
}

struct Busy {
    lease: Lease<Dialler>,
    connection: Connection,
    streams: usize,
}

/// What a request is sent on.
pub(super) enum Channel {
    Http1(Lease<Dialler>),
    Http2(Stream),
}

/// Counts as one of a connection's streams, until it is dropped.
pub(super) struct Stream {
    pub(super) connection: Connection,
    /// A request has been sent, and has neither a response nor an error.
    pub(super) unanswered: bool,
    origin: Origin,
    all: Arc<Connections>,
}

enum Claimed {
    Http1(Lease<Dialler>),
    Http2(Connection),
    /// The origin speaks HTTP/1, so each request waits in the pool for a connection of its own.
    Unshared,
}

impl Connections {
    pub(super) fn new(pool: Pool<Dialler>, http2_only: bool) -> Arc<Self> {
        Arc::new(Self { pool, http2_only, table: Mutex::default() })
    }

    pub(super) async fn get(self: &Arc<Self>, origin: &Origin) -> io::Result<Channel> {
        if !self.http2_only && !origin.secure {
            return self.pool.get(origin).await.map(Channel::Http1);
        }
        self.pool.check_process()?;
        budget::cooperate().await;
        let mut waiter = Waiter { all: self, origin, ticket: None };
        let mut claimed = self.pool.in_time(poll_fn(|cx| waiter.poll(cx.waker()))).await?;
        drop(waiter);
        loop {
            claimed = match claimed {
                Claimed::Http1(lease) => return Ok(Channel::Http1(lease)),
                Claimed::Http2(connection) => {
                    let (origin, all) = (origin.clone(), self.clone());
                    return Ok(Channel::Http2(Stream {
                        connection,
                        unanswered: false,
                        origin,
                        all,
                    }));
                }
                Claimed::Unshared => {
                    let lease = self.pool.get(origin).await?;
                    self.update(origin, |destination, _| destination.adopt(lease))
                }
            };
        }
    }

    pub(super) fn stats(&self) -> Stats {
        let table = self.table.lock();
        let mut stats = self.pool.stats();
        for destination in table.origins.values() {
            // The fetch waits in the pool on their behalf.
            stats.waiting += destination.waiting.saturating_sub(destination.fetching.into());
        }
        stats.reused += table.counts.reused;
        stats.dead += table.counts.dead;
        stats
    }

    /// Changes a destination, and then gives up what it no longer needs.
    fn update<R>(
        &self,
        origin: &Origin,
        change: impl FnOnce(&mut Destination, &mut Stats) -> R,
    ) -> R {
        let Table { origins, counts } = &mut *self.table.lock();
        let destination = origins.entry(origin.clone()).or_default();
        let result = change(destination, counts);
        if destination.waiting == 0 {
            destination.fetched.take().into_iter().for_each(Lease::release);
            if destination.busy.is_empty() && !destination.fetching {
                origins.remove(origin);
            }
        }
        result
    }
}

impl Destination {
    /// Pending if the caller must wait for a fetch.
    fn claim(
        &mut self,
        Waiter { all, origin, ticket }: &Waiter<'_>,
        counts: &mut Stats,
    ) -> Poll<io::Result<Claimed>> {
        counts.dead += self.busy.extract_if(.., |it| !it.connection.is_usable()).count() as u64;
        if let Some(busy) =
            self.busy.iter_mut().find(|it| it.streams < it.connection.most_streams())
        {
            return Poll::Ready(Ok(busy.share(counts)));
        }
        if let Some(lease) = self.fetched.take().or_else(|| all.pool.take_idle(*origin)) {
            return Poll::Ready(Ok(self.adopt(lease)));
        }
        let has_failed = match (ticket, &self.failure) {
            (Some(ticket), Some((failed_at, error))) => {
                ticket < failed_at && !RuntimeGone::can_retry(error)
            }
            _ => false,
        };
        // With no other connection to be had, the request queues on one that is full.
        if (has_failed || self.busy.len() >= all.pool.limits().open_each)
            && let Some(busy) = self.busy.iter_mut().min_by_key(|it| it.streams)
        {
            return Poll::Ready(Ok(busy.share(counts)));
        }
        if let Some((_, error)) = self.failure.take_if(|_| has_failed && self.waiting == 1) {
            return Poll::Ready(Err(error));
        }
        if let Some((_, error)) = self.failure.as_ref().filter(|_| has_failed) {
            return Poll::Ready(Err(io::Error::new(error.kind(), error.to_string())));
        }
        // A connection that is neither idle nor here has been lent to an HTTP/1 request.
        let has_none = !all.http2_only && self.busy.is_empty() && !self.fetching;
        if self.http1 || has_none && all.pool.is_open_to(origin) {
            return Poll::Ready(Ok(Claimed::Unshared));
        }
        if ticket.is_none() && self.waiting >= all.pool.limits().waiting_each {
            return Poll::Ready(Err(crate::client::too_many_wait()));
        }
        Poll::Pending
    }

    fn adopt(&mut self, lease: Lease<Dialler>) -> Claimed {
        let Sender::Http2(connection) = &*lease else { return Claimed::Http1(lease) };
        let connection = connection.clone();
        self.busy.push(Busy { lease, connection: connection.clone(), streams: 1 });
        Claimed::Http2(connection)
    }
}

impl Busy {
    fn share(&mut self, counts: &mut Stats) -> Claimed {
        (self.streams, counts.reused) = (self.streams + 1, counts.reused + 1);
        Claimed::Http2(self.connection.clone())
    }
}

struct Waiter<'a> {
    all: &'a Arc<Connections>,
    origin: &'a Origin,
    ticket: Option<Ticket>,
}

impl Waiter<'_> {
    fn poll(&mut self, waker: &Waker) -> Poll<io::Result<Claimed>> {
        let (all, origin) = (self.all, self.origin);
        let (mut must_fetch, mut _replaced) = (false, None);
        let claimed = all.update(origin, |destination, counts| {
            let claimed = destination.claim(self, counts);
            if claimed.is_pending() {
                destination.waiting += usize::from(self.ticket.is_none());
                let ticket = *self.ticket.get_or_insert_with(Ticket::next);
                _replaced = destination.waiters.insert(ticket, waker.clone());
                must_fetch = !std::mem::replace(&mut destination.fetching, true);
            }
            claimed
        });
        if must_fetch {
            let fetch = Fetch { all: all.clone(), origin: origin.clone(), outcome: None };
            all.pool.runtime().spawn(fetch.run());
        }
        claimed
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket.filter(|_| !self.all.pool.is_inherited()) else { return };
        self.all.update(self.origin, |destination, _| {
            destination.waiting -= 1;
            destination.waiters.remove(ticket)
        });
    }
}

/// Gets a connection from the pool for all who wait. If it is dropped unfinished, it counts as failed.
struct Fetch {
    all: Arc<Connections>,
    origin: Origin,
    outcome: Option<io::Result<Lease<Dialler>>>,
}

impl Fetch {
    async fn run(mut self) {
        self.outcome = Some(self.all.pool.get(&self.origin).await);
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let cut_short = || Err(io::Error::other(RuntimeGone));
        let outcome = self.outcome.take().unwrap_or_else(cut_short);
        let waiters = self.all.update(&self.origin, |destination, _| {
            destination.fetching = false;
            match outcome {
                Ok(lease) => {
                    destination.http1 = matches!(*lease, Sender::Http1(..));
                    (destination.fetched, destination.failure) = (Some(lease), None);
                }
                Err(error) => destination.failure = Some((Ticket::next(), error)),
            }
            Vec::from_iter(destination.waiters.pop_all())
        });
        waiters.into_iter().for_each(Waker::wake);
    }
}

impl Carrier for Stream {
    fn ended(self: Arc<Self>, _: End) {}

    fn timed_out(&self) {
        self.connection.health.gave_up();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.all.pool.is_inherited() {
            return;
        }
        let health = &self.connection.health;
        if self.unanswered {
            health.gave_up();
        }
        let next = self.all.update(&self.origin, |Destination { busy, waiters, .. }, counts| {
            let index = busy.iter().position(|it| Arc::ptr_eq(&it.connection.health, health))?;
            busy[index].streams -= 1;
            if !self.connection.is_usable() {
                counts.dead += 1;
                busy.remove(index);
            } else if busy[index].streams == 0 {
                busy.remove(index).lease.release();
            }
            waiters.pop()
        });
        next.into_iter().for_each(|(_, waker)| waker.wake());
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
