//! A request's token or, where the store has none, who may have sent it.

use headers::authorization::Basic;
use headers::{Authorization, HeaderMapExt};
use hyper::StatusCode;
use hyper::header::AUTHORIZATION;

use super::{Exchange, Refusal};
use crate::files::server::access::STRANGER;
use crate::http::pages::Evidence;

impl Exchange<'_> {
    /// Whether the client may write. It is an error if it may not even read.
    pub(super) fn admit(&self) -> Result<bool, Refusal> {
        if !self.shared.access.has_token() {
            let refusal = |why| Refusal::new(StatusCode::FORBIDDEN, why);
            return self.admit_without_token().map(|()| true).map_err(refusal);
        }
        let basic = self.head.headers.typed_get::<Authorization<Basic>>();
        let token = basic.as_ref().map(|basic| basic.password()).or_else(|| self.bearer_token());
        self.shared.access.may_write(token.unwrap_or_default()).ok_or_else(|| {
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

    fn admit_without_token(&self) -> Result<(), &'static str> {
        let connection = self.connection();
        match connection {
            _ if self.shared.access.allows_anyone => {}
            Some(connection) if connection.is_own_user => {}
            Some(_) => return Err(STRANGER),
            None => {
                return Err("a store that is mounted in an app needs a token, or `allow_anyone`");
            }
        }
        let has_tls = connection.is_some_and(|connection| connection.tls);
        self.hosts.keep_pages_out(self.head, Evidence { has_tls, ..Evidence::default() })
    }
}
