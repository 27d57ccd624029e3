use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore};

use super::{HANDSHAKE_TIMEOUT, TlsStream, invalid, pem, protocols, provider, shake_hands};

/// The client's side of TLS 1.2 and 1.3. It always verifies the server.
///
/// For what it has no option for, convert a [`rustls::ClientConfig`].
///
/// ```
/// use overspill::{net::TcpStream, tls::Connector};
///
/// # struct Echo;
/// # impl overspill::server::Handler for Echo {
/// #     fn on_data(&mut self, conn: &mut overspill::server::Conn, data: &[u8]) -> std::io::Result<usize> {
/// #         conn.send(data);
/// #         Ok(data.len())
/// #     }
/// # }
/// # let runtime = overspill::Runtime::new()?;
/// # let (cert_pem, key_pem) = ("tests/certs/localhost.pem", "tests/certs/localhost-key.pem");
/// # let acceptor = overspill::tls::Acceptor::from_pem_files(cert_pem, key_pem)?.alpn(["echo/1"]);
/// # let bound = overspill::server::Server::builder().tls(acceptor).bind("127.0.0.1:0")?;
/// # let (addr, ca_pem) = (bound.serve(&runtime, || Echo)?.local_addr(), cert_pem);
/// # overspill::block_on(async {
/// let connector = Connector::from_pem_file(ca_pem)?.alpn(["echo/1"]);
/// let stream = connector.connect("localhost", TcpStream::connect(addr).await?).await?;
/// assert_eq!(stream.info().alpn_protocol(), Some(&b"echo/1"[..]));
///
/// // The certificate is not for this name.
/// assert!(connector.connect("other.test", TcpStream::connect(addr).await?).await.is_err());
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Connector {
    config: Arc<ClientConfig>,
    timeout: Duration,
}

impl Connector {
    /// Trusts the certificates in this file, and no others.
    pub fn from_pem_file(authorities: impl AsRef<Path>) -> io::Result<Self> {
        Self::trusting(pem::authorities(authorities.as_ref())?)
    }

    /// Trusts what the system trusts. It reads files, so make one and clone it.
    pub fn from_system_roots() -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
            (0, _) => Err(invalid("the system has no trusted certificates")),
            _ => Self::trusting(roots),
        }
    }

    fn trusting(roots: RootCertStore) -> io::Result<Self> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(invalid)?;
        Ok(config.with_root_certificates(roots).with_no_client_auth().into())
    }

    /// Shows this certificate to a server that asks for one. The chain and its key may be one file.
    ///
    /// # Errors
    /// If a file cannot be read, holds no such thing, or the two do not belong together.
    pub fn client_certificate(
        mut self,
        chain: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> io::Result<Self> {
        let certified = pem::certified_key(chain.as_ref(), key.as_ref())?;
        let config = Arc::make_mut(&mut self.config);
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certified));
        // A session that a clone began has that clone's identity.
        config.resumption = Resumption::default();
        Ok(self)
    }

    /// The application protocols to ask for, the preferred first.
    #[must_use]
    pub fn alpn(mut self, names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = protocols(names);
        self
    }

    /// How long a whole handshake may take. The default is 10 s.
    #[must_use]
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    #[cfg(feature = "http")]
    pub(crate) fn has_alpn(&self) -> bool {
        !self.config.alpn_protocols.is_empty()
    }

    /// Does the handshake, and checks that the server's certificate is for `host`: a name or an IP
    /// address, without a port.
    pub async fn connect<S>(&self, host: &str, stream: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let name =
            ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(|_| {
                io::Error::new(io::ErrorKind::InvalidInput, format!("{host:?} is not a host name"))
            })?;
        let connector = futures_rustls::TlsConnector::from(self.config.clone());
        let handshake = Box::pin(shake_hands(self.timeout, connector.connect(name, stream)));
        Ok(TlsStream(Box::new(handshake.await?.into())))
    }
}

impl From<ClientConfig> for Connector {
    fn from(config: ClientConfig) -> Self {
        Arc::new(config).into()
    }
}

impl From<Arc<ClientConfig>> for Connector {
    fn from(config: Arc<ClientConfig>) -> Self {
        Self { config, timeout: HANDSHAKE_TIMEOUT }
    }
}
