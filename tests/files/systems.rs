//! Sandboxes, containers' file systems, and other programs that use the same files.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use overspill::files::{Disk, Service};
use overspill::fs::Dir;
use overspill::pool::IoPool;
use overspill::server::Server;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, mkfifoat};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;

use crate::support::*;

/// Has these calls fail, in this thread and in those that it starts.
fn refuse(calls: &[i64], error: i32) {
    let (rules, refusal) =
        (calls.iter().map(|&call| (call, vec![])).collect(), SeccompAction::Errno(error as u32));
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
}

fn works_and_is_confined_when_openat2_gives(error: i32) {
    refuse(&[libc::SYS_openat2, libc::SYS_preadv2], error);
    let opened = rustix::fs::openat2(CWD, ".", OFlags::PATH, Mode::empty(), ResolveFlags::empty());
    assert_eq!(opened.unwrap_err().raw_os_error(), error);

    let store = Store::with(Service::builder().max_store_size(10), Server::builder());
    let (data, mut raw) = (&store.data, store.raw());
    let secret = data.with_file_name("secret");
    fs::write(&secret, "secret").unwrap();
    raw.send(&upload("v1/deep/f", 3, b"abc")).expect("OK");
    let links =
        [("v1", "latest"), ("deep/../deep/f", "v1/f"), ("../..", "v1/up"), ("loop", "loop")];
    for (target, link) in links.into_iter().chain([(secret.to_str().unwrap(), "absolute")]) {
        symlink(target, data.join(link)).unwrap();
    }
    assert_eq!(raw.send(&request("DOWNLOAD", "latest/f")).expect_body(), b"abc");
    assert_eq!(raw.send(&request("STAT", "latest/f")).expect("OK")["size"], "3");
    assert_eq!(raw.send(&request("LIST", "latest")).expect("OK")["entries"][1]["name"], "f");
    raw.send(&upload("latest/g", 0, b"")).expect("OK");
    raw.send(&request("DELETE", "v1/g")).expect("OK");
    raw.send(&request("DOWNLOAD", "v1/g")).expect("NOT_FOUND");
    raw.send(&request("DOWNLOAD", "v1/f/beneath")).expect("NOT_FOUND");
    raw.send(&request("DOWNLOAD", "v1")).expect("INVALID");
    raw.send(&request("LIST", "v1/f")).expect("INVALID");
    raw.send(&request("DOWNLOAD", "loop")).expect("DENIED");
    raw.send(&request("LIST", "v1/up")).expect("DENIED");
    for name in ["v1/up/secret", "latest/up/data/v1/f", "absolute"] {
        raw.send(&upload(name, 1, b"x")).expect("DENIED");
        for operation in ["DOWNLOAD", "STAT", "DELETE"] {
            raw.send(&request(operation, name)).expect("DENIED");
        }
    }
    store.runtime.block_on(async {
        let dir = Dir::open(data).await.unwrap();
        dir.write("latest/by-hand", "0123456789").await.unwrap();
        let refused = dir.write("absolute", "x").await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::PermissionDenied);
    });
    eventually("a scan keeps the bound", || !data.join("v1/deep").exists());
    assert_eq!(fs::read(data.join("v1/by-hand")).unwrap(), b"0123456789");
    assert_eq!(fs::read(secret).unwrap(), b"secret");
}

#[test]
fn it_works_and_is_confined_where_openat2_is_missing() {
    alone(|| works_and_is_confined_when_openat2_gives(libc::ENOSYS));
}

#[test]
fn it_works_and_is_confined_where_openat2_is_forbidden() {
    alone(|| works_and_is_confined_when_openat2_gives(libc::EPERM));
}

/// In a container, the temporary folder is on overlayfs.
#[test]
fn a_file_in_memory_needs_no_pool_on_tmpfs_or_in_the_temporary_folder() {
    for folder in [TempDir::new_in("/dev/shm").unwrap(), TempDir::new().unwrap()] {
        let (pool, disk) = (IoPool::builder().threads(1).build().unwrap(), Gate::default());
        let service = Service::builder().disk(Disk::Io(pool.clone()));
        let store = Store::in_folder(folder, service, Server::builder());
        let dir = store.runtime.block_on(Dir::open_on(&store.data, &pool)).unwrap();
        let stalled = disk.clone();
        pool.spawn(move || stalled.wait()).unwrap();
        eventually("the disk stalls", || disk.arrived() == 1);
        for size in [1, 50_000, 600_000] {
            let name = size.to_string();
            fs::write(store.data.join(&name), pattern(size)).unwrap();
            assert!(store.raw().send(&request("DOWNLOAD", &name)).expect_body() == pattern(size));
        }
        let read = store.runtime.block_on(overspill::time::timeout(PATIENCE, dir.read("50000")));
        assert!(read.unwrap().unwrap() == pattern(50_000));
        disk.open();
    }
}

