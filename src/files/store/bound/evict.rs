//! Removing files, and the folders that this empties.
//!
//! An eviction is a change like any other, in the store's [order](crate::files::store::order). But it never
//! waits for a reservation: it passes over a file that a request is changing or copying.

use std::fs::FileTimes;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use rustix::fs::{self as at, AtFlags, OFlags};

use super::index::{Index, Taken, Time, Total};
use super::{Added, Bound, OnDisk, Relaxed, now};
use crate::files::LOG;
use crate::files::store::order::Reservation;
use crate::files::store::parts::PARTS;
use crate::files::store::place::{LastLink, Place};
use crate::files::store::{Name, Store, is_lasting};
use crate::fs::{Temporary, confined};
use crate::task::yield_now;

impl Store {
    /// Evicts as much as a request has added, if the store is past its bound.
    pub(in crate::files::store) async fn make_up_for(&self, added: Added) {
        let Some(limit) = self.max_size() else { return };
        // A file that is as long as the bound has a place, though its last block and its folders go past it.
        let is_full = |total: Total| total.space > limit && total.files > 1;
        Box::pin(self.evict(added.space, added.time, is_full)).await;
    }

    /// Evicts until the store is within its bound.
    pub(in crate::files::store) async fn evict_excess(&self) {
        self.make_up_for(Added { space: u64::MAX, time: now() }).await;
    }

    /// Whether eviction could give back `space` of a full disk. If not, it would empty the store in vain.
    pub(in crate::files::store) fn could_free(&self, space: u64) -> bool {
        self.max_size().is_some() && self.with_index(|index| index.total().space) >= Some(space)
    }

    /// Evicts `space` or more, though the store may be within its bound. Says how much it has freed.
    pub(in crate::files::store) async fn evict_for_the_disk(&self, space: u64) -> u64 {
        self.evict(space, now(), |_| true).await
    }

    /// Evicts files that were last used before `time`, until `space` is freed or the store is not full.
    async fn evict(&self, space: u64, time: Time, is_full: impl Fn(Total) -> bool) -> u64 {
        let Some(bound) = &self.bound else { return 0 };
        let mut freed = 0_u64;
        while freed < space {
            let take = |index: &mut Index| match is_full(index.total()) {
                true => self.take_victim(index, time),
                false => None,
            };
            let Some((victim, reservation)) = bound.with_index(take) else { break };
            let Some(reservation) = reservation else {
                yield_now().await;
                continue;
            };
            let name = Name::found(&*victim.path);
            // The disk shows what other programs have done, and the index what requests have just done.
            let is_unused = |file: OnDisk| {
                !(file.is_dated && file.used > victim.used
                    || bound.with_index(|index| index.contains(&name)))
            };
            match self.remove_file_if(bound, reservation, &name, is_unused).await {
                Ok(space) => freed = freed.saturating_add(space),
                Err(error) if is_lasting(&error) => {}
                Err(error) => {
                    self.warn("evict", &name, &error);
                    bound.with_index(|index| index.pass_over(&name, victim.size, victim.used));
                    break;
                }
            }
            if freed < space {
                yield_now().await;
            }
        }
        freed
    }

    /// The least recently used file. It leaves the total at once, so that other threads do not evict for the
    /// same excess. If a request has it reserved, that counts as a use instead, and there is no reservation.
    fn take_victim(
        &self,
        index: &mut Index,
        time: Time,
    ) -> Option<(Taken, Option<Reservation<'_>>)> {
        let victim = index.used_before(time).next()?;
        let reservation = self.order.try_reserve(&Name::found(&*victim.path));
        match reservation {
            Some(_) => index.forget(&victim.path),
            None => index.touch(&victim.path, now().max(time)),
        }
        Some((victim, reservation))
    }

