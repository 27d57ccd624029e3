//! Each key, and the values that it takes.

use super::Config;
use super::json::{Field, Problem};
use crate::secret::Token;
use crate::server::Mode;

const KEYS: &str = "Host, Port, DataDir, UserProtoMsg, PageSize, MaxOpenFiles, LogCountPerFile, \
    LogDir, UserPoolIoSched, IoThreads, PriorIoThreads, SetCpuAffinity, WaitingQueueLen, servers, \
    use_netpoll_mode, Token, ReadToken, TlsCert, TlsKey, TlsCa, SyncWrites, MaxFileSize, \
    MaxStoreSize, MaxAge, HttpPort, MetricsHost, MetricsPort, MaxConnections, AllowAnyone";
const MOST_THREADS: usize = 4096;

/// `UserPoolIoSched`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Scheduler {
    #[default]
    IoPool,
    Pool,
    NoPool,
    Unknown(String),
}

impl Config {
    pub(super) fn read(&mut self, field: &Field<'_>) -> Result<(), Problem> {
        match field.key().as_str() {
            "host" => self.host = field.text()?,
            "port" => self.port = field.number(u16::MAX)?,
            "httpport" => {
                self.http_port =
                    needing(cfg!(feature = "http"), "http", field, field.number(u16::MAX)?)?
            }
            "use_netpoll_mode" => self.read_mode(field)?,
            "servers" => {
                for field in field.objects()?.iter().flatten() {
                    match field.key().as_str() {
                        "use_netpoll_mode" => self.read_mode(field)?,
                        _ => return Err(field.unknown("use_netpoll_mode")),
                    }
                }
            }
            "pagesize" => self.page_size = field.size(16 << 20)?.map(|size| size as usize),
            "tlscert" => {
                self.tls_cert = needing(cfg!(feature = "tls"), "tls", field, field.text()?)?
            }
            "tlskey" => self.tls_key = needing(cfg!(feature = "tls"), "tls", field, field.text()?)?,
            "tlsca" => self.tls_ca = needing(cfg!(feature = "tls"), "tls", field, field.text()?)?,
            "maxopenfiles" => self.max_open_files = field.number(u64::MAX)?,
            "logdir" => self.log_dir = field.text()?,
            "logcountperfile" => self.log_lines = field.number(u64::MAX)?,
            "metricshost" => self.metrics_host = field.text()?,
            "metricsport" => {
                self.metrics_port =
                    needing(cfg!(feature = "metrics"), "metrics", field, field.number(u16::MAX)?)?
            }
            "datadir" => self.data_dir = field.text()?,
            "userprotomsg" => self.protobuf = field.boolean()?,
            "token" => self.token = secret(field)?,
            "readtoken" => self.read_token = secret(field)?,
            "allowanyone" => self.allow_anyone = field.boolean()?,
            "maxconnections" => self.max_connections = field.number(usize::MAX)?,
            "syncwrites" => self.sync_writes = field.boolean()?,
            "maxfilesize" => self.max_file_size = field.size(u64::MAX)?,
            "maxstoresize" => self.max_store_size = field.size(u64::MAX)?,
            "maxage" => self.max_age = field.duration()?,
            "userpooliosched" => self.scheduler = scheduler(field),
            "iothreads" => self.io_threads = field.number(MOST_THREADS)?,
            "prioriothreads" => self.priority_threads = field.number_or_zero(MOST_THREADS)?,
            "setcpuaffinity" => self.pin = field.boolean()?,
            "waitingqueuelen" => self.queue_len = field.number(usize::MAX)?,
            _ => return Err(field.unknown(KEYS)),
        }
        Ok(())
    }

    fn read_mode(&mut self, field: &Field<'_>) -> Result<(), Problem> {
        let Some(reactor) = field.boolean()? else { return Ok(()) };
        let mode = if reactor { Mode::Reactor } else { Mode::ThreadPerConnection };
        if self.mode.replace(mode).is_some_and(|earlier| earlier != mode) {
            return Err(
                field.problem("disagrees with an earlier one, and there is only one server")
            );
        }
        Ok(())
    }
}

fn needing<T>(
    built: bool,
    feature: &str,
    field: &Field<'_>,
    value: Option<T>,
) -> Result<Option<T>, Problem> {
    match value {
        Some(_) if !built => {
            Err(field.problem(format_args!("needs a build with the Cargo feature `{feature}`")))
        }
        value => Ok(value),
    }
}

/// Reads a token. Its error, unlike those for other keys, does not quote the value.
fn secret(field: &Field<'_>) -> Result<Option<Token>, Problem> {
    if !field.raw().starts_with('"') && field.raw() != "null" {
        return Err(field.problem("must be text in quotes"));
    }
    Ok(field.text()?.map(Token))
}

fn scheduler(field: &Field<'_>) -> Scheduler {
    match field.raw().trim_matches('"').trim().to_ascii_lowercase().as_str() {
        "c" => Scheduler::IoPool,
        "null" if field.raw() == "null" => Scheduler::IoPool,
        "g" => Scheduler::Pool,
        "" | "none" => Scheduler::NoPool,
        _ => Scheduler::Unknown(field.raw().to_owned()),
    }
}
