//! The file service, a tokio server of the same protocol, and nginx.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use serde_json::json;
use tempfile::TempDir;

use super::{Scenario, scenario};
use crate::clients::Clients;
use crate::clients::files::{BLOCK, block, name};
use crate::load::Outcome;
use crate::process::{Process, cpu_time, status};
use crate::servers::{self, EARLIER_FILES, FILES, NGINX, TOKIO_FS};
use crate::smoke;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Table;

const C: &str = "overspill C (default)";
const SMALL_PAGES: &str = "overspill C, PageSize 4 KiB";
const LARGE_PAGES: &str = "overspill C, PageSize 256 KiB";
const PINNED: &str = "overspill C, pinned";
const G: &str = "overspill G";
const NO_POOL: &str = "overspill no pool";
const THREADS: &str = "overspill threads";
const JSON: &str = "overspill C, JSON";
const TOKIO_16: &str = "tokio::fs, 16 threads";
const ONE_HOP: &str = "tokio, one hop, 16 threads";
const BOUNDED: &str = "overspill C, at its bound";
pub(super) const HTTP: &str = "overspill HTTP";
const HTTP_BOUNDED: &str = "overspill HTTP, at its bound";
pub(super) const HTTP_ROOMY: &str = "overspill HTTP, within its bound";
const EARLIER_C: &str = "overspill C, earlier build";
pub(super) const EARLIER_HTTP: &str = "overspill HTTP, earlier build";
const NO_NETWORK: &str = "no network";
const ALL: &[&str] =
    &[C, SMALL_PAGES, PINNED, G, NO_POOL, THREADS, TOKIO_FS, TOKIO_16, NGINX, NO_NETWORK];

const CONNECTIONS: usize = 500;
/// How many files of 50 KB each connection has in a store that is at its bound.
const FILES_AT_BOUND: usize = 4;
const METRICS: [&str; 5] = ["requests/s", "CPU µs per request", "p99 ms", "threads", "peak MB"];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("files-download-50k", 5, |rounds| download(50_000, rounds)),
        scenario("files-download-5k", 5, |rounds| download(5_000, rounds)),
        scenario("files-upload-50k", 3, |rounds| upload(50_000, false, rounds)),
        scenario("files-upload-5k", 3, |rounds| upload(5_000, false, rounds)),
        scenario("files-upload-synced", 3, |rounds| upload(50_000, true, rounds)),
        #[cfg(feature = "http")]
        scenario("files-http-download", 5, http_download),
        #[cfg(feature = "http")]
        scenario("files-http-upload", 5, http_upload),
        #[cfg(feature = "http")]
        scenario("files-tree", 3, super::file_tree::put),
        #[cfg(feature = "http")]
        scenario("files-pace-download", 61, |rounds| {
            keep_pace("Downloads of cached 50 KB files", "DOWNLOAD", rounds)
        }),
        #[cfg(feature = "http")]
        scenario("files-pace-upload", 61, |rounds| {
            keep_pace("Uploads of new 50 KB files, not synced", "UPLOAD", rounds)
        }),
        #[cfg(feature = "http")]
        scenario("files-move", 15, super::file_move::over_another),
        scenario("files-ping", 3, |rounds| {
            compare("Pings", &[C, JSON, TOKIO_16], "PING", 0, false, rounds)
        }),
        scenario("files-exist", 3, |rounds| {
            compare("Stats of cached files", &[C, TOKIO_16, NGINX], "STAT", 1, false, rounds)
        }),
        scenario("files-delete", 3, |rounds| {
            compare(
                "Deletes of 5 KB files, not synced",
                &[C, G, NO_POOL, TOKIO_16, NGINX],
                "DELETE",
                5_000,
                false,
                rounds,
            )
        }),
        scenario("files-threads", 1, threads),
        scenario("files-busy-ping", 3, busy_ping),
        scenario("files-1-gib", 1, gibibyte),
    ]
}

