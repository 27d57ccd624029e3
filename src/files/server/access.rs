//! Who may ask: the holder of a token or, where there is none, the server's own user.

use std::{fmt, io};

use crate::files::Token;

#[derive(Clone, Debug, Default)]
pub(super) struct Access {
    pub(super) token: Option<Token>,
    pub(super) read_token: Option<Token>,
    pub(super) allows_anyone: bool,
}

/// For a client who is not the server's own user, or cannot be shown to be.
pub(super) const STRANGER: &str = "a store with no token serves only its own user, on this machine: \
    give the server a token, or set `AllowAnyone` (`allow_anyone`)";

impl Access {
    pub(super) fn has_token(&self) -> bool {
        self.token.is_some() || self.read_token.is_some()
    }

    /// Whether it goes by who runs the client.
    pub(super) fn is_for_own_user(&self) -> bool {
        !self.has_token() && !self.allows_anyone
    }

    /// Whether this token may write; `None` if it may not even read.
    pub(super) fn may_write(&self, offered: &str) -> Option<bool> {
        let admits = |token: &Option<Token>| token.as_ref().map(|token| token.admits(offered));
        match (admits(&self.token), admits(&self.read_token)) {
            (None, None) | (Some(true), _) => Some(true),
            (_, Some(true)) => Some(false),
            _ => None,
        }
    }

    /// For an address that is beyond loopback.
    pub(super) fn require_token(&self, addr: impl fmt::Display) -> io::Result<()> {
        if self.has_token() {
            return Ok(());
        }
        let why = format!("{addr} is beyond loopback, so the file service needs a token");
        Err(io::Error::new(io::ErrorKind::InvalidInput, why))
    }
}

/// The warning for an address that is beyond loopback.
pub(super) fn no_tls(addr: impl fmt::Display) -> String {
    format!("{addr} has no TLS: the network sees tokens and files")
}
