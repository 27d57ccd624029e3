//! The client: its options, and the requests that have no body.

mod compare;
mod connection;
mod download;
mod sink;
mod source;
mod upload;
mod usage;

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{io, vec};

use self::connection::{Connection, Dialler};
pub use self::download::Download;
pub use self::upload::Upload;
pub use self::usage::Usage;
use super::Token;
use super::wire::{self, Encoding, Operation, Request, Response};
use crate::client::{self, Lease, Pool};
use crate::error::context;
use crate::pool::IoPool;

/// A file service's client. Clones share a pool of connections, and requests may run at once.
///
/// No request is ever sent twice. A refusal is an error of the matching kind: `NotFound`,
/// `AlreadyExists`, `PermissionDenied`, `InvalidInput`, `FileTooLarge`, `StorageFull`,
/// `ResourceBusy`, or `InvalidData` for a checksum. A failure to connect never has the kind
/// `NotFound`.
///
/// ```
/// use std::io::ErrorKind;
///
/// use overspill::files::Client;
///
/// # let folder = tempfile::tempdir()?;
/// # let runtime = overspill::Runtime::new()?;
/// # let service = overspill::files::Service::builder().token("secret").open(folder.path())?;
/// # let server = service.serve(&runtime, overspill::server::Server::builder().bind("127.0.0.1:0")?)?;
/// # overspill::block_on(async {
/// let client = Client::builder().token("secret").build(server.local_addr())?;
/// client.upload("greeting").bytes("hello").await?;
/// assert_eq!(client.stat("greeting").await?.size(), 5);
///
/// client.delete("greeting").await?;
/// assert_eq!(client.stat("greeting").await.unwrap_err().kind(), ErrorKind::NotFound);
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Client(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    pool: Pool<Dialler>,
    server: String,
    token: Token,
    encoding: Encoding,
}

/// Options for a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    pool: client::Builder,
    dialler: Dialler,
    token: Token,
    encoding: Encoding,
}

/// What is known of a file or directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    size: u64,
    directory: bool,
    modified_unix_ms: i64,
    version: u64,
    mode: u32,
}

/// One name in a [`Listing`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry(wire::Entry);

/// A directory's entries, in byte order of their names. It fetches a page at a time.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let runtime = overspill::Runtime::new()?;
/// # let service = overspill::files::Service::builder().open(folder.path())?;
/// # let server = service.serve(&runtime, overspill::server::Server::builder().bind("127.0.0.1:0")?)?;
/// # overspill::block_on(async {
/// # let client = overspill::files::Client::builder().build(server.local_addr())?;
/// client.upload("logs/monday").bytes("").await?;
/// let mut listing = client.list("logs");
/// while let Some(entry) = listing.next_entry().await? {
///     assert_eq!(entry.name(), "monday");
/// }
/// # std::io::Result::Ok(())
/// # })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Listing {
    client: Client,
    directory: String,
    page: vec::IntoIter<wire::Entry>,
    /// Where the next page starts, if there is one.
    after: Option<String>,
}

/// Called with the bytes moved so far, and how many there are in all.
type Progress<'a> = Box<dyn FnMut(u64, u64) + Send + 'a>;

impl ClientBuilder {
    /// Sent with every request.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Token(token.into());
        self
    }

    /// The default is protobuf.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.encoding = encoding;
        self
    }

    /// Connects through TLS, and verifies the server.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, connector: crate::tls::Connector) -> Self {
        self.dialler.tls = Some(client::Tls::new(connector));
        self
    }

    /// How long the server may neither take nor send a byte. It must cover the sync of a large
    /// upload. The default is 5 minutes.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.dialler.timeout = timeout;
        self
    }

    /// The limits of its pool of connections.
    pub fn pool(mut self, pool: client::Builder) -> Self {
        self.pool = pool;
        self
    }

    /// Makes a client of `server`: an address, `host:port`, or `unix:` and a socket's path. It connects at the
    /// first request.
    ///
    /// # Errors
    /// If an option is out of range, or there is no current runtime.
    pub fn build(self, server: impl ToString) -> io::Result<Client> {
        let Self { pool, dialler, token, encoding } = self;
        Ok(Client(Arc::new(Inner {
            pool: pool.build(dialler)?,
            server: server.to_string(),
            token,
            encoding,
        })))
    }
}

impl Client {
    /// Options for a client.
    pub fn builder() -> ClientBuilder {
        let (dialler, token) = (Dialler::new(Duration::from_secs(300)), Token(String::new()));
        ClientBuilder { pool: Pool::builder(), dialler, token, encoding: Encoding::default() }
    }

    /// A round trip that touches no disk.
    pub async fn ping(&self) -> io::Result<()> {
        self.ask(self.request(Operation::Ping, "")).await.map(drop)
    }