/// A server on a folder of its own, or only the folder.
pub(super) struct Site {
    name: &'static str,
    pub(super) server: Option<(Process, u16)>,
    pub(super) http_port: Option<u16>,
    pub(super) folder: TempDir,
}

impl Site {
    pub(super) fn start(name: &'static str, sync: bool) -> io::Result<Self> {
        Self::start_with(name, sync, |_| Ok(()))
    }

    /// `fill` is given the folder before the server starts.
    pub(super) fn start_with(
        name: &'static str,
        sync: bool,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        // ext4 without a journal searches past recently deleted inodes, at a cost that swamps the rest.
        // This flag makes it put each new folder in a part of the disk that is not in use.
        let sites = std::env::temp_dir();
        let opened = File::open(&sites)?;
        let _ = ioctl_getflags(&opened)
            .and_then(|flags| ioctl_setflags(&opened, flags | IFlags::TOPDIR));
        let folder = TempDir::new_in(sites)?;
        (0..64).try_for_each(|number| fs::create_dir(folder.path().join(number.to_string())))?;
        fill(folder.path())?;
        let (program, mut config) = match name {
            SMALL_PAGES => (FILES, json!({"PageSize": 4096})),
            LARGE_PAGES => (FILES, json!({"PageSize": 262_144})),
            PINNED => (FILES, json!({"SetCpuAffinity": true})),
            G => (FILES, json!({"UserPoolIoSched": "G"})),
            NO_POOL => (FILES, json!({"UserPoolIoSched": "none"})),
            THREADS => (FILES, json!({"UserPoolIoSched": "none", "use_netpoll_mode": false})),
            TOKIO_16 => (TOKIO_FS, json!({"IoThreads": 16})),
            ONE_HOP => (TOKIO_FS, json!({"IoThreads": 16, "OneHop": true})),
            BOUNDED | HTTP_BOUNDED => (FILES, json!({"MaxStoreSize": bound()})),
            HTTP_ROOMY => (FILES, json!({"MaxStoreSize": "100 GB"})),
            EARLIER_C | EARLIER_HTTP => (EARLIER_FILES, json!({})),
            C | JSON | HTTP => (FILES, json!({})),
            other => (other, json!({})),
        };
        (config["DataDir"], config["SyncWrites"]) = (json!(folder.path()), json!(sync));
        // The default follows the machine's memory, and a smaller machine would keep clients waiting.
        if program == FILES {
            config["MaxConnections"] = json!(10_000);
        }
        let free_port = || io::Result::Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        let http_port = matches!(name, HTTP | HTTP_BOUNDED | HTTP_ROOMY | EARLIER_HTTP)
            .then(free_port)
            .transpose()?;
        http_port.into_iter().for_each(|port| config["HttpPort"] = json!(port));
        let server =
            (name != NO_NETWORK).then(|| servers::start(program, config, &[])).transpose()?;
        while http_port.is_some_and(|port| TcpStream::connect(("127.0.0.1", port)).is_err()) {
            thread::sleep(Duration::from_millis(5));
        }
        Ok(Self { name, server, http_port, folder })
    }

    /// Waits until the server has ended its first scan.
    #[cfg(feature = "http")]
    pub(super) fn await_idle(&self) {
        let used = || self.server.as_ref().map(|(server, _)| cpu_time(server.id()).as_millis());
        let mut before = None;
        while std::mem::replace(&mut before, used()) != before {
            thread::sleep(Duration::from_millis(50));
        }
    }

    fn clients(&self, count: usize, operation: &str, size: usize) -> io::Result<Clients> {
        let protocol = match self.name {
            NGINX | HTTP | HTTP_BOUNDED | EARLIER_HTTP => "http",
            JSON => "json",
            _ if count == 1 => "paced",
            _ => "protobuf",
        };
        let (server, port) = self.server.as_ref().expect("it has a server");
        Clients::connect(
            server,
            self.http_port.unwrap_or(*port),
            count,
            "files",
            format!("{protocol} {operation} {size}"),
        )
    }