/// A lease that keeps others from opening a file until it is dropped.
pub struct Lease(File);

#[expect(unsafe_code, reason = "rustix has no leases")]
impl Lease {
    pub fn take(path: &std::path::Path) -> Self {
        let file = File::open(path).unwrap();
        // SAFETY: the calls take only numbers. The signal would ask this process to let go.
        unsafe { libc::signal(libc::SIGIO, libc::SIG_IGN) };
        // It is refused while the file is open elsewhere, as in a child that has yet to `exec`.
        // SAFETY: as above.
        let take = || unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) };
        eventually("the lease is granted", || take() == 0);
        Self(file)
    }

    pub fn await_request(&self) {
        // SAFETY: the call takes only numbers.
        let kind = || unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_GETLEASE) };
        eventually("someone wants the file", || kind() != libc::F_WRLCK);
    }
}

#[test]
fn downloads_wait_for_a_lease_and_leave_the_pool_to_others() {
    in_every_setup(|service, server| {
        let store = Store::with(service, server);
        fs::write(store.data.join("f"), "leased").unwrap();
        let (lease, mut waiting) =
            (Lease::take(&store.data.join("f")), [(); 8].map(|()| store.raw()));
        waiting.iter_mut().for_each(|raw| _ = raw.send(&request("DOWNLOAD", "f")));
        let mut comparing = store.raw();
        comparing.send(&request("DIGEST", "f"));
        lease.await_request();
        store.raw().send(&upload("g", 1, b"x")).expect("OK");
        assert_eq!(store.raw().send(&request("STAT", "f")).expect("OK")["size"], "6");
        drop(lease);
        waiting.iter_mut().for_each(|raw| assert_eq!(raw.expect_body(), b"leased"));
        comparing.expect("OK");
    });
}

#[test]
fn a_dir_waits_for_a_lease() {
    let (folder, runtime) = (TempDir::new().unwrap(), runtime(1));
    let (path, dir) =
        (folder.path().join("f"), runtime.block_on(Dir::open(folder.path())).unwrap());
    fs::write(&path, "leased").unwrap();
    for call in 0..5 {
        let (lease, dir, path) = (Lease::take(&path), dir.clone(), path.clone());
        let task = runtime.spawn(async move {
            match call {
                0 => dir.read("f").await.map(drop),
                1 => dir.open_file("f").await.map(drop),
                2 => overspill::fs::read(path).await.map(drop),
                3 => dir.write("f", "new").await,
                _ => dir.create_file("f").await.map(drop),
            }
        });
        lease.await_request();
        drop(lease);
        runtime.block_on(task).unwrap().unwrap();
    }
}

#[test]
fn a_fifo_is_refused_without_waking_its_writer() {
    let (store, released) = (Store::new(), AtomicBool::new(false));
    let (fifo, (started, writer)) = (store.data.join("fifo"), mpsc::channel());
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    let write = || {
        started.send(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
        let _opened = File::options().write(true).open(&fifo).unwrap();
        assert!(released.load(SeqCst), "it was woken");
    };
    thread::scope(|scope| {
        let (writing, status) = (scope.spawn(write), writer.recv().unwrap().join("status"));
        eventually("it waits", || fs::read_to_string(&status).unwrap().contains("(sleeping)"));
        for operation in ["DOWNLOAD", "STAT", "DIGEST"] {
            store.raw().send(&request(operation, "fifo")).expect("DENIED");
        }
        let is_refused =
            |result: io::Result<()>| result.unwrap_err().kind() == ErrorKind::PermissionDenied;
        store.runtime.block_on(async {
            let dir = Dir::open(&store.data).await.unwrap();
            assert!(is_refused(dir.read("fifo").await.map(drop)));
            assert!(is_refused(dir.open_file("fifo").await.map(drop)));
            assert!(is_refused(dir.write("fifo", "x").await));
        });
        released.store(true, SeqCst);
        let _reader = rustix::fs::open(&fifo, OFlags::NONBLOCK, Mode::empty()).unwrap();
        writing.join().unwrap();
    });
}
