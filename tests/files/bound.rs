//! `MaxStoreSize` and `MaxAge`.

use std::fs::{self, File, FileTimes};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use overspill::files::{Client, Service, ServiceBuilder};
use overspill::server::Server;

use crate::support::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn bounded(bytes: u64) -> ServiceBuilder {
    Service::builder().sync_writes(false).max_store_size(bytes)
}

/// A store whose first scan has ended.
fn start(service: ServiceBuilder) -> Store {
    let store = Store::with(service, Server::builder());
    eventually("it is counted", || store.service.stats().stored_files == Some(0));
    store
}

fn put(store: &Store, name: &str, size: usize) {
    store.raw().send(&upload(name, size, &pattern(size))).expect("OK");
}

fn get(store: &Store, name: &str) -> Vec<u8> {
    store.raw().send(&request("DOWNLOAD", name)).expect_body()
}

/// Puts a file there by hand, as one that was written and last read at `time`.
fn add(data: &Path, name: &str, size: u64, time: SystemTime) {
    let (outside, path) = (data.with_file_name("new"), data.join(name));
    let file = File::create(&outside).unwrap();
    file.set_len(size).unwrap();
    file.set_times(FileTimes::new().set_modified(time).set_accessed(time)).unwrap();
    fs::create_dir_all(path.parent().unwrap()).and(fs::rename(outside, path)).unwrap();
}

fn days_ago(days: u32) -> SystemTime {
    SystemTime::now() - days * DAY
}

fn names(store: &Store) -> Vec<String> {
    tree(&store.data).iter().map(|name| name.display().to_string()).collect()
}

/// It waits, since the store's own thread may be the one that evicts.
#[track_caller]
fn expect_names<const N: usize>(store: &Store, expected: [&str; N]) {
    eventually(&format!("the store holds {expected:?}"), || names(store) == expected);
}

/// The bytes and the files that are really there.
fn on_disk(data: &Path) -> (Option<u64>, Option<u64>) {
    let found = tree(data).into_iter().flat_map(|name| data.join(name).symlink_metadata());
    let sizes = Vec::from_iter(found.filter(fs::Metadata::is_file).map(|file| file.len()));
    (Some(sizes.iter().sum()), Some(sizes.len() as u64))
}

fn counted(store: &Store) -> (Option<u64>, Option<u64>) {
    let stats = store.service.stats();
    (stats.stored_bytes, stats.stored_files)
}

#[test]
fn the_least_recently_used_go_first_and_all_is_counted() {
    in_every_setup(|service, server| {
        let store = Store::with(service.max_store_size(300), server);
        eventually("it is counted", || counted(&store) == (Some(0), Some(0)));
        ["a", "deep/er/b", "c"].into_iter().for_each(|name| put(&store, name, 100));
        get(&store, "a");
        put(&store, "d", 100);
        expect_names(&store, ["a", "c", "d"]);
        store.raw().send(&request("STAT", "c")).expect("OK");
        put(&store, "e", 150);
        expect_names(&store, ["c", "e"]);
        store.raw().send(&request("DOWNLOAD", "a")).expect("NOT_FOUND");

        eventually("the last is counted", || store.service.stats().evicted_bytes == 300);
        let usage = store.run(Client::builder(), async |client| client.usage().await);
        assert_eq!((usage.stored_bytes, usage.stored_files), (Some(250), Some(2)));
        assert_eq!((usage.hits, usage.misses, usage.max_store_size), (1, 1, Some(300)));
        assert_eq!((usage.evictions, usage.evicted_bytes), (3, 300));
    });
}

#[test]
fn a_file_that_is_replaced_or_deleted_gives_back_its_room() {
    let store = start(bounded(300));
    put(&store, "kept", 100);
    [200, 10, 200].into_iter().for_each(|size| put(&store, "f", size));
    store.raw().send(&request("DELETE", "f")).expect("OK");
    assert_eq!(counted(&store), (Some(100), Some(1)));
    put(&store, "g", 200);
    expect_names(&store, ["g", "kept"]);
}