    fn status(&self, field: &str) -> io::Result<f64> {
        self.server.as_ref().map_or(Ok(f64::NAN), |(server, _)| status(server.id(), field))
    }

    fn fill(&self, files: std::ops::Range<usize>, size: usize) -> io::Result<()> {
        let (all, contents) = (
            files.flat_map(|file| {
                (0..smoke::count(CONNECTIONS)).map(move |client| name(client, file))
            }),
            block(size),
        );
        all.into_iter().try_for_each(|name| fs::write(self.folder.path().join(name), &contents))
    }

    /// Those in the numbered folders. Eviction may have removed a folder.
    fn files(&self) -> impl Iterator<Item = io::Result<fs::DirEntry>> {
        (0..64)
            .flat_map(|number| fs::read_dir(self.folder.path().join(number.to_string())))
            .flatten()
    }

    fn size(&self) -> io::Result<u64> {
        self.files().map(|file| Ok(file?.metadata()?.len())).sum()
    }

    /// So that no round pays for writing back another's files. They are emptied, not deleted.
    fn empty(&self) -> io::Result<()> {
        self.files().try_for_each(|file| File::create(file?.path()).map(drop))?;
        Ok(rustix::fs::syncfs(File::open(self.folder.path())?)?)
    }
}

fn bound() -> u64 {
    (FILES_AT_BOUND * smoke::count(CONNECTIONS) * 50_000) as u64
}

