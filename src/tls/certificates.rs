//! A server's certificates and its clients' authorities, as files that can be read again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use super::{Acceptor, invalid, pem, provider};
use crate::error::require;

/// The PEM files of an [`Acceptor`].
///
/// ```no_run
/// let acceptor = overspill::tls::Acceptor::builder()
///     .certificate("shop.pem", "shop-key.pem")
///     .certificate("api.pem", "api-key.pem")
///     .require_client_certificate("devices-ca.pem")
///     .build()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct AcceptorBuilder {
    /// Each chain, and its key.
    certificates: Vec<(PathBuf, PathBuf)>,
    client_authorities: Option<PathBuf>,
    client_may_decline: bool,
}

/// Picks a certificate for each client. There is at least one.
#[derive(Debug)]
struct ByName(Vec<Arc<CertifiedKey>>);

impl AcceptorBuilder {
    pub(super) fn new() -> Self {
        Self { certificates: Vec::new(), client_authorities: None, client_may_decline: false }
    }

    /// Adds a certificate chain, the server's own first, and its key. They may be one file.
    ///
    /// A client gets the first that is valid for the name it asks for (SNI), so add a wildcard last.
    /// If none is, or it asks for no name, it gets the first of all.
    pub fn certificate(mut self, chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        self.certificates.push((chain.as_ref().into(), key.as_ref().into()));
        self
    }

    /// Refuses a client unless it has a certificate from one of the `authorities` in this file.
    /// [`Info::peer_certificates`](super::Info::peer_certificates) then says who it is.
    pub fn require_client_certificate(mut self, authorities: impl AsRef<Path>) -> Self {
        (self.client_authorities, self.client_may_decline) =
            (Some(authorities.as_ref().into()), false);
        self
    }

    /// Likewise, but serves a client that has no certificate. One that has a bad one is still refused.
    pub fn request_client_certificate(self, authorities: impl AsRef<Path>) -> Self {
        Self { client_may_decline: true, ..self.require_client_certificate(authorities) }
    }

    /// Reads the files.
    ///
    /// # Errors
    /// If there is no certificate, a file cannot be read or holds no such thing, or a key does not
    /// belong to its certificate.
    pub fn build(self) -> io::Result<Acceptor> {
        require(!self.certificates.is_empty(), "certificate", "called at least once")?;
        Ok(Acceptor::new(Arc::new(self.read()?), Some(self)))
    }

    pub(super) fn read(&self) -> io::Result<ServerConfig> {
        let keys = self
            .certificates
            .iter()
            .map(|(chain, key)| pem::certified_key(chain, key).map(Arc::new));
        let by_name = ByName(keys.collect::<io::Result<_>>()?);
        let clients = match &self.client_authorities {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let strict = WebPkiClientVerifier::builder_with_provider(
                    pem::authorities(path)?.into(),
                    provider(),
                );
                let verifier =
                    if self.client_may_decline { strict.allow_unauthenticated() } else { strict };
                verifier.build().map_err(invalid)?
            }
        };
        Ok(ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(by_name)))
    }
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if let [only] = &self.0[..] {
            return Some(only.clone());
        }
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        // One name may have an ECDSA and an RSA certificate, for clients that can check only one kind.
        let mut usable =
            self.0.iter().filter(|it| it.key.choose_scheme(hello.signature_schemes()).is_some());
        let named = name.and_then(|name| usable.clone().find(|it| is_for(it, &name)));
        named.or_else(|| usable.next()).cloned()
    }
}

fn is_for(certified: &CertifiedKey, name: &ServerName<'_>) -> bool {
    let own = certified.end_entity_cert().and_then(ParsedCertificate::try_from);
    own.and_then(|own| verify_server_name(&own, name)).is_ok()
}
