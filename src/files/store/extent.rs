//! An upper bound on the length of the store's names.
//!
//! Moving a folder to a longer name lengthens all the names in it, and must not put one past the limits. While
//! this bound leaves room for that, the move need not look inside the folder.

use std::path::Path;

use super::name::Length;
use crate::sync::Mutex;

/// The bound is never below this, so that most names need not be noted.
const USUAL: Length = Length { bytes: Length::LIMIT.bytes / 4, parts: Length::LIMIT.parts / 4 };

pub(super) struct Extent(Mutex<State>);

struct State {
    bound: Length,
    /// What the bound will be once the present scan ends.
    since_scan: Length,
    /// A move has had to look inside its folder. Moves only raise the bound, and a scan may lower it again.
    is_loose: bool,
}

impl Extent {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State { bound: USUAL, since_scan: USUAL, is_loose: false }))
    }

    pub(super) fn note(&self, path: &Path) {
        let length = Length::of(path);
        if !length.is_within(USUAL) {
            self.0.lock().raise(length);
        }
    }

    /// Whether all that is in `from` surely fits in `to`. If not, the caller must look, and note what it finds.
    pub(super) fn allows_move(&self, from: &Path, to: &Path) -> bool {
        let (from, to, mut state) = (Length::of(from), Length::of(to), self.0.lock());
        let after = Length {
            bytes: state.bound.bytes + to.bytes.saturating_sub(from.bytes),
            parts: state.bound.parts + to.parts.saturating_sub(from.parts),
        };
        let fits = to.is_within(from) || after.is_within(Length::LIMIT);
        // Even if it does not grow, the folder may pass a scan by.
        let raised = if fits { after } else { state.bound };
        state.raise(raised);
        state.is_loose |= !fits;
        fits
    }

    pub(super) fn wants_scan(&self) -> bool {
        self.0.lock().is_loose
    }

    /// A change notes its names before they appear, so a scan that begins in between could miss them.
    /// Only one that begins while the store `is_idle` may lower the bound.
    pub(super) fn begin_scan(&self, is_idle: impl FnOnce() -> bool) {
        let mut state = self.0.lock();
        if is_idle() {
            (state.since_scan, state.is_loose) = (USUAL, false);
        }
    }

    /// For a scan that has noted every name.
    pub(super) fn end_scan(&self) {
        let mut state = self.0.lock();
        state.bound = state.since_scan;
    }
}

impl State {
    fn raise(&mut self, length: Length) {
        for bound in [&mut self.bound, &mut self.since_scan] {
            bound.bytes = bound.bytes.max(length.bytes);
            bound.parts = bound.parts.max(length.parts);
        }
    }
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_scan_forgets_a_long_name_only_if_that_cannot_be_on_its_way() {
        let (extent, deepest) = (Extent::new(), format!(".{}", "/d".repeat(Length::LIMIT.parts)));
        extent.note(deepest.as_ref());
        for is_idle in [false, true] {
            extent.begin_scan(|| is_idle);
            extent.end_scan();
            assert_eq!(extent.allows_move("./d".as_ref(), "./b/d".as_ref()), is_idle);
        }
    }
}