fn compare(
    title: &str,
    names: &[&'static str],
    operation: &str,
    size: usize,
    sync: bool,
    rounds: u32,
) -> io::Result<Table> {
    const SECONDS: f64 = 0.3;
    let mut table = Table::new(format!("{title}, on 500 connections"), &METRICS, TOKIO_16);
    // Kept to the end, so that no round meets the inodes that another has freed.
    let mut folders = Vec::new();
    table.measure_afresh(names, rounds, |name, _| {
        let (site, bounded) = (Site::start(name, sync)?, matches!(name, BOUNDED | HTTP_BOUNDED));
        site.fill(0..usize::from(operation != "UPLOAD"), size)?;
        let connect = || site.clients(CONNECTIONS, operation, size);
        let mut clients = site.server.is_some().then(connect).transpose()?;
        let outcome = match (&mut clients, operation) {
            (None, _) => {
                disk_alone(site.folder.path(), operation == "UPLOAD", size, sync, SECONDS)?
            }
            (Some(clients), "DELETE") => {
                site.fill(1..10, size)?;
                let mut batches =
                    (0..9).map(|_| clients.run(0.0)).collect::<io::Result<Vec<_>>>()?;
                batches.sort_by(|one, other| one.per_second.total_cmp(&other.per_second));
                batches.swap_remove(4)
            }
            (Some(clients), "UPLOAD") => {
                // This fills a bounded store. The others do the same, to be as warm.
                (0..FILES_AT_BOUND).try_for_each(|_| clients.run(0.0).map(drop))?;
                clients.measure(SECONDS)?
            }
            (Some(clients), _) => clients.measure(SECONDS)?,
        };
        let figures = vec![
            outcome.per_second,
            outcome.cpu,
            outcome.p99 / 1e3,
            site.status("Threads")?,
            site.status("VmHWM")? / 1e3,
        ];
        if bounded && !(bound() / 2..=bound()).contains(&site.size()?) {
            return Err(io::Error::other("the store is not at its bound"));
        }
        site.empty()?;
        folders.push(site.folder);
        Ok(figures)
    })?;
    Ok(table)
}

/// The least disk work that the requests need, on the server's core: on one thread, or with syncs on 16.
fn disk_alone(
    folder: &Path,
    writes: bool,
    size: usize,
    sync: bool,
    seconds: f64,
) -> io::Result<Outcome> {
    let (start, cpu) = (Instant::now(), cpu_time(std::process::id()));
    let work = |thread: usize| {
        core_affinity::set_for_current(core_affinity::get_core_ids().unwrap().pop().unwrap());
        let (mut contents, mut count) = (block(size), 0);
        while start.elapsed().as_secs_f64() < smoke::seconds(seconds) {
            let path = folder.join(if writes {
                name(count, thread)
            } else {
                name(count % smoke::count(CONNECTIONS), 0)
            });
            if writes {
                let mut file = File::create(path.with_extension("tmp"))?;
                file.write_all(&contents)?;
                sync.then(|| file.sync_all()).transpose()?;
                fs::rename(path.with_extension("tmp"), &path)?;
                sync.then(|| File::open(path.parent().unwrap())?.sync_all()).transpose()?;
            } else {
                File::open(path)?.read_exact(&mut contents)?;
            }
            count += 1;
        }
        io::Result::Ok(count as f64)
    };
    let count = thread::scope(|scope| {
        let threads = Vec::from_iter(
            (0..if sync { 16 } else { 1 }).map(|thread| scope.spawn(move || work(thread))),
        );
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<io::Result<f64>>()
    })?;
    let cpu = (cpu_time(std::process::id()) - cpu).as_secs_f64() * 1e6 / count;
    Ok(Outcome::of(vec![count / start.elapsed().as_secs_f64(), cpu, f64::NAN]))
}

fn download(size: usize, rounds: u32) -> io::Result<Table> {
    let title = format!("Downloads of cached {} KB files", size / 1000);
    let mut table = compare(&title, &[ALL, &[ONE_HOP]].concat(), "DOWNLOAD", size, false, rounds)?;
    table.target(&[C], 1, AtMost(0.5), &[TOKIO_FS, TOKIO_16, ONE_HOP]);
    table.target(&[C], 1, AtMost(0.95), &[NGINX]);
    Ok(table)
}

fn upload(size: usize, sync: bool, rounds: u32) -> io::Result<Table> {
    let title = format!(
        "Uploads of new {} KB files, {}synced",
        size / 1000,
        if sync { "" } else { "not " }
    );
    // nginx cannot sync.
    let names = Vec::from_iter(ALL.iter().copied().filter(|&name| !sync || name != NGINX));
    let mut table = compare(&title, &names, "UPLOAD", size, sync, rounds)?;
    if sync {
        table.target(&[C], 0, AtLeast(1.0), &[TOKIO_16]);
    } else {
        table.target(&[C], 0, AtLeast(1.5), &[TOKIO_FS, TOKIO_16]);
        table.target(&[C], 0, AtLeast(1.1), &[NGINX]);
    }
    Ok(table)
}

#[cfg(feature = "http")]
fn http_download(rounds: u32) -> io::Result<Table> {
    let title = "Downloads of cached 50 KB files, over HTTP and over our protocol";
    let mut table = compare(title, &[HTTP, C, NGINX], "DOWNLOAD", 50_000, false, rounds)?;
    table.baseline = NGINX;
    table.target(&[HTTP], 1, AtMost(1.15), &[NGINX]);
    Ok(table)
}

#[cfg(feature = "http")]
fn http_upload(rounds: u32) -> io::Result<Table> {
    let title = "Uploads of new 50 KB files, not synced, over HTTP and over our protocol";
    let names = [HTTP, HTTP_BOUNDED, C, BOUNDED, NGINX, NO_NETWORK];
    let mut table = compare(title, &names, "UPLOAD", 50_000, false, rounds)?;
    table.baseline = NGINX;
    table.target(&[HTTP, C], 0, AtLeast(1.1), &[NGINX]);
    table.target(&[HTTP_BOUNDED], 0, AtLeast(0.8), &[HTTP]);
    table.target(&[BOUNDED], 0, AtLeast(0.8), &[C]);
    Ok(table)
}

/// With no other contestant, since what one leaves the file system to do slows the next.
#[cfg(feature = "http")]
fn keep_pace(title: &str, operation: &str, rounds: u32) -> io::Result<Table> {
    let names = [HTTP, EARLIER_HTTP, C, EARLIER_C];
    let mut table = compare(title, &names, operation, 50_000, false, rounds)?;
    table.baseline = C;
    table.target(&[HTTP], 0, AtLeast(0.97), &[EARLIER_HTTP]);
    table.target(&[C], 0, AtLeast(0.97), &[EARLIER_C]);
    Ok(table)
}

fn threads(rounds: u32) -> io::Result<Table> {
    let title =
        "The most threads during synced uploads of 50 KB. One worker and 17 IO threads allow 22";
    let mut table = Table::new(
        title,
        &["threads at 5,000 connections", "at 500", "peak MB at 5,000"],
        TOKIO_FS,
    );
    table.measure_afresh(&[C, G, NO_POOL, TOKIO_FS], rounds, |name, _| {
        let site = Site::start(name, true)?;
        let most = |connections| {
            let (mut clients, mut most) = (site.clients(connections, "UPLOAD", 50_000)?, 0.0);
            thread::scope(|scope| {
                let load = scope.spawn(|| clients.run(0.5));
                while !load.is_finished() {
                    most = site.status("Threads")?.max(most);
                    thread::sleep(Duration::from_millis(10));
                }
                load.join().unwrap().map(|_| most)
            })
        };
        let few = most(500)?;
        Ok(vec![most(5_000)?, few, site.status("VmHWM")? / 1e3])
    })?;
    table.target(&[C], 0, AtMost(22.0), &[]);
    table.target(&[C], 1, AtMost(22.0), &[]);
    Ok(table)
}

fn busy_ping(rounds: u32) -> io::Result<Table> {
    let title = "One client pings while 500 upload 50 KB flat out, synced";
    let mut table = Table::new(title, &["ping's p99 ms", "uploads/s"], TOKIO_16);
    let mut folders = Vec::new();
    table.measure_afresh(&[C, G, NO_POOL, TOKIO_FS, TOKIO_16], rounds, |name, _| {
        let site = Site::start(name, true)?;
        let mut pinger = site.clients(1, "PING", 0)?;
        let mut uploaders = site.clients(CONNECTIONS, "UPLOAD", 50_000)?;
        let (uploads, pings) = thread::scope(|scope| {
            let uploads = scope.spawn(|| uploaders.run(1.0));
            let pings = pinger.measure(0.7);
            (uploads.join().unwrap(), pings)
        });
        site.empty()?;
        folders.push(site.folder);
        Ok(vec![pings?.p99 / 1e3, uploads?.per_second])
    })?;
    table.target(&[C], 0, AtMost(1.0), &[TOKIO_FS, TOKIO_16]);
    Ok(table)
}

fn gibibyte(rounds: u32) -> io::Result<Table> {
    let size = smoke::limit(1024, 2) * BLOCK;
    let metrics = ["peak MB", "upload MB/s", "its CPU ms", "download MB/s", "its CPU ms "];
    let mut table = Table::new(
        "One file of 1 GiB goes up, not synced, and comes down from the cache",
        &metrics,
        TOKIO_FS,
    );
    let names = [C, SMALL_PAGES, LARGE_PAGES, THREADS, TOKIO_FS, NGINX];
    table.measure_afresh(&names, rounds, |name, _| {
        let site = Site::start(name, false)?;
        let (up, down) =
            (site.clients(1, "UPLOAD", size)?.first, site.clients(1, "DOWNLOAD", size)?.first);
        let rate = |outcome: &Outcome| outcome.per_second * size as f64 / 1e6;
        Ok(vec![site.status("VmHWM")? / 1e3, rate(&up), up.cpu / 1e3, rate(&down), down.cpu / 1e3])
    })?;
    table.target(&[C], 0, AtMost(32.0), &[]);
    Ok(table)
}
