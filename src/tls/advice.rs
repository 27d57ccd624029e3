//! What to do about the usual mistakes, for which rustls has only a name.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage};

/// Adds a remedy to the text of an error from rustls, if one is known.
pub(super) fn advise(error: io::Error) -> io::Error {
    let from_rustls = error.get_ref().and_then(|inner| inner.downcast_ref());
    match from_rustls.and_then(remedy) {
        Some(remedy) => io::Error::new(error.kind(), format!("{error}: {remedy}")),
        None => error,
    }
}

pub(super) fn remedy(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::InvalidCertificate(error) => return for_certificate(error),
        Error::AlertReceived(alert) => return for_alert(*alert),
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the peer does not speak TLS; check the port, that TLS is on at both ends, and that both \
             agree on the PROXY protocol"
        }
        Error::NoCertificatesPresented => "this server requires a client certificate",
        Error::NoApplicationProtocol => NO_COMMON_PROTOCOL,
        Error::PeerIncompatible(_) => NO_COMMON_VERSION,
        Error::InconsistentKeys(_) => {
            "the key is not that of the file's first certificate; put the holder's own certificate \
             first, and its issuers after it"
        }
        _ => return None,
    })
}

const NO_COMMON_PROTOCOL: &str = "the two sides' `alpn` lists have no protocol in common";
const NO_COMMON_VERSION: &str = "the two sides may share no version or cipher; this one needs TLS 1.3, or 1.2 with ECDHE and AES-GCM or ChaCha20";

fn for_certificate(error: &CertificateError) -> Option<&'static str> {
    use CertificateError::*;
    // The verifier's own errors are known only by name, as rustls does not export their type.
    let is_named = |name| format!("{error:?}").contains(name);
    Some(match error {
        UnknownIssuer => {
            "its issuer is not trusted; trust the authority that signed it (or the certificate itself, \
             if it is self-signed), and have the peer send its whole chain"
        }
        BadSignature => {
            "it was not signed by the trusted authority of that name; if either was made again, use \
             the new file at both ends"
        }
        NotValidForNameContext { presented, .. } if !presented.is_empty() => {
            "connect by one of those names, or make it again with this one in its subjectAltName"
        }
        NotValidForName | NotValidForNameContext { .. } => {
            "a common name does not count; make it again with \
             `-addext subjectAltName=DNS:localhost,IP:127.0.0.1`, or whatever names it has"
        }
        Expired | ExpiredContext { .. } => "renew it, or set this machine's clock",
        NotValidYet | NotValidYetContext { .. } => {
            "this machine's clock, or its issuer's, is wrong"
        }
        _ if is_named("InvalidPurpose") => {
            "its extendedKeyUsage must have serverAuth for a server, and clientAuth for a client"
        }
        _ if is_named("CaUsedAsEndEntity") => {
            "it is marked as an authority, as a plain `openssl req -x509` does, and needs CA:FALSE; \
             make it again with `-addext basicConstraints=critical,CA:FALSE` and \
             `-addext subjectAltName=DNS:localhost,IP:127.0.0.1`, or whatever names it has"
        }
        _ if is_named("EndEntityUsedAsCa") => {
            "its issuer needs `basicConstraints=critical,CA:TRUE`"
        }
        _ if is_named("UnsupportedCertVersion") => {
            "it is of version 1, which `openssl x509 -req` makes when it is given no extensions; sign \
             it again with an `-extfile` that has a subjectAltName"
        }
        _ if is_named("UnsupportedSignatureAlgorithm") => {
            "sign it with SHA-256 or better, by an RSA key of 2,048 bits or more, P-256, P-384 or Ed25519"
        }
        _ => return None,
    })
}

fn for_alert(alert: Alert) -> Option<&'static str> {
    Some(match alert {
        Alert::CertificateRequired => {
            "the server requires a client certificate; see `Connector::client_certificate`"
        }
        Alert::UnknownCA => "the peer does not trust the issuer of this side's certificate",
        Alert::CertificateExpired => "this side's certificate has expired, by the peer's clock",
        Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate => {
            "the peer rejected this side's certificate; check its names and purpose, and that it has CA:FALSE"
        }
        Alert::UnrecognisedName => "the server has no certificate for this host name",
        Alert::NoApplicationProtocol => NO_COMMON_PROTOCOL,
        Alert::ProtocolVersion => NO_COMMON_VERSION,
        Alert::HandshakeFailure => {
            "the peer may want a client certificate, another host name, or a version or cipher that \
             this side lacks"
        }
        _ => return None,
    })
}
