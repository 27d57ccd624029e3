//! Who may ask: the holder of a token or, where there is none, anyone but a web page.

use std::net::IpAddr;

use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use hyper::header::{ACCEPT_LANGUAGE, AUTHORIZATION, HOST, ORIGIN, REFERER, USER_AGENT, VIA};
use hyper::http::uri::Authority;
use hyper::{StatusCode, Uri};

use super::{Exchange, Refusal};

impl Exchange<'_> {
    /// Whether the client may write. It is an error if it may not even read.
    pub(super) fn admit(&self) -> Result<bool, Refusal> {
        let options = &self.shared.options;
        if options.token.is_none() && options.read_token.is_none() {
            return self.keep_pages_out().map(|()| true);
        }
        let basic = self.head.headers.typed_get::<Authorization<Basic>>();
        let token = basic.as_ref().map(|basic| basic.password()).or_else(|| self.bearer_token());
        self.shared.may_write(token.unwrap_or_default()).ok_or_else(|| {
            let why = if token.is_some() { "the token is wrong" } else { "a token is needed" };
            Refusal::new(StatusCode::UNAUTHORIZED, why)
        })
    }

    /// Not `headers`' own, which takes only ASCII: a token is any text.
    fn bearer_token(&self) -> Option<&str> {
        let value = str::from_utf8(self.head.headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
        let (scheme, token) = value.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then_some(token.trim_start_matches(' '))
    }

    /// A browser on this machine can reach loopback, on behalf of any page that it shows.
    fn keep_pages_out(&self) -> Result<(), Refusal> {
        let elsewhere = |url: &str| {
            let url = url.parse::<Uri>().ok();
            url.as_ref().and_then(Uri::authority).map(Authority::as_str) != self.host()
        };
        let why = match self.header("sec-fetch-site") {
            Some("none" | "same-origin") => None,
            None if !self.header(ORIGIN).or(self.header(REFERER)).is_some_and(elsewhere) => None,
            _ => Some("a store with no token answers no request from another site's page"),
        };
        let rebound = "a store with no token answers only to an IP address or `localhost` as its \
                       Host, or to a tool through a proxy that adds `Via`";
        match why.or_else(|| self.may_be_rebound().then_some(rebound)) {
            Some(why) => Err(Refusal::new(StatusCode::FORBIDDEN, why)),
            None => Ok(()),
        }
    }

    /// Whether this may be a page that has pointed its own site's name at the store (DNS rebinding).
    /// The browser then takes the store for that site, and only `Host` tells.
    fn may_be_rebound(&self) -> bool {
        let Some(host) = self.host() else { return false };
        let name = split_port(host).0;
        let is_ours = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.rsplit('.').next().is_some_and(|top| top.eq_ignore_ascii_case("localhost"))
            || self.is_allowed_host(name);
        // The browser has then checked the name against the certificate.
        let has_tls = || self.connection().is_some_and(|connection| connection.tls);
        // A page cannot set `Via`, as it can `X-Forwarded-For`, nor remove `Accept-Language`.
        let is_proxied_tool = || {
            self.header(VIA).is_some()
                && self.header(ACCEPT_LANGUAGE).is_none()
                && !self.header(USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"))
        };
        !(is_ours || has_tls() || is_proxied_tool())
    }

    pub(super) fn is_allowed_host(&self, name: &str) -> bool {
        self.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
    }

    /// The host and port that the client asked for. HTTP/2 has them in the URI.
    pub(super) fn host(&self) -> Option<&str> {
        self.head.uri.authority().map(Authority::as_str).or_else(|| self.header(HOST))
    }
}

pub(super) fn split_port(host: &str) -> (&str, Option<u16>) {
    let split = host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.map_or((host, None), |(name, port)| (name, Some(port)))
}
