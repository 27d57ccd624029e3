//! Where a connection is in its life, and how its requests move it on. No IO, and no clock.

/// A connection goes from `Opening` to one version of HTTP, and then to `Released` or `Closing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The TLS handshake, or the wait for the first bytes, which show the version.
    Opening,
    Http1(Http1),
    Http2(Http2),
    /// The connection had to end while its output was blocked.
    Stuck,
    /// hyper is done. After an upgrade, the application has the stream until it drops it.
    Released,
    /// The last output is on its way to the client.
    Closing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Http1 {
    /// There has been no request yet, or bytes have come that have not yet made one.
    Head,
    /// A request's body or its response has not ended.
    InFlight,
    /// Between requests.
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Http2 {
    /// There has been no request yet.
    Preface,
    Open(Tunnels),
    /// The client has run out of time and has been sent a GOAWAY. It has only the farewell left.
    Dismissed(Tunnels),
}

/// Whether an HTTP/2 connection carries a tunnel, which gives it another idle timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tunnels {
    None,
    Open,
}

/// What the supervisor finds at one check.
#[derive(Clone, Copy)]
pub(super) struct Requests {
    /// A request's body or a response has not ended.
    pub(super) in_flight: bool,
    /// A request has begun since the last check.
    pub(super) begun: bool,
    /// Bytes have come since the last check, and nothing has been written after them.
    pub(super) new_input: bool,
}

impl Phase {
    /// The phase after a check that found `requests`.
    #[inline]
    pub(super) fn after(self, requests: Requests) -> Self {
        let Requests { in_flight, begun, new_input } = requests;
        match self {
            Self::Http1(_) if in_flight => Self::Http1(Http1::InFlight),
            // The next head may begin in the very poll that sent a response.
            Self::Http1(_) if new_input => Self::Http1(Http1::Head),
            Self::Http1(Http1::Head) if !begun => self,
            Self::Http1(_) => Self::Http1(Http1::Idle),
            Self::Http2(Http2::Preface) if in_flight || begun => {
                Self::Http2(Http2::Open(Tunnels::None))
            }
            _ => self,
        }
    }

    /// The phase after a GOAWAY for lateness. `None` unless it is HTTP/2, and has had none.
    pub(super) fn dismissed(self) -> Option<Self> {
        match self {
            Self::Http2(Http2::Preface) => Some(Self::Http2(Http2::Dismissed(Tunnels::None))),
            Self::Http2(Http2::Open(tunnels)) => Some(Self::Http2(Http2::Dismissed(tunnels))),
            _ => None,
        }
    }

    /// Whether the header timeout applies.
    #[inline]
    pub(super) fn awaits_head(self) -> bool {
        matches!(self, Self::Opening | Self::Http1(Http1::Head) | Self::Http2(Http2::Preface))
    }

    /// Whether a plain close might cut a response short without the client's noticing.
    #[inline]
    pub(super) fn must_reset(self) -> bool {
        matches!(self, Self::Http1(Http1::InFlight) | Self::Stuck)
    }

    #[inline]
    pub(super) fn is_http2(self) -> bool {
        matches!(self, Self::Http2(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Requests = Requests { in_flight: false, begun: false, new_input: false };

    #[test]
    fn an_http1_head_is_awaited_from_its_first_byte_until_its_request_begins() {
        let mut phase = Phase::Http1(Http1::Head);
        for (requests, expected) in [
            (QUIET, Http1::Head),
            (Requests { in_flight: true, begun: true, new_input: true }, Http1::InFlight),
            (QUIET, Http1::Idle),
            (Requests { new_input: true, ..QUIET }, Http1::Head),
            (Requests { begun: true, new_input: true, ..QUIET }, Http1::Head),
            (Requests { begun: true, ..QUIET }, Http1::Idle),
        ] {
            phase = phase.after(requests);
            assert_eq!(phase, Phase::Http1(expected));
        }
    }

    #[test]
    fn an_http2_client_is_dismissed_once_and_no_request_undoes_that() {
        let dismissed = Phase::Http2(Http2::Preface).dismissed().unwrap();
        assert_eq!(dismissed.after(Requests { begun: true, ..QUIET }), dismissed);
        assert_eq!(dismissed.dismissed(), None);
    }
}
