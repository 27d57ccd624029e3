//! What a request may require of a name before it acts.

#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "only HTTP has most conditions"))]

use std::io;

use super::dates::Seconds;
use super::place::Place;
use super::{Description, Store};

/// The default always holds.
#[derive(Clone, Default)]
pub(in crate::files) struct Condition {
    /// What is there must be one of these.
    pub(in crate::files) one_of: Option<Versions>,
    /// It must be none of these. That holds if nothing is there.
    pub(in crate::files) none_of: Option<Versions>,
    /// It must not have changed after this date.
    pub(in crate::files) unchanged_since: Option<Seconds>,
}

#[derive(Clone, PartialEq, Eq)]
pub(in crate::files) enum Versions {
    Any,
    These(Vec<u64>),
}

impl Versions {
    pub(in crate::files) fn contains(&self, version: u64) -> bool {
        match self {
            Self::Any => true,
            Self::These(versions) => versions.contains(&version),
        }
    }
}

impl Condition {
    /// Nothing may have the name.
    pub(in crate::files) fn absent() -> Self {
        Self { none_of: Some(Versions::Any), ..Self::default() }
    }

    pub(super) fn forbids_replacing(&self) -> bool {
        self.none_of == Some(Versions::Any)
    }

    /// Checks it against a name that nothing has.
    pub(super) fn check_absent(&self) -> io::Result<()> {
        if self.one_of.is_some() { Err(is_false("nothing has the name")) } else { Ok(()) }
    }
}

impl Store {
    /// A false condition is `AlreadyExists`. A damaged file counts as absent, so that a cache can store it again.
    pub(super) fn check(&self, condition: &Condition, place: &Place) -> io::Result<()> {
        let Condition { one_of, none_of, unchanged_since } = condition;
        let found = place.stat.as_ref().map(Description::of);
        let why = match found.filter(|found| !self.integrity.is_damaged(found.version)) {
            None => return condition.check_absent(),
            Some(_) if condition.forbids_replacing() => "it exists",
            Some(found) if one_of.as_ref().is_some_and(|it| !it.contains(found.version)) => {
                "it has another version"
            }
            Some(found) if none_of.as_ref().is_some_and(|it| it.contains(found.version)) => {
                "it has that version"
            }
            Some(found) => match unchanged_since {
                Some(since) if self.date(&place.name, &found)? > *since => "it has changed since",
                _ => return Ok(()),
            },
        };
        Err(is_false(why))
    }
}

fn is_false(why: &str) -> io::Error {
    let why = format!("the request's condition is false: {why}");
    io::Error::new(io::ErrorKind::AlreadyExists, why)
}
