//! JSON config files, for a server and its clients. `docs/config.md` in the repository has the keys.
//!
//! ```json
//! {
//!   "Port": 9999,
//!   "DataDir": "data",
//!   "servers": [{ "use_netpoll_mode": true }], // true: the reactor; false: a thread each
//! }
//! ```
//!
//! Every key is optional, and `""`, 0 and `null` mean the default. Comments, trailing commas, a
//! byte-order mark, keys in any letter case, and numbers or booleans in quotes are accepted. An
//! unknown key, a repeated key or a wrong value is an error that names it.
//!
//! ```
//! use overspill::config::Config;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("server.json");
//! std::fs::write(&path, r#"{ "Port": 8080 }"#)?;
//! assert_eq!(Config::load(&path)?.listen_addr(), "127.0.0.1:8080");
//! # std::io::Result::Ok(())
//! ```

#[cfg(feature = "files")]
mod files;
mod json;
mod keys;
mod units;

use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fs, io};

use self::keys::Scheduler;
use crate::error::context;
use crate::secret::Token;
use crate::server::{self, Mode, Server};

/// The settings in a config file. `Debug` hides its tokens.
///
/// ```
/// use overspill::{config::Config, server::Mode};
///
/// let mut config: Config = r#"{ "Port": 8080, "use_netpoll_mode": false }"#.parse()?;
/// config.set("Port", "9090")?; // as a flag would
/// assert_eq!(config.listen_addr(), "127.0.0.1:9090");
/// assert_eq!(config.mode(), Mode::ThreadPerConnection);
/// assert!(config.set("Prot", "9090").is_err());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The file that it was read from, which a file service must not serve.
    source: Source,

    host: Option<String>,
    port: Option<u16>,
    http_port: Option<u16>,
    mode: Option<Mode>,
    page_size: Option<usize>,
    tls_cert: Option<String>,
    tls_key: Option<String>,
    tls_ca: Option<String>,

    max_open_files: Option<u64>,
    log_dir: Option<String>,
    log_lines: Option<u64>,
    metrics_host: Option<String>,
    metrics_port: Option<u16>,

    data_dir: Option<String>,
    protobuf: Option<bool>,
    token: Option<Token>,
    read_token: Option<Token>,
    allow_anyone: Option<bool>,
    max_connections: Option<usize>,
    sync_writes: Option<bool>,
    max_file_size: Option<u64>,
    max_store_size: Option<u64>,
    max_age: Option<Duration>,
    scheduler: Scheduler,
    io_threads: Option<usize>,
    priority_threads: Option<usize>,
    pin: Option<bool>,
    queue_len: Option<usize>,
}

/// It is no setting, so it does not make two configs differ.
#[derive(Clone, Debug, Default, Eq)]
struct Source(#[cfg_attr(not(feature = "files"), allow(dead_code))] Option<PathBuf>);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Config {
    /// Reads a file, in UTF-8 or, with a byte-order mark, UTF-16.
    ///
    /// # Errors
    /// If it cannot be read or is invalid. The error names the file and the cause.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let config = fs::read(path).and_then(|bytes| encoding_rs::UTF_8.decode(&bytes).0.parse());
        let config = config.map_err(|error| context(path.display(), error))?;
        Ok(Self { source: Source(Some(std::path::absolute(path)?)), ..config })
    }

    /// Overrides one key, as a flag or an environment variable would.
    ///
    /// # Errors
    /// If the key is unknown, or the value is wrong for it.
    pub fn set(&mut self, key: &str, value: &str) -> io::Result<()> {
        let object = serde_json::json!({ key: value }).to_string();
        let earlier_mode = self.mode.take();
        let read = json::for_each_field(&object, |field| self.read(field));
        self.mode = self.mode.or(earlier_mode);
        Ok(read?)
    }

    /// Settings that were accepted, but may not do what their author meant.
    pub fn warnings(&self) -> Vec<String> {
        let Scheduler::Unknown(value) = &self.scheduler else { return Vec::new() };
        vec![format!(r#""UserPoolIoSched" is {value}, not "C", "G" or "none", so no pool is used"#)]
    }

    /// `Host` and `Port`, ready to bind. The default is `127.0.0.1:9999`.
    pub fn listen_addr(&self) -> String {
        join(self.host.as_deref(), self.port.unwrap_or(9999))
    }

    /// Where a client finds the server: the same, with loopback in place of `0.0.0.0` or `::`.
    pub fn server_addr(&self) -> String {
        let host = self.host.as_deref().map(|host| match host.trim_matches(['[', ']']).parse() {
            Ok(IpAddr::V4(ip)) if ip.is_unspecified() => "127.0.0.1",
            Ok(IpAddr::V6(ip)) if ip.is_unspecified() => "::1",
            _ => host,
        });
        join(host, self.port.unwrap_or(9999))
    }

    /// `HttpPort`, where a file server also speaks HTTP, on the same host.
    pub fn http_port(&self) -> Option<u16> {
        self.http_port
    }

    /// `MetricsHost`, which is loopback by default, and `MetricsPort`, if that is given.
    pub fn metrics_addr(&self) -> Option<String> {
        self.metrics_port.map(|port| join(self.metrics_host.as_deref(), port))
    }

    /// `use_netpoll_mode`, at the top or in `servers`. The default is the reactor.
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    /// `MaxOpenFiles`. The limit belongs to the process, so raising it is left to the program.
    pub fn max_open_files(&self) -> Option<u64> {
        self.max_open_files
    }

    /// Where log files go: `LogDir`, or `logs` if only `LogCountPerFile` is given. `None` means
    /// standard error.
    pub fn log_dir(&self) -> Option<&Path> {
        self.log_dir.as_deref().or(self.log_lines.map(|_| "logs")).map(Path::new)
    }

    /// `LogCountPerFile`. The default is 1,000,000.
    pub fn log_lines_per_file(&self) -> u64 {
        self.log_lines.unwrap_or(1_000_000)
    }

    /// A server's builder, with the mode, `PageSize`, `TlsCert` and `TlsKey`.
    ///
    /// # Errors
    /// If only one of those two files is given, or they cannot be used.
    pub fn server(&self) -> io::Result<server::Builder> {
        let builder = Server::builder().mode(self.mode()).read_size(self.page_size());
        #[cfg(feature = "tls")]
        let builder = self.tls_acceptor()?.into_iter().fold(builder, server::Builder::tls);
        Ok(builder)
    }

    /// `TlsCert` and `TlsKey`, if they are given.
    ///
    /// # Errors
    /// If only one of those two files is given, or they cannot be used.
    #[cfg(feature = "tls")]
    pub fn tls_acceptor(&self) -> io::Result<Option<crate::tls::Acceptor>> {
        match (&self.tls_cert, &self.tls_key) {
            (None, None) => Ok(None),
            (Some(cert), Some(key)) => crate::tls::Acceptor::from_pem_files(cert, key).map(Some),
            _ => {
                let why = r#"a server needs both "TlsCert" and "TlsKey", or neither"#;
                Err(json::Problem(why.into()).into())
            }
        }
    }

    fn page_size(&self) -> usize {
        self.page_size.unwrap_or(server::Builder::READ_SIZE)
    }
}

fn join(host: Option<&str>, port: u16) -> String {
    match host.unwrap_or("127.0.0.1") {
        host if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]:{port}"),
        host => format!("{host}:{port}"),
    }
}

impl FromStr for Config {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let mut config = Self::default();
        json::for_each_field(text, |field| config.read(field))?;
        Ok(config)
    }
}
