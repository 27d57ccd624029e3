//! `If-Match` and its kin, in the order of RFC 9110, section 13.2.2.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use headers::{
    ETag, Header, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfUnmodifiedSince,
    LastModified,
};
use hyper::header::HeaderValue;
use hyper::{HeaderMap, StatusCode};

use super::Refusal;
use crate::files::store::{Name, Store};
use crate::files::wire::Response as Description;

/// The last millisecond of the year 9999, which is the last that HTTP can write.
const LATEST_MS: i64 = 253_402_300_799_999;

/// Each is held from a condition's check to the end of its change. A name always has the same one.
static CHANGING: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

pub(super) struct Conditions {
    if_match: Option<IfMatch>,
    if_unmodified_since: Option<IfUnmodifiedSince>,
    if_none_match: Option<IfNoneMatch>,
    if_modified_since: Option<IfModifiedSince>,
}

impl Conditions {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        Self {
            if_match: headers.typed_get(),
            if_unmodified_since: headers.typed_get(),
            if_none_match: headers.typed_get(),
            if_modified_since: headers.typed_get(),
        }
    }

    /// Removes `If-None-Match: *`, which an upload checks by itself, and says whether it was there.
    pub(super) fn take_if_absent(&mut self) -> bool {
        self.if_none_match.take_if(|it| *it == IfNoneMatch::any()).is_some()
    }

    pub(super) fn restrict_change(&self) -> bool {
        self.if_match.is_some()
            || self.if_unmodified_since.is_some()
            || self.if_none_match.is_some()
    }

    /// Whether a reader needs the file, and does not have it already.
    pub(super) fn check_read(&self, file: &Description) -> Result<bool, Refusal> {
        require(self.is_as_expected(file))?;
        Ok(match (&self.if_none_match, &self.if_modified_since) {
            (Some(tags), _) => tags.precondition_passes(&typed_etag(file)),
            (None, Some(since)) => since.is_modified(modified(file.modified_unix_ms)),
            (None, None) => true,
        })
    }

    /// Fails unless `name` may be changed. This blocks, if there is a condition.
    pub(super) fn check_change(&self, store: &Store, name: &Name) -> Result<(), Refusal> {
        if !self.restrict_change() {
            return Ok(());
        }
        match store.stat(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                require(self.if_match.is_none())
            }
            found => {
                let found = found?;
                let is_new = |tags: &IfNoneMatch| tags.precondition_passes(&typed_etag(&found));
                require(
                    self.is_as_expected(&found) && self.if_none_match.as_ref().is_none_or(is_new),
                )
            }
        }
    }

    /// Checks, and makes the change. Of several that expect one version, only one is made. This blocks.
    pub(super) fn change<T>(
        &self,
        store: &Store,
        name: &Name,
        change: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, Refusal> {
        let _alone = self.restrict_change().then(|| {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&**name);
            CHANGING[hash as usize % CHANGING.len()].lock().unwrap_or_else(PoisonError::into_inner)
        });
        self.check_change(store, name)?;
        Ok(change()?)
    }

    fn is_as_expected(&self, file: &Description) -> bool {
        match (&self.if_match, &self.if_unmodified_since) {
            (Some(tags), _) => tags.precondition_passes(&typed_etag(file)),
            (None, Some(since)) => since.precondition_passes(modified(file.modified_unix_ms)),
            (None, None) => true,
        }
    }
}

fn require(holds: bool) -> Result<(), Refusal> {
    let refusal =
        || Refusal::new(StatusCode::PRECONDITION_FAILED, "the request's condition is false");
    holds.then_some(()).ok_or_else(refusal)
}

pub(super) fn etag(version: u64) -> String {
    format!("\"{version:016x}\"")
}

fn typed_etag(file: &Description) -> ETag {
    etag(file.version).parse().expect("it is digits in quotes")
}

fn modified(unix_ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_ms.clamp(0, LATEST_MS) as u64)
}

pub(super) fn http_date(unix_ms: i64) -> HeaderValue {
    let mut values = Vec::with_capacity(1);
    LastModified::from(modified(unix_ms)).encode(&mut values);
    values.remove(0)
}
