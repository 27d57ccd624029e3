//! Names as URLs, under whatever prefix the service is mounted.

use std::borrow::Cow;

use axum::extract::OriginalUri;
use hyper::http::uri::Authority;
use hyper::{StatusCode, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::access::split_port;
use super::{Exchange, Refusal};
use crate::files::store::Name;

/// What is left means nothing in a URL, in XML or in HTML.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

impl Exchange<'_> {
    /// The name that the request is for, not yet checked.
    pub(super) fn path(&self) -> Result<Cow<'_, str>, Refusal> {
        decode(self.head.uri.path())
    }

    /// What a router has taken off the front of the path.
    fn prefix(&self) -> &str {
        let whole = self.head.extensions.get::<OriginalUri>().map_or("", |uri| uri.path());
        // At the prefix itself, the router adds a slash.
        let rest = self.head.uri.path().trim_end_matches('/');
        whole.trim_end_matches('/').strip_suffix(rest).unwrap_or_default()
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
        let url = self.head.headers.get("destination").map(|url| Uri::try_from(url.as_bytes()));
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
        self.host().is_none_or(matches)
            || self.header("x-forwarded-host").is_some_and(matches)
            || self.is_allowed_host(server.host())
    }
}

pub(super) fn encode(part: &str) -> impl Iterator<Item = &str> {
    utf8_percent_encode(part, ENCODED)
}

fn decode(path: &str) -> Result<Cow<'_, str>, Refusal> {
    let decoded = percent_decode_str(path.trim_start_matches('/')).decode_utf8();
    decoded.map_err(|_| Refusal::invalid("a name must be UTF-8"))
}