#[test]
fn a_file_that_could_never_fit_costs_no_other_its_place() {
    let store = start(bounded(300));
    put(&store, "kept", 100);
    let refusal = store.raw().send(&upload("f", 301, b"")).expect("TOO_LARGE");
    assert!(refusal["message"].to_string().contains("the whole store may have 300"));
    add(&store.data, "huge", 1 << 30, SystemTime::now());
    eventually("it goes", || store.service.stats().evictions == 1);
    expect_names(&store, ["kept"]);
}

#[test]
fn with_no_bound_only_leftovers_are_removed() {
    // No service runs yet, since one would remove the folder of parts while that is empty.
    let root = folder_on_disk();
    let data = root.path().join("data");
    add(&data, "old", 1 << 30, days_ago(10_000));
    add(&data, ".overspill-tmp-parts/abandoned", 1, days_ago(2));
    add(&data, ".overspill-tmp-parts/recent", 1, SystemTime::now());
    add(&data, "a/.overspill-tmp-0", 1, SystemTime::now());
    let store = Store::in_folder(root, Service::builder(), Server::builder());
    let left = [".overspill-tmp-parts", ".overspill-tmp-parts/recent", "a", "old"];
    expect_names(&store, left);
    assert_eq!((counted(&store), store.service.stats().evictions), ((None, None), 0));
}

#[test]
fn a_part_counts_and_is_evicted_like_a_file() {
    let store = start(bounded(1_000_000));
    let header =
        serde_json::json!({"operation": "UPLOAD", "name": "f", "size": 900_000, "part": true});
    let mut raw = store.raw();
    raw.send(&frame(header, &pattern(300_000)));
    eventually("it is written", || on_disk(&store.data).0 == Some(256 << 10));
    drop(raw);
    eventually("it is counted", || counted(&store) == on_disk(&store.data));
    put(&store, "g", 900_000);
    eventually("it goes", || on_disk(&store.data) == (Some(900_000), Some(1)));
}

#[test]
fn files_that_are_added_changed_and_removed_by_hand_are_noticed() {
    let store = start(bounded(300));
    add(&store.data, "old/a", 100, days_ago(3));
    add(&store.data, "b", 100, days_ago(2));
    add(&store.data, "c", 100, days_ago(1));
    eventually("they are counted", || counted(&store) == (Some(300), Some(3)));
    File::options().write(true).open(store.data.join("b")).unwrap().set_len(150).unwrap();
    expect_names(&store, ["b", "c"]);
    fs::remove_file(store.data.join("b")).unwrap();
    eventually("it is missed", || counted(&store) == (Some(100), Some(1)));
}

#[test]
fn the_order_of_use_outlasts_a_restart() {
    let store = start(bounded(400));
    ["a", "b", "c", "d"].into_iter().for_each(|name| put(&store, name, 100));
    // STAT reads nothing, so the kernel records no use.
    store.raw().send(&request("STAT", "b")).expect("OK");
    store.raw().send(&request("STAT", "a")).expect("OK");
    let store = store.restart(bounded(200));
    expect_names(&store, ["a", "b"]);
    put(&store, "e", 100);
    expect_names(&store, ["a", "e"]);
}

#[test]
fn old_files_go_even_if_they_are_used() {
    let store = start(Service::builder().max_age(7 * DAY));
    add(&store.data, "young", 1, days_ago(6));
    add(&store.data, "future", 1, SystemTime::now() + 100 * DAY);
    add(&store.data, "a/old", 1, days_ago(8));
    add(&store.data, "ageing", 1, days_ago(7) + 1500 * MS);
    eventually("the old ones go", || {
        store.raw().send(&request("STAT", "ageing")).try_response().unwrap();
        names(&store) == ["future", "young"]
    });
}