    /// Counts a file that a scan has come to, or removes it if it is too old or could never fit.
    pub(in crate::files::store) async fn review(&self, name: Name) -> io::Result<()> {
        let Some(bound) = &self.bound else { return Ok(()) };
        let guard = self.order.look(&name).await;
        let stat = self.entry(&name)?.filter(|stat| !self.secrets.contains(&name, Some(stat)));
        let Some(file) = stat.and_then(OnDisk::of) else { return Ok(()) };
        let is_too_large = bound.max_size.is_some_and(|limit| file.size > limit);
        let is_too_old = |written: Time| {
            let age = Duration::from_nanos(now().saturating_sub(written));
            bound.max_age.is_some_and(|limit| age > limit)
        };
        // The stamp is of whole seconds, so the file was written before the next.
        let stamped = || self.written(&name).map(|second| (Time::from(second) + 1) * 1_000_000_000);
        let must_go = is_too_large || is_too_old(file.modified) && stamped().is_ok_and(is_too_old);
        // Counting a file that could never fit would cost others their place.
        if !is_too_large {
            bound.record(&name, file);
        }
        let reservation = if must_go { self.order.try_reserve(&name) } else { None };
        drop(guard);
        if let Some(reservation) = reservation {
            self.remove_file_if(bound, reservation, &name, |_| true).await?;
        }
        Ok(())
    }

    /// Writes one file's last use to its access time, which a mount's options cannot prevent. Returns
    /// whether one was waiting.
    pub(in crate::files::store) fn save_a_use(&self) -> bool {
        let Some(file) = self.with_index(Index::take_unsaved).flatten() else { return false };
        let used = SystemTime::UNIX_EPOCH + Duration::from_nanos(file.used);
        // It fails for another user's file, whose access time is then left to the kernel.
        let _ = confined::open_file(self.root(), &file.path, OFlags::RDONLY)
            .and_then(|file| file.set_times(FileTimes::new().set_accessed(used)));
        true
    }

    /// Says how much space that has freed.
    async fn remove_file_if(
        &self,
        bound: &Bound,
        reservation: Reservation<'_>,
        name: &Name,
        must_go: impl FnOnce(OnDisk) -> bool,
    ) -> io::Result<u64> {
        let published = reservation.publish().await;
        let mut through = Vec::new();
        let place = self.resolve(name, LastLink::Keep, &mut through)?;
        // Someone may have put a link on the way by hand.
        let stat = place.stat.filter(|_| through.is_empty());
        let Some(file) = stat.and_then(OnDisk::of) else { return Ok(0) };
        if !must_go(file) {
            bound.record(name, file);
            return Ok(0);
        }
        if !self.unlink(bound, &place, file) {
            return Ok(0);
        }
        drop((published, reservation));
        self.prune(bound, name).await;
        Ok(self.space_for(file.size))
    }

    /// Returns whether the file went. If not, it still counts, and others go in its place. A download
    /// under way has the file open, and so finishes.
    fn unlink(&self, bound: &Bound, Place { name, folder, .. }: &Place, file: OnDisk) -> bool {
        let unlinked = match name.starts_with(PARTS) {
            true => Temporary::remove_if_abandoned(folder.as_fd(), name.last()),
            false => at::unlinkat(folder, name.last(), AtFlags::empty()).map_err(io::Error::from),
        };
        match &unlinked {
            Ok(()) => {
                bound.with_index(|index| index.forget(name));
                bound.evictions.fetch_add(1, Relaxed);
                bound.evicted_bytes.fetch_add(file.size, Relaxed);
                tracing::debug!(target: LOG, "evicted {:?}: {} bytes", &**name, file.size);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                // That would be a part which an upload has locked.
                if error.kind() != io::ErrorKind::WouldBlock {
                    self.warn("evict", name, error);
                }
                bound.with_index(|index| index.pass_over(name, file.size, file.used));
            }
        }
        unlinked.is_ok()
    }

    /// Removes the folders above `name` that are empty.
    async fn prune(&self, bound: &Bound, name: &Name) {
        for folder in name.ancestors().skip(1) {
            if bound.with_index(|index| index.contains(folder)) {
                return;
            }
            let Some(reservation) = self.order.try_reserve(&Name::found(folder)) else { return };
            let _published = reservation.publish().await;
            let Ok((parent, last)) = confined::open_parent(self.root(), folder) else { return };
            if self.displacing_folder(|| at::unlinkat(parent, last, AtFlags::REMOVEDIR)).is_err() {
                return;
            }
        }
    }
}
