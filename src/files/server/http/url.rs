//! Names as URLs, under whatever prefix the service is mounted.

use std::borrow::Cow;

use axum::extract::OriginalUri;
use hyper::http::uri::Authority;
use hyper::{StatusCode, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Exchange, Refusal};
use crate::files::store::Name;
use crate::http::HadFragment;
use crate::http::pages::{self, split_port};

/// What is left means nothing in a URL, in XML or in HTML.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const EMPTY_PART: &str = "a path must not have a part that is empty, or is `.`";

impl Exchange<'_> {
    /// The name that the request is for, not yet checked.
    pub(super) fn path(&self) -> Result<Cow<'_, str>, Refusal> {
        let path = self.head.uri.path();
        if self.head.extensions.get::<HadFragment>().is_some() {
            return Err(Refusal::invalid(
                "a path takes no fragment; in a name, write `#` as `%23`",
            ));
        }
        // An app's own rules go by the path as it is written.
        if self.connection().is_none() {
            if has_needless_escape(path) {
                let why = "a letter, a digit, `-`, `.` or `_` must not be escaped";
                return Err(Refusal::invalid(why));
            }
            // The router hides this after its prefix.
            if self.whole_path().contains("//") {
                return Err(Refusal::invalid(EMPTY_PART));
            }
        }
        decode(path)
    }

    /// As the client wrote it: at the prefix itself, a router adds a slash.
    pub(super) fn ends_in_slash(&self) -> bool {
        self.whole_path().ends_with('/')
    }

    /// With any prefix that a router has taken off.
    fn whole_path(&self) -> &str {
        self.head.extensions.get::<OriginalUri>().map_or(&self.head.uri, |uri| uri).path()
    }

    /// What a router has taken off the front of the path.
    fn prefix(&self) -> &str {
        // At the prefix itself, the router adds a slash.
        let rest = self.head.uri.path().trim_end_matches('/');
        self.whole_path().trim_end_matches('/').strip_suffix(rest).unwrap_or_default()
    }

    /// The path that reaches `name`. It needs no escaping in XML or HTML.
    pub(super) fn href(&self, name: &Name, is_folder: bool) -> String {
        // The prefix may hold a route's parameters, which are the client's text.
        let prefix = self.prefix().split('/').filter(|part| !part.is_empty());
        let mut href = String::new();
        for part in prefix {
            href.push('/');
            href.extend(percent_encoding::percent_encode(
                &Cow::from(percent_decode_str(part)),
                ENCODED,
            ));
        }
        for part in name.iter().skip(1) {
            href.push('/');
            href.extend(encode(&part.to_string_lossy()));
        }
        href + if is_folder { "/" } else { "" }
    }

    /// Where a MOVE or a COPY leads.
    pub(super) fn destination(&self) -> Result<Name, Refusal> {
        let text = self.head.headers.get("destination").map(|url| url.as_bytes());
        if text.is_some_and(|text| text.contains(&b'#') || text.contains(&b'?')) {
            let why = "`Destination` takes no query or fragment; in a name, write `%3F` and `%23`";
            return Err(Refusal::invalid(why));
        }
        let url = text.map(Uri::try_from);
        let Some(url) = url.and_then(Result::ok).filter(|url| url.path().starts_with('/')) else {
            return Err(Refusal::invalid("`Destination` must be a URL, or an absolute path"));
        };
        let outside = |why| Refusal::new(StatusCode::BAD_GATEWAY, why);
        if !url.authority().is_none_or(|server| self.is_this(server)) {
            return Err(outside(
                "`Destination` names another server; a proxy must keep `Host`, or set `X-Forwarded-Host`",
            ));
        }
        let (path, prefix) = (decode(url.path())?, decode(self.prefix())?);
        let name = match path.strip_prefix(&*prefix) {
            Some(name) if prefix.is_empty() || name.is_empty() || name.starts_with('/') => name,
            _ => return Err(outside("`Destination` is outside the store")),
        };
        Ok(Name::parse_entry(name.trim_start_matches('/'))?)
    }

    /// A port counts only if both sides give one, since proxies and clients often leave it out.
    fn is_this(&self, server: &Authority) -> bool {
        let matches = |host: &str| {
            let (name, port) = split_port(host);
            name.eq_ignore_ascii_case(server.host())
                && port.zip(server.port_u16()).is_none_or(|(ours, theirs)| ours == theirs)
        };
        pages::host(self.head).is_none_or(matches)
            || self.header("x-forwarded-host").is_some_and(matches)
            || self.hosts.contains(server.host())
    }
}

pub(super) fn encode(part: &str) -> impl Iterator<Item = &str> {
    utf8_percent_encode(part, ENCODED)
}

/// Each name has only one path. With another, a request could pass a rule that a proxy or an app has for the
/// name; and an empty part is often a variable that was not set.
fn decode(path: &str) -> Result<Cow<'_, str>, Refusal> {
    let path = path.strip_prefix('/').unwrap_or(path);
    let Ok(name) = percent_decode_str(path).decode_utf8() else {
        return Err(Refusal::invalid("a name must be UTF-8"));
    };
    if name.len() < path.len() && name.matches('/').count() > path.matches('/').count() {
        return Err(Refusal::invalid("a slash in a path must not be escaped"));
    }
    if name.split_terminator('/').any(|part| part.is_empty() || part == ".") {
        return Err(Refusal::invalid(EMPTY_PART));
    }
    Ok(name)
}

/// `~` is let through, since many libraries escape it.
fn has_needless_escape(path: &str) -> bool {
    let escaped = |after: &str| u8::from_str_radix(after.get(..2)?, 16).ok();
    let mut bytes = path.split('%').skip(1).filter_map(escaped);
    bytes.any(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