#[test]
fn a_time_in_the_future_does_not_keep_a_file() {
    let store = start(bounded(100));
    add(&store.data, "future", 100, SystemTime::now() + 100 * DAY);
    eventually("it is counted", || counted(&store).0 == Some(100));
    put(&store, "f", 100);
    expect_names(&store, ["f"]);
}

#[test]
fn a_download_outlives_the_eviction_of_its_file() {
    in_every_setup(|service, server| {
        let store = Store::with(service.sync_writes(false).max_store_size(16 << 20), server);
        put(&store, "f", 16 << 20);
        let (mut raw, mut body) = (store.raw(), vec![0; 16 << 20]);
        raw.send(&request("DOWNLOAD", "f")).expect("OK");
        put(&store, "g", 1);
        eventually("it is evicted", || store.service.stats().evictions == 1);
        raw.0.read_exact(&mut body).unwrap();
        assert!(body == pattern(16 << 20));
        assert_eq!(on_disk(&store.data).1, Some(1));
    });
}

#[test]
fn nothing_is_evicted_through_a_link() {
    let store = start(bounded(100).max_age(DAY));
    add(&store.data, "../outside/old", 1000, days_ago(2));
    symlink("../outside", store.data.join("folder")).unwrap();
    symlink("../outside/old", store.data.join("file")).unwrap();
    add(&store.data, "old", 1, days_ago(2));
    let store = store.restart(bounded(100).max_age(DAY));
    eventually("a scan ends", || counted(&store) == (Some(0), Some(0)));
    expect_names(&store, ["file", "folder"]);
    assert!(store.data.join("../outside/old").exists());
}

#[test]
fn uploads_to_folders_that_eviction_keeps_removing_all_succeed() {
    let store = start(bounded(1000));
    thread::scope(|scope| {
        for seed in 0..8 {
            let (mut raw, mut random) = (store.raw(), fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..300 {
                    let name = format!("{}/{}/{}", random.u8(..3), random.u8(..3), random.u8(..3));
                    let size = random.usize(..400);
                    raw.send(&upload(&name, size, &pattern(size))).expect("OK");
                }
            });
        }
    });
    assert!(store.service.stats().evictions > 1000);
    eventually("the accounts are right", || {
        let real = on_disk(&store.data);
        real == counted(&store) && real.0 <= Some(1000)
    });
}

#[test]
#[cfg(feature = "metrics")]
fn the_metrics_show_use_hits_misses_and_evictions() {
    let store = start(bounded(150));
    let metrics = overspill::metrics::Metrics::new(&store.runtime);
    metrics.watch_files("cache", &store.service);
    ["a", "b"].into_iter().for_each(|name| put(&store, name, 100));
    get(&store, "b");
    eventually("one is evicted", || store.service.stats().evicted_bytes == 100);
    store.raw().send(&request("DOWNLOAD", "a")).expect("NOT_FOUND");
    let page = metrics.render();
    for (name, value) in [
        ("stored_bytes", 100),
        ("stored_files", 1),
        ("max_store_bytes", 150),
        ("hits_total", 1),
        ("misses_total", 1),
        ("evictions_total", 1),
        ("evicted_bytes_total", 100),
    ] {
        let line = format!("overspill_files_{name}{{service=\"cache\"}} {value}");
        assert!(page.lines().any(|it| it == line), "no {line} in {page}");
    }
}

#[test]
fn what_is_moved_keeps_its_place_in_the_order() {
    let store = start(bounded(300));
    ["d/a", "d/b", "c"].into_iter().for_each(|name| put(&store, name, 100));
    for (name, to) in [("d", "e/f"), ("c", "e/f/b")] {
        let header = serde_json::json!({"operation": "MOVE", "name": name, "to": to});
        store.raw().send(&frame(header, b"")).expect("OK");
    }
    eventually("one is replaced", || counted(&store) == (Some(200), Some(2)));
    put(&store, "g", 200);
    expect_names(&store, ["e", "e/f", "e/f/b", "g"]);
}
