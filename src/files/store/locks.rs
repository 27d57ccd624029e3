//! Locks on names and on all that is beneath them. It does no IO.
//!
//! A request takes all of its claims at once, and waits only for earlier requests that conflict with it.
//! So nobody starves, no two wait for each other, and requests on unrelated names never meet.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::Name;
use crate::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    /// The name must go on leading to the same thing. What is beneath it may change.
    Look,
    /// Nor may an entry of that folder change.
    List,
    /// Nothing beneath it may change at all.
    #[cfg_attr(not(feature = "http"), allow(dead_code, reason = "only WebDAV copies"))]
    Read,
    /// It will change, and nobody else may use it or anything beneath it.
    Write,
}

#[derive(Clone, Debug)]
pub(super) struct Claim(pub(super) Access, pub(super) Name);

#[derive(Default)]
pub(super) struct Locks(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    /// Holders and waiters, in order of arrival, which is that of their numbers.
    entries: Vec<Entry>,
    arrivals: u64,
}

struct Entry {
    number: u64,
    claims: Vec<Claim>,
    /// How many earlier entries conflict with it. At 0 it holds its claims.
    ahead: usize,
    waker: Option<Waker>,
}

/// Dropping it releases the claims.
#[must_use]
pub(super) struct Guard<'a> {
    locks: &'a Locks,
    number: u64,
}

impl Claim {
    /// Whether holding this is as good as holding `other`.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let reaches = match self.0 {
            Access::Look => other.1.holds(&self.1),
            Access::List => *self.1 == *other.1,
            Access::Read | Access::Write => self.1.holds(&other.1),
        };
        self.0 >= other.0 && reaches
    }

    fn disturbs(&self, other: &Self) -> bool {
        let is_inside = || match other.0 {
            Access::Look => false,
            Access::List => self.1.folder().as_os_str() == other.1.as_os_str(),
            Access::Read | Access::Write => other.1.holds(&self.1),
        };
        self.0 == Access::Write && (self.1.holds(&other.1) || is_inside())
    }
}

fn conflict(ours: &[Claim], theirs: &[Claim]) -> bool {
    ours.iter().any(|our| theirs.iter().any(|their| our.disturbs(their) || their.disturbs(our)))
}

impl Locks {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().entries.is_empty()
    }

    pub(super) async fn lock(&self, claims: Vec<Claim>) -> Guard<'_> {
        let (number, ahead) = self.0.lock().join(claims);
        // Made before the wait, so that a request which is cancelled leaves the queue.
        let guard = Guard { locks: self, number };
        if ahead > 0 {
            poll_fn(|cx| {
                let mut queue = self.0.lock();
                let position = queue.position(number);
                let entry = &mut queue.entries[position];
                if entry.ahead == 0 {
                    return Poll::Ready(());
                }
                entry.waker = Some(cx.waker().clone());
                Poll::Pending
            })
            .await;
        }
        guard
    }

    /// `None` if it would have to wait.
    pub(super) fn try_lock(&self, claims: Vec<Claim>) -> Option<Guard<'_>> {
        let mut queue = self.0.lock();
        let (number, ahead) = queue.join(claims);
        if ahead > 0 {
            queue.entries.pop();
            return None;
        }
        Some(Guard { locks: self, number })
    }
}

impl Queue {
    /// Gives the new entry's number, and how many are ahead of it.
    fn join(&mut self, claims: Vec<Claim>) -> (u64, usize) {
        let ahead = self.entries.iter().filter(|entry| conflict(&entry.claims, &claims)).count();
        self.arrivals += 1;
        self.entries.push(Entry { number: self.arrivals, claims, ahead, waker: None });
        (self.arrivals, ahead)
    }

    fn position(&self, number: u64) -> usize {
        self.entries.partition_point(|entry| entry.number < number)
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let mut queue = self.locks.0.lock();
        let position = queue.position(self.number);
        let left = queue.entries.remove(position);
        let mut admitted = Vec::new();
        for later in &mut queue.entries[position..] {
            if later.ahead > 0 && conflict(&left.claims, &later.claims) {
                later.ahead -= 1;
                if later.ahead == 0 {
                    admitted.extend(later.waker.take());
                }
            }
        }
        drop(queue);
        admitted.into_iter().for_each(Waker::wake);
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use std::pin::pin;

    use futures_lite::future::{block_on, poll_once};

    use super::Access::*;
    use super::*;

    fn claim(access: Access, name: &str) -> Vec<Claim> {
        vec![Claim(access, Name::parse(name).unwrap())]
    }

    #[test]
    fn a_write_excludes_what_is_beneath_it_and_reads_of_what_is_above() {
        let locks = Locks::default();
        let _held = locks.try_lock(claim(Write, "a/b")).unwrap();
        for (access, name, is_free) in [
            (Look, "a/b", false),
            (Look, "a/b/c", false),
            (Look, "a", true),
            (List, "a", false),
            (List, "", true),
            (Read, "a", false),
            (Write, "", false),
            (Write, "a/bc", true),
            (Write, "a/c", true),
        ] {
            assert_eq!(locks.try_lock(claim(access, name)).is_some(), is_free, "{access:?} {name}");
        }
    }

    #[test]
    fn a_waiter_is_not_overtaken_and_may_leave() {
        let locks = Locks::default();
        let first = locks.try_lock(claim(Write, "a/1")).unwrap();
        let mut folder = Box::pin(locks.lock(claim(Write, "a")));
        let mut second = pin!(locks.lock(claim(Write, "a/2")));
        assert!(block_on(poll_once(&mut folder)).is_none());
        assert!(block_on(poll_once(&mut second)).is_none());
        drop(folder);
        drop((block_on(second), first));
        assert!(locks.is_empty());
    }
}
