//! How each operation comes to take effect at one instant.
//!
//! A writer first *reserves* its names, which keeps other writers from them, and then checks its
//! conditions and prepares at leisure. Readers go on meanwhile. Last it *publishes*: it keeps readers out
//! too, for the few system calls that make the change. Those calls are its instant. A reader's instant is
//! that at which it opens its file, since the store never writes to a file that has a name.
//!
//! Whoever holds a lock in `published` waits for no other lock, and nobody waits for a reservation while
//! holding one. So there is no deadlock.

use std::io;

use super::locks::{Access, Claim, Guard, Locks};
use super::place::{LastLink, Place};
use super::{Name, Store};

#[derive(Default)]
pub(super) struct Order {
    reserved: Locks,
    published: Locks,
}

/// The right to change some names.
pub(super) struct Reservation<'a> {
    order: &'a Order,
    claims: Vec<Claim>,
    _guard: Guard<'a>,
}

impl<'a> Reservation<'a> {
    /// Keeps readers from the names that will change.
    pub(super) async fn publish(&self) -> Guard<'a> {
        let changed = self.claims.iter().filter(|claim| claim.0 == Access::Write);
        self.order.published.lock(Vec::from_iter(changed.cloned())).await
    }
}

impl Order {
    /// Whether no change is under way.
    pub(super) fn is_idle(&self) -> bool {
        self.reserved.is_empty()
    }

    /// For a real name. While it is held, no change to that name is published.
    pub(super) async fn look(&self, name: &Name) -> Guard<'_> {
        self.published.lock(vec![Claim(Access::Look, name.clone())]).await
    }

    pub(super) fn try_look(&self, name: &Name) -> Option<Guard<'_>> {
        self.published.try_lock(vec![Claim(Access::Look, name.clone())])
    }

    /// For a real name. It does not wait, so a writer that has a reservation may call it.
    pub(super) fn try_reserve(&self, name: &Name) -> Option<Reservation<'_>> {
        let claims = vec![Claim(Access::Write, name.clone())];
        Some(Reservation { order: self, _guard: self.reserved.try_lock(claims.clone())?, claims })
    }
}

impl Store {
    /// Finds where a name leads. That holds until the guard is dropped, which must be soon.
    pub(super) async fn look(
        &self,
        name: &Name,
        last_link: LastLink,
    ) -> io::Result<(Guard<'_>, Place)> {
        let wanted = [(name, Access::Look, last_link)];
        let (guard, _, [place]) = self.lock_places(&self.order.published, wanted).await;
        Ok((guard, place?))
    }

    /// The same for a folder, whose entries also stay as they are.
    pub(super) async fn look_into(&self, name: &Name) -> io::Result<(Guard<'_>, Place)> {
        let wanted = [(name, Access::List, LastLink::Follow)];
        let (guard, _, [place]) = self.lock_places(&self.order.published, wanted).await;
        Ok((guard, place?))
    }

    /// Reserves each name, to change it or to copy it, and finds where it leads.
    pub(super) async fn reserve<const N: usize>(
        &self,
        names: [(&Name, Access); N],
    ) -> (Reservation<'_>, [io::Result<Place>; N]) {
        let wanted = names.map(|(name, access)| {
            (name, access, if access == Access::Write { LastLink::Keep } else { LastLink::Follow })
        });
        let (guard, claims, places) = self.lock_places(&self.order.reserved, wanted).await;
        (Reservation { order: &self.order, claims, _guard: guard }, places)
    }

    /// Only the disk shows what must be locked: a name may go through a link, or need new folders. So this
    /// locks the names as they are given, looks, and starts again if it needs more.
    async fn lock_places<'a, const N: usize>(
        &self,
        locks: &'a Locks,
        wanted: [(&Name, Access, LastLink); N],
    ) -> (Guard<'a>, Vec<Claim>, [io::Result<Place>; N]) {
        let mut held = Vec::from(wanted.map(|(name, access, _)| Claim(access, name.clone())));
        loop {
            let guard = locks.lock(held.clone()).await;
            let mut through = Vec::new();
            let places = wanted.map(|(name, _, link)| self.resolve(name, link, &mut through));
            let own = wanted.iter().zip(&places).filter_map(|(&(_, access, _), place)| {
                let place = place.as_ref().ok()?;
                Some(Claim(
                    access,
                    if access == Access::Write { place.top() } else { place.name.clone() },
                ))
            });
            let count = held.len();
            for needed in own.chain(through.into_iter().map(|name| Claim(Access::Look, name))) {
                if !held.iter().any(|claim| claim.covers(&needed)) {
                    held.push(needed);
                }
            }
            if held.len() == count {
                return (guard, held, places);
            }
        }
    }
}