    /// Prepares to store a file under `name`. Missing directories are created.
    pub fn upload(&self, name: &str) -> Upload<'_> {
        Upload::new(self, self.request(Operation::Upload, name))
    }

    /// Prepares to fetch a file.
    pub fn download(&self, name: &str) -> Download<'_> {
        Download::new(self, self.request(Operation::Download, name))
    }

    /// Describes a file or directory.
    pub async fn stat(&self, name: &str) -> io::Result<Metadata> {
        Ok(Metadata::of(&self.ask(self.request(Operation::Stat, name)).await?))
    }

    /// Removes a file, or an empty directory.
    pub async fn delete(&self, name: &str) -> io::Result<()> {
        self.ask(self.request(Operation::Delete, name)).await.map(drop)
    }

    /// Moves a file or a directory, atomically, and creates the directories that `to` lacks. A file
    /// replaces a file. Anything else that has the name `to` is `AlreadyExists`.
    pub async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.ask(Request { to: to.to_owned(), ..self.request(Operation::Move, from) })
            .await
            .map(drop)
    }

    /// Creates a directory, and any of its parents that are missing. It may be there already.
    pub async fn create_dir_all(&self, name: &str) -> io::Result<()> {
        self.create_dir_all_with_mode(name, 0o777).await
    }

    /// As [`create_dir_all`](Self::create_dir_all). If the directory itself is new, it gets these
    /// permission bits, under the server's umask, and all of its owner's.
    pub async fn create_dir_all_with_mode(&self, name: &str, mode: u32) -> io::Result<()> {
        let request = Request { mode: Some(mode), ..self.request(Operation::MakeDirectory, name) };
        self.ask(request).await.map(drop)
    }

    /// Prepares to list a directory. The empty name is the root.
    pub fn list(&self, directory: &str) -> Listing {
        let (page, after) = (Vec::new().into_iter(), Some(String::new()));
        Listing { client: self.clone(), directory: directory.to_owned(), page, after }
    }

    fn request(&self, operation: Operation, name: &str) -> Request {
        let (name, token) = (name.to_owned(), self.0.token.0.clone());
        Request { operation: operation.into(), name, token, ..Request::default() }
    }

    /// Where it waits for local files.
    fn io_pool(&self) -> io::Result<IoPool> {
        crate::runtime::Handle::try_current()?.io_pool()
    }

    async fn connection(&self) -> io::Result<Lease<Dialler>> {
        self.0.pool.get(&self.0.server).await
    }

    /// Sends a request that has no body, and reads the header of a response that is OK.
    async fn exchange(&self, request: &Request) -> io::Result<(Response, Lease<Dialler>)> {
        let mut conn = self.connection().await?;
        conn.send(&self.0.encoding.frame(request), &[]).await?;
        let response = Connection::response(&mut conn).await?;
        // Only NOT_FOUND leaves the connection fit for reuse: after another refusal, the server may close.
        match response.into_result() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                conn.release();
                Err(error)
            }
            result => result.map(|response| (response, conn)),
        }
    }

    async fn ask(&self, request: Request) -> io::Result<Response> {
        let Request { name, to, .. } = &request;
        let explain = |error| match request.operation() {
            Operation::Ping => context("cannot ping", error),
            Operation::Usage => context("cannot get the usage", error),
            Operation::Move => context(format_args!("cannot move {name:?} to {to:?}"), error),
            Operation::MakeDirectory => failed("create", name, error),
            operation => failed(&operation.as_str_name().to_lowercase(), name, error),
        };
        let (response, conn) = self.exchange(&request).await.map_err(explain)?;
        conn.release();
        Ok(response)
    }
}

fn failed(verb: &str, name: &str, error: io::Error) -> io::Error {
    context(format_args!("cannot {verb} {name:?}"), error)
}

impl Listing {
    /// The next entry, or `None` at the end. Cancelling loses none.
    ///
    /// Its name is safe to join to a path: a server that lists `..`, or a name with a `/`, is an error.
    pub async fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        if let (0, Some(after)) = (self.page.len(), &self.after) {
            let request = self.client.request(Operation::List, &self.directory);
            let page = self.client.ask(Request { after: after.clone(), ..request }).await?;
            let last = page.entries.last().map(|entry| &entry.name).filter(|&last| last > after);
            if page.more && last.is_none() {
                return Err(io::Error::other("the server's listing makes no progress"));
            }
            let is_path =
                |name: &str| matches!(name, "" | "." | "..") || name.contains(['/', '\0']);
            if let Some(wire::Entry { name, .. }) = page.entries.iter().find(|it| is_path(&it.name))
            {
                let why = format!("the server lists {name:?}, which no file can be called");
                return Err(failed("list", &self.directory, io::Error::other(why)));
            }
            self.after = last.filter(|_| page.more).cloned();
            self.page = page.entries.into_iter();
        }
        Ok(self.page.next().map(Entry))
    }
}

impl Metadata {
    fn of(response: &Response) -> Self {
        let &Response { size, directory, modified_unix_ms, version, .. } = response;
        Self { size, directory, modified_unix_ms, version, mode: response.mode() }
    }

    /// A file's length.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.directory
    }

    /// When it was last changed, to the millisecond.
    pub fn modified(&self) -> SystemTime {
        time(self.modified_unix_ms)
    }

    /// Differs once the file is replaced. Ranges belong together only if their versions are equal.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The permission bits.
    pub fn mode(&self) -> u32 {
        self.mode
    }
}

impl Entry {
    /// The name, without its directory.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A file's length.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.0.directory
    }

    /// When it was last changed, to the millisecond.
    pub fn modified(&self) -> SystemTime {
        time(self.0.modified_unix_ms)
    }

    /// The permission bits.
    pub fn mode(&self) -> u32 {
        self.0.mode()
    }
}

fn time(unix_ms: i64) -> SystemTime {
    let span = Duration::from_millis(unix_ms.unsigned_abs());
    if unix_ms < 0 { SystemTime::UNIX_EPOCH - span } else { SystemTime::UNIX_EPOCH + span }
}
