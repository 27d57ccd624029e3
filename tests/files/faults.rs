//! Clients that stop, race or read nothing; a disk that stalls; and shutdown.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use overspill::files::{Disk, Service};
use overspill::pool::IoPool;
use overspill::server::Server;

use crate::support::*;

#[test]
fn an_upload_cut_at_any_point_leaves_the_old_file_and_nothing_else() {
    in_every_setup(|service, server| {
        let (store, body) = (Store::with(service, server), pattern(600_000));
        store.raw().send(&upload("f", 3, b"old")).expect("OK");
        for name in ["f", "new/dir/f"] {
            let whole = upload(name, body.len(), &body);
            for cut in [2, 20, 100, 262_144, 300_000, whole.len() - 1] {
                let mut raw = store.raw();
                raw.send(&whole[..cut]).0.shutdown(std::net::Shutdown::Write).unwrap();
                raw.expect_end();
                eventually("the leftovers go", || tree(&store.data).len() == 1);
            }
        }
        assert_eq!(fs::read(store.data.join("f")).unwrap(), b"old");
    });
}

#[test]
fn a_client_that_stops_or_trickles_halfway_is_timed_out() {
    in_every_setup(|service, server| {
        let store = Store::with(service.stall_timeout(100 * MS), server);
        let (mut idle, whole) = (store.raw(), upload("f", 1 << 20, &pattern(400_000)));
        let mut stalled = [10, 100, whole.len()].map(|cut| {
            let mut raw = store.raw();
            raw.send(&whole[..cut]);
            raw
        });
        stalled[1].0.set_nonblocking(true).unwrap();
        eventually("it is answered", || {
            stalled[1].0.write(b"x").is_err() || stalled[1].0.peek(&mut [0]).is_ok()
        });
        stalled[1].0.set_nonblocking(false).unwrap();
        for mut raw in stalled {
            assert!(raw.expect("FAILED")["message"].to_string().contains("stalled"));
        }
        eventually("the leftovers go", || tree(&store.data).is_empty());
        idle.send(&request("PING", "")).expect("OK");
    });
}

#[test]
fn each_download_is_one_whole_version_while_others_replace_it() {
    in_every_setup(|service, server| {
        let (store, done) = (Store::with(service, server), AtomicBool::new(false));
        let version = |byte: u8| vec![byte; 1 + 150_000 * usize::from(byte)];
        let put = |raw: &mut Raw, byte| {
            raw.send(&upload("d/f", version(byte).len(), &version(byte))).expect("OK")
        };
        put(&mut store.raw(), 0);
        thread::scope(|scope| {
            for mut raw in [store.raw(), store.raw()] {
                let done = &done;
                scope.spawn(move || {
                    while !done.load(SeqCst) {
                        let body = raw.send(&request("DOWNLOAD", "d/f")).expect_body();
                        assert!(body == version(body[0]));
                    }
                });
            }
            let writers = [1, 2, 3, 4].map(|byte| {
                let mut raw = store.raw();
                scope.spawn(move || (0..8).for_each(|_| _ = put(&mut raw, byte)))
            });
            let results = writers.map(|writer| writer.join());
            done.store(true, SeqCst);
            assert!(results.iter().all(Result::is_ok));
        });
        assert_eq!(tree(&store.data).len(), 2);
    });
}

#[test]
fn an_upload_outlives_the_deletion_of_its_empty_directory() {
    let (store, done) = (
        Store::with(Service::builder().sync_writes(false), Server::builder()),
        AtomicBool::new(false),
    );
    let (mut deleter, mut raw) = (store.raw(), store.raw());
    let statuses: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                deleter.send(&request("DELETE", "a/b")).try_response().unwrap();
            }
        });
        let requests = [upload("a/b/f", 1, b"x"), request("DELETE", "a/b/f")];
        let responses =
            requests.iter().cycle().take(600).map(|it| raw.send(it).try_response().ok());
        (
            responses.map(|response| response.map(|it| it["status"].clone())).collect(),
            done.store(true, SeqCst),
        )
            .0
    });
    assert!(statuses.iter().all(|status| *status == Some("OK".into())), "{statuses:?}");
}

