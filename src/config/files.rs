//! The file service and its client, as a config describes them.

use std::io;
use std::path::Path;

use super::Config;
use super::keys::Scheduler;
use crate::files::{Client, ClientBuilder, Disk, Encoding, Service, ServiceBuilder};
use crate::pool::{IoPool, Pool};
use crate::server::Mode;
use crate::sys;

const QUEUE_LEN: usize = 4096;
/// The most memory that a connection holds besides a page of input and its transfer: a header, small
/// responses, and TLS's records.
const CONNECTION_MEMORY: usize = 192 << 10;
/// The same for HTTP, where hyper's buffer of input grows to 408 KiB.
const HTTP_CONNECTION_MEMORY: usize = 512 << 10;
/// std's default, which a connection's thread has.
const STACK_SIZE: usize = 2 << 20;

impl Config {
    /// `DataDir`. The default is `data`.
    pub fn data_dir(&self) -> &Path {
        Path::new(self.data_dir.as_deref().unwrap_or("data"))
    }

    /// A file service's builder, with its tokens, limits and pool. The config's own file and the TLS files are
    /// [secret](ServiceBuilder::secret_file).
    ///
    /// # Errors
    /// If the OS refuses the pool its threads.
    pub fn file_service(&self) -> io::Result<ServiceBuilder> {
        let (threads, priority, queue_len) = self.pool_sizes();
        let disk = match self.scheduler {
            Scheduler::IoPool => {
                let pool = IoPool::builder().threads(threads).priority_threads(priority);
                Disk::Io(pool.queue_len(queue_len).pin(self.pin == Some(true)).build()?)
            }
            Scheduler::Pool => {
                Disk::Pool(Pool::builder().capacity(threads).queue_len(queue_len).build()?)
            }
            Scheduler::NoPool | Scheduler::Unknown(_) => Disk::InPlace,
        };
        let builder = Service::builder()
            .disk(disk)
            .sync_writes(self.sync_writes != Some(false))
            .allow_anyone(self.allow_anyone == Some(true))
            .max_connections(self.file_connections());
        let tls_files = [&self.tls_key, &self.tls_cert, &self.tls_ca].into_iter().flatten();
        let secrets = tls_files.map(Path::new).chain(self.source.0.as_deref());
        let builder = secrets.fold(builder, ServiceBuilder::secret_file);
        let builder = self.max_file_size.into_iter().fold(builder, ServiceBuilder::max_file_size);
        let builder = self.max_store_size.into_iter().fold(builder, ServiceBuilder::max_store_size);
        let builder = self.max_age.into_iter().fold(builder, ServiceBuilder::max_age);
        let builder = self.token.iter().fold(builder, |builder, token| builder.token(&token.0));
        Ok(self.read_token.iter().fold(builder, |builder, token| builder.read_token(&token.0)))
    }

    /// A file client's builder, with `UserProtoMsg`, and `Token` or else `ReadToken`. With `TlsCa` it
    /// trusts that file; with only `TlsCert`, what the system trusts.
    ///
    /// # Errors
    /// If those certificates cannot be read.
    pub fn file_client(&self) -> io::Result<ClientBuilder> {
        let encoding =
            if self.protobuf == Some(false) { Encoding::Json } else { Encoding::Protobuf };
        let token = self.token.as_ref().or(self.read_token.as_ref()).map_or("", |token| &token.0);
        let builder = Client::builder().encoding(encoding).token(token);
        Ok(match (&self.tls_ca, &self.tls_cert) {
            #[cfg(feature = "tls")]
            (Some(authorities), _) => {
                builder.tls(crate::tls::Connector::from_pem_file(authorities)?)
            }
            #[cfg(feature = "tls")]
            (None, Some(_)) => builder.tls(crate::tls::Connector::from_system_roots()?),
            _ => builder,
        })
    }

    /// A file server's settings, defaults included, as lines for people. Of a token it says only
    /// whether there is one.
    pub fn describe_file_server(&self) -> String {
        let (threads, priority, queue_len) = self.pool_sizes();
        let pool = match self.scheduler {
            Scheduler::IoPool => format!(
                "C\nIoThreads: {threads}\nPriorIoThreads: {priority}\nSetCpuAffinity: {}\nWaitingQueueLen: {queue_len}",
                self.pin == Some(true)
            ),
            Scheduler::Pool => format!("G\nIoThreads: {threads}\nWaitingQueueLen: {queue_len}"),
            Scheduler::NoPool | Scheduler::Unknown(_) => "none".into(),
        };
        let set = |is_set| if is_set { "set" } else { "none" }.to_owned();
        let log = |folder: &Path| {
            format!("{}\nLogCountPerFile: {}", folder.display(), self.log_lines_per_file())
        };
        let lines = [
            ("DataDir", self.data_dir().display().to_string()),
            ("use_netpoll_mode", (self.mode() == Mode::Reactor).to_string()),
            ("PageSize", self.page_size().to_string()),
            ("UserPoolIoSched", pool),
            ("SyncWrites", (self.sync_writes != Some(false)).to_string()),
            (
                "MaxFileSize",
                self.max_file_size.unwrap_or(ServiceBuilder::MAX_FILE_SIZE).to_string(),
            ),
            ("MaxStoreSize", self.max_store_size.map_or(set(false), |size| size.to_string())),
            ("MaxAge", self.max_age.map_or(set(false), |age| age.as_secs_f64().to_string())),
            ("Token", set(self.token.is_some())),
            ("ReadToken", set(self.read_token.is_some())),
            ("AllowAnyone", (self.allow_anyone == Some(true)).to_string()),
            ("MaxConnections", self.file_connections().to_string()),
            ("TlsCert", self.tls_cert.clone().unwrap_or(set(false))),
            ("LogDir", self.log_dir().map_or("none: standard error".into(), log)),
        ];
        lines.map(|(key, value)| format!("{key}: {value}\n")).concat()
    }

    /// `MaxConnections`, for each port. By default they fit in half of the process's memory.
    fn file_connections(&self) -> usize {
        self.max_connections.unwrap_or_else(|| {
            let http = if self.http_port.is_some() { HTTP_CONNECTION_MEMORY } else { 0 };
            let fitting = sys::memory_limit() / 2 / (CONNECTION_MEMORY + self.page_size() + http);
            let threads = match self.mode() {
                Mode::Reactor => usize::MAX,
                // The rest are for threads that spill over.
                _ => sys::thread_allowance(STACK_SIZE) / 2,
            };
            fitting.min(threads).max(1)
        })
    }

    fn pool_sizes(&self) -> (usize, usize, usize) {
        let threads = self.io_threads.unwrap_or(ServiceBuilder::IO_THREADS);
        (threads, self.priority_threads.unwrap_or(1), self.queue_len.unwrap_or(QUEUE_LEN))
    }
}
