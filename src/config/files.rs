//! The file service and its client, as a config describes them.

use std::io;
use std::path::Path;

use super::Config;
use super::keys::Scheduler;
use crate::files::{Client, ClientBuilder, Disk, Encoding, Service, ServiceBuilder};
use crate::pool::{IoPool, Pool};

const QUEUE_LEN: usize = 4096;

impl Config {
    /// `DataDir`. The default is `data`.
    pub fn data_dir(&self) -> &Path {
        Path::new(self.data_dir.as_deref().unwrap_or("data"))
    }

    /// A file service's builder, with its tokens, limits and pool.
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
        let builder = Service::builder().disk(disk).sync_writes(self.sync_writes != Some(false));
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
            ("use_netpoll_mode", (self.mode() == crate::server::Mode::Reactor).to_string()),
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
            ("TlsCert", self.tls_cert.clone().unwrap_or(set(false))),
            ("LogDir", self.log_dir().map_or("none: standard error".into(), log)),
        ];
        lines.map(|(key, value)| format!("{key}: {value}\n")).concat()
    }

    fn pool_sizes(&self) -> (usize, usize, usize) {
        let threads = self.io_threads.unwrap_or(ServiceBuilder::IO_THREADS);
        (threads, self.priority_threads.unwrap_or(1), self.queue_len.unwrap_or(QUEUE_LEN))
    }
}