#[test]
fn while_the_disk_stalls_pings_answer_and_threads_and_memory_stay_bounded() {
    alone(|| {
        let (pool, disk) =
            (IoPool::builder().threads(1).queue_len(2).build().unwrap(), Gate::default());
        let store = Store::with(
            Service::builder().disk(Disk::Io(pool.clone())).sync_writes(false),
            Server::builder(),
        );
        let (stalled, body) = (disk.clone(), pattern(16 << 20));
        pool.spawn(move || stalled.wait()).unwrap();
        eventually("the disk stalls", || disk.arrived() == 1);
        let before = heap_bytes();
        let uploads = Vec::from_iter((0..12).map(|number| {
            let (mut raw, mut sent) = (store.raw(), 0);
            raw.send(&upload(&number.to_string(), body.len(), b""))
                .0
                .set_write_timeout(Some(20 * MS))
                .unwrap();
            while let Ok(len @ 1..) = raw.0.write(&body[sent..]) {
                sent += len;
            }
            assert!(sent < body.len());
            (raw, sent)
        }));
        store.raw().send(&request("PING", "")).expect("OK");
        store.raw().send(&request("LIST", "")).expect("OK");
        assert!(heap_bytes() - before < 12 * (400 << 10) + (1 << 20));
        assert_eq!(store.runtime.stats().rescues_refused, 0);
        eventually("no thread waits for it", || store.runtime.stats().temporary_threads == 0);
        disk.open();
        for (number, (mut raw, sent)) in uploads.into_iter().enumerate() {
            raw.0.set_write_timeout(None).unwrap();
            raw.send(&body[sent..]).expect("OK");
            assert!(fs::read(store.data.join(number.to_string())).unwrap() == body);
        }
    });
}

#[test]
fn clients_that_reset_while_they_wait_for_the_disk_leave_it_usable() {
    let (pool, disk) =
        (IoPool::builder().threads(1).queue_len(1).build().unwrap(), Gate::default());
    let store = Store::with(Service::builder().disk(Disk::Io(pool.clone())), Server::builder());
    let stalled = disk.clone();
    pool.spawn(move || stalled.wait()).unwrap();
    eventually("the disk stalls", || disk.arrived() == 1);
    let mut clients = Vec::from_iter((0..8).map(|_| store.raw()));
    clients.iter_mut().for_each(|raw| _ = raw.send(&upload("f", 1, b"x")));
    eventually("they wait", || pool.stats().waiting >= 7);
    let mut patient = clients.remove(0);
    for raw in clients {
        socket2::SockRef::from(&raw.0).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }
    eventually("they are gone", || store.server.stats().connections == 1);
    eventually("nothing is kept for them", || pool.stats().waiting <= 2);
    disk.open();
    patient.expect("OK");
}

#[test]
fn pipelined_downloads_that_nobody_reads_hold_little() {
    alone(|| {
        let store = Store::new();
        for size in [1, 17_000, 8 << 20] {
            let mut raw = store.raw();
            raw.send(&upload("f", size, &pattern(size))).expect("OK");
            let (bytes, files, requests) =
                (heap_bytes(), descriptors(), request("DOWNLOAD", "f").repeat(1000));
            raw.0.set_write_timeout(Some(100 * MS)).unwrap();
            while raw.0.write_all(&requests).is_ok() {}
            assert!(heap_bytes() < bytes + (2 << 20) && descriptors() < files + 8);
        }
    });
}

#[test]
fn a_file_that_shrinks_during_its_download_ends_the_connection() {
    in_every_setup(|service, server| {
        let store = Store::with(service, server);
        fs::write(store.data.join("f"), vec![1; 32 << 20]).unwrap();
        let (mut raw, mut received) = (store.raw(), Vec::new());
        raw.send(&[request("DOWNLOAD", "f"), request("PING", "")].concat()).expect("OK");
        fs::write(store.data.join("f"), "").unwrap();
        let ended = raw.0.read_to_end(&mut received).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)));
        assert!(received.len() < 32 << 20 && !received.ends_with(b"}"));
    });
}

#[test]
fn shutdown_lets_transfers_finish() {
    in_every_setup(|service, server| {
        let (store, body) = (Store::with(service, server), pattern(12 << 20));
        let [mut up, mut down, mut idle] = [(); 3].map(|()| store.raw());
        idle.send(&upload("old", body.len(), &body)).expect("OK");
        up.send(&[request("PING", ""), upload("new", body.len(), &body[..100])].concat())
            .expect("OK");
        down.send(&request("DOWNLOAD", "old")).0.peek(&mut [0]).unwrap();
        let draining = store.server.shutdown_async(PATIENCE);
        idle.expect_end();
        up.send(&body[100..]).expect("OK");
        assert!(down.expect_body() == body);
        drop((up, down, idle));
        finish(draining).unwrap();
        assert!(fs::read(store.data.join("new")).unwrap() == body);
    });
}

#[test]
fn a_second_server_sweeps_leftovers_but_not_the_firsts_uploads() {
    let (store, body) = (Store::new(), pattern(600_000));
    let mut raw = store.raw();
    raw.send(&upload("a/f", body.len(), &body[..400_000]));
    eventually("it begins", || temporaries(&store.data) == 1);
    let leftover = store.data.join("a/b/.overspill-tmp-0");
    fs::create_dir_all(store.data.join("a/b")).and(fs::write(&leftover, "torn")).unwrap();
    let second = Service::builder().open(&store.data).unwrap();
    second.serve(&store.runtime, Server::builder().bind("127.0.0.1:0").unwrap()).unwrap();
    eventually("it is swept", || !leftover.exists());
    assert_eq!(
        store.raw().send(&request("LIST", "a")).expect("OK")["entries"].as_array().unwrap().len(),
        1
    );
    raw.send(&body[400_000..]).expect("OK");
}
