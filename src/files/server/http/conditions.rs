//! `If-Match` and its kin, in the order of RFC 9110, section 13.2.2; and the tags and dates that they go by.

use std::time::{Duration, SystemTime};

use headers::{Date, Header, LastModified};
use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};

use super::{Exchange, Refusal};
use crate::files::store::dates::{self, Seconds};
use crate::files::store::{Condition, Found, Versions};

/// The last millisecond of the year 9999, which is the last that HTTP can write.
const LATEST_MS: i64 = 253_402_300_799_999;

impl Exchange<'_> {
    /// What a change requires. A condition that cannot be read is refused, and not taken to hold.
    pub(super) fn condition(&self) -> Result<Condition, Refusal> {
        let unreadable = |name| Refusal::invalid(format!("cannot read `{name}`"));
        let is_tag = |tag: &str| tag == "*" || tag.ends_with('"');
        if self.tags(header::IF_NONE_MATCH).is_some_and(|mut tags| !tags.all(is_tag)) {
            return Err(unreadable("If-None-Match"));
        }
        let since = self.date(header::IF_UNMODIFIED_SINCE);
        if since.is_none() && self.head.headers.contains_key(header::IF_UNMODIFIED_SINCE) {
            return Err(unreadable("If-Unmodified-Since"));
        }
        let one_of = self.versions(header::IF_MATCH);
        let unchanged_since = since.filter(|_| one_of.is_none());
        Ok(Condition { one_of, none_of: self.versions(header::IF_NONE_MATCH), unchanged_since })
    }

    /// Whether a reader needs the file, and does not have it already.
    pub(super) fn is_wanted(&self, found: &Found) -> Result<bool, Refusal> {
        let version = found.description.version;
        let is_as_expected = match self.versions(header::IF_MATCH) {
            Some(versions) => versions.contains(version),
            None => self.date(header::IF_UNMODIFIED_SINCE).is_none_or(|since| found.date <= since),
        };
        if !is_as_expected {
            let why = "the request's condition is false";
            return Err(Refusal::new(StatusCode::PRECONDITION_FAILED, why));
        }
        Ok(match self.versions(header::IF_NONE_MATCH) {
            Some(versions) => !versions.contains(version),
            None => self.date(header::IF_MODIFIED_SINCE).is_none_or(|since| found.date > since),
        })
    }

    /// Whether the client's part is of this same file, so that a range can be added to it.
    pub(super) fn is_same_file(&self, found: &Found) -> bool {
        self.header(header::IF_RANGE).is_none_or(|value| {
            parse_tag(value) == Some(found.description.version)
                || self.date(header::IF_RANGE) == Some(found.date)
        })
    }

    /// The time of modification that the client gives a file, as ownCloud's clients and rclone do.
    pub(super) fn stated_time(&self) -> Result<Option<Seconds>, Refusal> {
        let Some(text) = self.header(super::STATED_TIME) else { return Ok(None) };
        match text.parse::<f64>() {
            Ok(seconds) if seconds.is_finite() => Ok(Some(seconds as Seconds)),
            _ => Err(Refusal::invalid("`X-OC-Mtime` must be a number of seconds since 1970")),
        }
    }

    fn tags(&self, name: HeaderName) -> Option<impl Iterator<Item = &str>> {
        let values = self.head.headers.get_all(name).into_iter();
        let lists = values.map(|value| value.to_str().unwrap_or_default());
        let mut tags = lists.flat_map(|list| list.split(',')).map(str::trim).peekable();
        tags.peek().is_some().then_some(tags)
    }

    /// A tag that is not one of ours stands for no version. Only `If-None-Match` takes a weak one.
    fn versions(&self, name: HeaderName) -> Option<Versions> {
        let weak = if name == header::IF_NONE_MATCH { "W/" } else { "" };
        let mut versions = Vec::new();
        for tag in self.tags(name)? {
            if tag == "*" {
                return Some(Versions::Any);
            }
            versions.extend(parse_tag(tag.strip_prefix(weak).unwrap_or(tag)));
        }
        Some(Versions::These(versions))
    }

    fn date(&self, name: HeaderName) -> Option<Seconds> {
        let date = Date::decode(&mut self.head.headers.get(name).into_iter()).ok()?;
        Some(dates::seconds(date.into()))
    }
}

pub(super) fn etag(version: u64) -> String {
    // Each download has one, and `format!` is slow to pad.
    let digits =
        (0..16).rev().filter_map(|at| char::from_digit((version >> (4 * at)) as u32 & 15, 16));
    let mut tag = String::with_capacity(18);
    tag.push('"');
    tag.extend(digits);
    tag.push('"');
    tag
}

fn parse_tag(tag: &str) -> Option<u64> {
    u64::from_str_radix(tag.strip_prefix('"')?.strip_suffix('"')?, 16).ok()
}

/// HTTP allows no date in the future.
pub(super) fn last_modified(found: &Found) -> HeaderValue {
    http_date(i64::from(found.date.min(dates::now())) * 1000)
}

pub(super) fn http_date(unix_ms: i64) -> HeaderValue {
    let since = Duration::from_millis(unix_ms.clamp(0, LATEST_MS) as u64);
    let mut values = Vec::with_capacity(1);
    LastModified::from(SystemTime::UNIX_EPOCH + since).encode(&mut values);
    values.remove(0)
}
