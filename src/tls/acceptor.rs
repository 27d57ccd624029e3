use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_io::{AsyncRead, AsyncWrite};
use rustls::ServerConfig;

use super::{AcceptorBuilder, HANDSHAKE_TIMEOUT, TlsStream, protocols, shake_hands};
use crate::error::context;
use crate::sync::Mutex;

/// The server's side of TLS 1.2 and 1.3. Clones share their certificates, and a session cache.
///
/// For client certificates or several host names, use the [builder](Self::builder). For the rest, convert a
/// [`rustls::ServerConfig`].
///
/// ```
/// use overspill::{server::Server, tls::Acceptor};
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
/// let acceptor = Acceptor::from_pem_files(cert_pem, key_pem)?.alpn(["echo/1"]);
/// let server = Server::builder().tls(acceptor).bind("127.0.0.1:0")?.serve(&runtime, || Echo)?;
/// # runtime.block_on(async {
/// #     let stream = overspill::net::TcpStream::connect(server.local_addr()).await?;
/// #     overspill::tls::Connector::from_pem_file(cert_pem)?.connect("localhost", stream).await
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Acceptor {
    shared: Arc<Shared>,
    alpn: Vec<Vec<u8>>,
    timeout: Duration,
}

#[derive(Debug)]
struct Shared {
    /// Locked while they are read, so that of two reloads the later one wins.
    files: Option<Mutex<AcceptorBuilder>>,
    /// The configuration in force, and a copy for each other list of protocols that a clone has used.
    configs: Mutex<Vec<Arc<ServerConfig>>>,
}

impl Acceptor {
    /// Reads a certificate chain, the server's own first, and its key. They may be one file.
    ///
    /// # Errors
    /// If a file cannot be read, holds no such thing, or the two do not belong together.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Self> {
        Self::builder().certificate(chain, key).build()
    }

    /// For several certificates, or to ask clients for theirs.
    pub fn builder() -> AcceptorBuilder {
        AcceptorBuilder::new()
    }

    pub(super) fn new(config: Arc<ServerConfig>, files: Option<AcceptorBuilder>) -> Self {
        let alpn = config.alpn_protocols.clone();
        let shared = Shared { files: files.map(Mutex::new), configs: Mutex::new(vec![config]) };
        Self { shared: Arc::new(shared), alpn, timeout: HANDSHAKE_TIMEOUT }
    }

    /// Reads its files again, for itself and all its clones, such as the one that a server was given.
    /// It blocks while it reads.
    ///
    /// Open connections go on as they are. New ones get the new certificates, and cannot resume a
    /// session from before.
    ///
    /// # Errors
    /// If any file is bad, and then nothing changes; or if it was converted from a `ServerConfig`.
    pub fn reload(&self) -> io::Result<()> {
        let Some(files) = self.shared.files.as_ref().map(Mutex::lock) else {
            let why = "an acceptor that was made from a `ServerConfig` has no files to reload";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        };
        let config =
            files.read().map_err(|error| context("keeping the old certificates", error))?;
        *self.shared.configs.lock() = vec![Arc::new(config)];
        Ok(())
    }

    /// The application protocols to offer, the preferred first. A client that asks only for others
    /// is refused.
    #[must_use]
    pub fn alpn(mut self, names: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.alpn = protocols(names);
        self
    }

    /// How long a whole handshake may take. The default is 10 s.
    #[must_use]
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Does the handshake. Call it in the connection's own task, not in the loop that accepts.
    pub async fn accept<S>(&self, stream: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        Ok(TlsStream(Box::new(self.handshake(stream).await?.into())))
    }

    #[cfg(feature = "http")]
    pub(crate) fn has_alpn(&self) -> bool {
        !self.alpn.is_empty()
    }

    /// Boxed, so that the caller's task does not keep room for it.
    pub(crate) fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> impl Future<Output = io::Result<futures_rustls::server::TlsStream<S>>> + use<S> {
        let handshake = futures_rustls::TlsAcceptor::from(self.config()).accept(stream);
        Box::pin(shake_hands(self.timeout, handshake))
    }

    /// The configuration in force, with this clone's protocols.
    fn config(&self) -> Arc<ServerConfig> {
        let mut configs = self.shared.configs.lock();
        if let Some(config) = configs.iter().find(|config| config.alpn_protocols == self.alpn) {
            return config.clone();
        }
        let mut config = configs[0].clone();
        Arc::make_mut(&mut config).alpn_protocols = self.alpn.clone();
        configs.push(config.clone());
        config
    }
}

impl From<ServerConfig> for Acceptor {
    fn from(config: ServerConfig) -> Self {
        Arc::new(config).into()
    }
}

impl From<Arc<ServerConfig>> for Acceptor {
    fn from(config: Arc<ServerConfig>) -> Self {
        Self::new(config, None)
    }
}
