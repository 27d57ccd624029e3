//! Keeping web pages out of a service that asks for no password.
//!
//! A browser can reach loopback and its own network, on behalf of any page that it shows.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::Uri;
use axum::http::header::{ACCEPT_LANGUAGE, AsHeaderName, HOST, ORIGIN, REFERER, USER_AGENT, VIA};
use axum::http::request::Parts;
use axum::http::uri::Authority;

/// The names by which clients reach a service, besides IP addresses and `localhost`. `*` is any name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hosts(Arc<[String]>);

/// What the service knows of a request, beyond its head.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evidence {
    /// A browser has then checked the name against the certificate.
    pub(crate) has_tls: bool,
    /// It says that it is from a tool which the service is made for.
    pub(crate) names_a_tool: bool,
}

impl Hosts {
    pub(crate) fn with(&self, name: String) -> Self {
        Self(self.0.iter().cloned().chain([name]).collect())
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(name))
    }

    /// Gives the reason for refusing a request that may come from another site's page.
    pub(crate) fn keep_pages_out(
        &self,
        head: &Parts,
        evidence: Evidence,
    ) -> Result<(), &'static str> {
        let is_elsewhere = |url: &str| {
            let url = url.parse::<Uri>().ok();
            url.as_ref().and_then(Uri::authority).map(Authority::as_str) != host(head)
        };
        let is_cross_site = match header(head, "sec-fetch-site") {
            Some(site) => !matches!(site, "none" | "same-origin"),
            None => header(head, ORIGIN).or(header(head, REFERER)).is_some_and(is_elsewhere),
        };
        if is_cross_site {
            return Err("no request from another site's page is answered");
        }
        if self.may_be_rebound(head, evidence) {
            return Err("the Host must be an IP address, `localhost` or a name that the server \
                        allows, unless a tool comes through a proxy that adds `Via`");
        }
        Ok(())
    }

    /// Whether this may be a page that has pointed its own site's name at the service (DNS rebinding).
    /// The browser then takes the service for that site, and only `Host` tells.
    fn may_be_rebound(&self, head: &Parts, evidence: Evidence) -> bool {
        let Some(host) = host(head) else { return false };
        let name = split_port(host).0;
        let is_ours = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.rsplit('.').next().is_some_and(|top| top.eq_ignore_ascii_case("localhost"))
            || self.contains(name);
        // A page cannot set `Via`, as it can `X-Forwarded-For`, nor remove `Accept-Language`.
        let is_tool = || {
            (header(head, VIA).is_some() || evidence.names_a_tool)
                && header(head, ACCEPT_LANGUAGE).is_none()
                && !header(head, USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"))
        };
        !(is_ours || evidence.has_tls || is_tool())
    }
}

/// A header's text. Bytes that are not ASCII make it empty, which no rule accepts.
pub(crate) fn header(head: &Parts, name: impl AsHeaderName) -> Option<&str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The host and port that the client asked for. HTTP/2 has them in the URI.
pub(crate) fn host(head: &Parts) -> Option<&str> {
    head.uri.authority().map(Authority::as_str).or_else(|| header(head, HOST))
}

pub(crate) fn split_port(host: &str) -> (&str, Option<u16>) {
    let split = host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.map_or((host, None), |(name, port)| (name, Some(port)))
}
