//! GET, HEAD and PUT.

use std::net::Shutdown;
use std::thread;

use overspill::files::{Client, Disk};
use overspill::pool::IoPool;

use super::*;

#[test]
fn both_fronts_share_the_files_and_the_counters() {
    let front = Front::new();
    assert_eq!(front.send("PUT /a/b%20c/%C3%A9", b"old").status, 201);
    assert_eq!(front.send("PUT /a/b%20c/%C3%A9", b"new!").status, 204);
    front.store.run(Client::builder(), async |client| {
        assert_eq!(client.download("a/b c/é").bytes().await?, b"new!");
        client.upload("other").bytes(b"ours").await
    });
    assert_eq!(front.ask("GET /other").body, b"ours");
    let head = front.ask("HEAD /other");
    assert_eq!((head.status, head.header("content-length")), (200, "4"));
    front.expect(&[("DELETE /other", 204), ("GET /other", 404), ("DELETE /other", 404)]);

    let stats = front.store.service.stats();
    assert_eq!((stats.requests, stats.refused, stats.failed), (9, 2, 0));
    assert_eq!((stats.uploads, stats.downloads, stats.deletes), (3, 2, 1));
    assert_eq!((stats.uploaded_bytes, stats.downloaded_bytes), (11, 8));
    assert_eq!((stats.hits, stats.misses), (3, 1));
}

#[test]
fn files_of_any_size_come_back_whole_and_in_order_cached_or_not() {
    let io = IoPool::builder().threads(1).queue_len(1).build().unwrap();
    for disk in [Disk::Io(io), Disk::InPlace] {
        let front = Front::with(Service::builder().disk(disk));
        let sizes = [0, 1, 50_000, 16_384, 256 << 10, 3, (256 << 10) + 1, 5_000_000, 20_000];
        let contents = |size: usize| pattern(size + size % 7).split_off(size % 7);
        for size in sizes {
            assert_eq!(front.send(&format!("PUT /{size}"), &contents(size)).status, 201);
        }
        for uncached_from in [u64::MAX >> 2, 1 << 20, 0] {
            let mut pipeline = front.connect();
            for size in sizes {
                evict(front.path(&size.to_string()), uncached_from);
                pipeline.head(&format!("GET /{size}"));
            }
            sizes
                .iter()
                .for_each(|&size| assert!(pipeline.reply().body == contents(size), "{size}"));
        }
    }
}

#[test]
fn a_cached_download_needs_no_thread_of_the_pool() {
    let (pool, gate) = (IoPool::builder().threads(1).build().unwrap(), Gate::default());
    let front = Front::with(Service::builder().disk(Disk::Io(pool.clone())));
    front.add("file", pattern(50_000));
    // Where the cache cannot be asked, everything goes to the pool.
    if cfg!(all(target_os = "linux", not(overspill_portable))) {
        let held = gate.clone();
        pool.spawn(move || held.wait()).unwrap();
    }
    assert!(front.ask("GET /file").body == pattern(50_000));
    gate.open();
}

#[test]
fn a_file_that_shrinks_under_its_download_cuts_it_short() {
    let front = Front::new();
    let contents = vec![7; 32 << 20];
    front.add("file", &contents);
    let (mut connection, mut received) = (front.connect(), Vec::new());
    assert_eq!(connection.head("GET /file").reply_head().status, 200);
    fs::File::options().write(true).open(front.path("file")).unwrap().set_len(24 << 20).unwrap();
    let _ = connection.0.read_to_end(&mut received);
    assert!(received.len() <= 24 << 20 && contents.starts_with(&received));
}

#[test]
fn a_range_is_cut_to_the_file_and_a_bad_one_is_ignored() {
    let front = Front::new();
    front.add("f", "0123456789");
    for (range, status, described, body) in [
        ("bytes=2-4", 206, "bytes 2-4/10", "234"),
        ("bytes=7-", 206, "bytes 7-9/10", "789"),
        ("bytes=9-18446744073709551615", 206, "bytes 9-9/10", "9"),
        ("bytes=-2", 206, "bytes 8-9/10", "89"),
        ("bytes=-99", 206, "bytes 0-9/10", "0123456789"),
        ("bytes=10-", 416, "bytes */10", "the file has 10 bytes\n"),
        ("bytes=-0", 416, "bytes */10", "the file has 10 bytes\n"),
        ("bytes=4-2", 200, "", "0123456789"),
        ("bytes=0-1,3-4", 200, "", "0123456789"),
        ("lines=1-2", 200, "", "0123456789"),
    ] {
        let reply = front.ask(&format!("GET /f\nRange: {range}"));
        let got = (reply.status, reply.header("content-range"), &*reply.text());
        assert_eq!(got, (status, described, body), "{range}");
    }
    front.add("large", pattern(1 << 20));
    assert!(
        front.ask("GET /large\nRange: bytes=1001-700000").body == pattern(1 << 20)[1001..700_001]
    );
}

#[test]
fn conditions_go_by_the_version_and_the_time() {
    let front = Front::new();
    front.send("PUT /f", b"one");
    let first = front.ask("HEAD /f");
    let (tag, date) = (first.header("etag"), first.header("last-modified"));
    let long_ago = "Sat, 01 Jan 2000 00:00:00 GMT";
    front.expect(&[
        (&format!("GET /f\nIf-None-Match: \"x\", W/{tag}"), 304),
        (&format!("GET /f\nIf-Modified-Since: {date}"), 304),
        (&format!("GET /f\nIf-Modified-Since: {date}\nIf-None-Match: \"x\""), 200),
        (&format!("GET /f\nIf-Modified-Since: {long_ago}"), 200),
        (&format!("GET /f\nIf-Unmodified-Since: {long_ago}"), 412),
        (&format!("GET /f\nRange: bytes=1-\nIf-Range: {tag}"), 206),
        (&format!("GET /f\nRange: bytes=1-\nIf-Range: {date}"), 206),
        (&format!("PUT /f\nIf-Unmodified-Since: {long_ago}"), 412),
        ("PUT /f\nIf-None-Match: *", 412),
        ("PUT /f\nIf-Match: unquoted", 412),
        ("PUT /g\nIf-Match: *", 412),
    ]);
    assert_eq!(front.send(&format!("PUT /f\nIf-Match: {tag}"), b"two").status, 204);
    front.expect(&[
        (&format!("GET /f\nIf-None-Match: {tag}"), 200),
        (&format!("GET /f\nIf-Match: {tag}"), 412),
        (&format!("GET /f\nRange: bytes=1-\nIf-Range: {tag}"), 200),
        (&format!("DELETE /f\nIf-Match: {tag}"), 412),
        (&format!("MOVE /f\nDestination: /g\nIf-Match: {tag}"), 412),
    ]);
    assert_eq!(front.names(), ["f"]);

    front.add("old", "");
    let file = fs::File::open(front.path("old")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH - 5000 * MS).unwrap();
    assert_eq!(front.ask("GET /old").header("last-modified"), "Thu, 01 Jan 1970 00:00:00 GMT");
}

#[test]
fn of_racing_conditional_uploads_one_wins() {
    let front = Front::new();
    let race = |condition: &str, won: u16| {
        let request = &format!("PUT /f\n{condition}\nContent-Length: 1");
        let mut racers = Vec::from_iter((0..8).map(|_| front.connect()));
        racers.iter_mut().for_each(|racer| _ = racer.head(request));
        racers.iter_mut().zip(0..).for_each(|(racer, byte)| _ = racer.write(&[byte]));
        let mut statuses = Vec::from_iter(racers.iter_mut().map(|racer| racer.reply().status));
        assert_eq!(statuses.remove(fs::read(front.path("f")).unwrap()[0].into()), won);
        assert_eq!(statuses, [412; 7]);
    };
    race("If-None-Match: *", 201);
    race(&format!("If-Match: {}", front.ask("HEAD /f").header("etag")), 204);
    assert_eq!(front.names(), ["f"]);
}

#[test]
fn a_client_that_expects_is_refused_before_it_sends_or_told_to_go_on() {
    let front = Front::with(Service::builder().max_file_size(1000));
    front.add("d/f", "old");
    for (request, size, status) in [
        ("PUT /new", 1001, 413),
        ("PUT /d/f\nIf-None-Match: *", 5, 412),
        ("PUT /d/f\nIf-Match: \"x\"", 5, 412),
        ("PUT /d", 5, 409),
        ("PUT /d/f/g", 5, 409),
        ("PUT /d/f\nContent-Range: bytes 0-4/9", 5, 400),
    ] {
        let head = format!("{request}\nExpect: 100-continue\nContent-Length: {size}");
        assert_eq!(front.connect().head(&head).reply().status, status, "{request}");
    }
    let mut client = front.connect();
    client.head("PUT /d/f\nExpect: 100-continue\nContent-Length: 1000");
    assert_eq!(client.reply().status, 100);
    assert_eq!(client.write(&pattern(1000)).reply().status, 204);
    assert_eq!(front.names(), ["d", "d/f"]);
}

#[test]
fn a_chunked_upload_is_stored_whole_or_not_at_all() {
    const PUT: &str = "PUT /d/f\nTransfer-Encoding: chunked";
    let front = Front::with(Service::builder().max_file_size(700_000));
    let contents = pattern(700_000);

    let mut too_long = front.connect();
    assert_eq!(too_long.head(PUT).chunk(&contents).chunk(b"!").chunk(b"").reply().status, 413);
    // It is cleared away after the reply.
    let leaves_nothing = || eventually("nothing is left", || front.names().is_empty());
    leaves_nothing();
    for head in [PUT, "PUT /d/f\nContent-Length: 600000"] {
        let mut cut = front.connect();
        cut.head(head).chunk(&contents[..400_000]).0.get_ref().shutdown(Shutdown::Write).unwrap();
        assert_eq!(cut.reply().status, 400);
        leaves_nothing();
    }

    let mut client = front.connect();
    client.head(PUT);
    contents.chunks(9_999).for_each(|chunk| _ = client.chunk(chunk));
    assert_eq!(client.chunk(b"").reply().status, 201);
    assert!(fs::read(front.path("d/f")).unwrap() == contents);
}

#[test]
fn a_client_that_sends_past_the_limit_without_asking_still_gets_413() {
    let front = Front::with(Service::builder().max_file_size(1000));
    assert_eq!(front.send("PUT /f", &vec![0; 20 << 20]).status, 413);
}

#[test]
fn a_client_that_pauses_in_a_body_that_is_too_large_still_reads_the_refusal() {
    let service = || Service::builder().allow_anyone(true).max_file_size(1000);
    let (own, mounted) = (Front::with(service()), Front::mounted(service()));
    let mut clients = [(&own, "/f"), (&mounted, "/store/f")].map(|(front, path)| {
        let mut client = front.connect();
        client.head(&format!("PUT {path}\nContent-Length: 3000000"));
        client
    });
    let mut native = own.store.raw();
    native.send(&upload("f", 3_000_000, b""));
    for _ in 0..3 {
        thread::sleep(250 * MS);
        for client in &mut clients {
            client.write(&[0; 1_000_000]);
        }
        native.send(&[0; 1_000_000]);
    }
    assert_eq!(clients.map(|mut client| client.reply().status), [413; 2]);
    native.expect("TOO_LARGE");
}

#[test]
fn past_the_memory_for_transfers_large_ones_are_refused_and_small_ones_go_on() {
    let front = Front::with(Service::builder().max_buffer_memory(2 << 20));
    front.add("large", pattern(1 << 20));
    let stalled = [(); 2].map(|()| {
        let mut client = front.connect();
        client.head("PUT /f\nExpect: 100-continue\nContent-Length: 5000000");
        assert_eq!(client.reply().status, 100);
        client
    });
    let refusal = front.send("PUT /g", &pattern(100_000));
    assert_eq!((refusal.status, refusal.header("retry-after")), (503, "1"));
    front.expect(&[("GET /large", 503), ("HEAD /large", 200), ("PUT /small", 201)]);
    let mut native = front.store.raw();
    native.send(&upload("g", 100_000, &pattern(100_000))).expect("BUSY");
    native.send(&request("DOWNLOAD", "large")).expect("BUSY");
    drop(stalled);
    eventually("there is room again", || front.ask("GET /large").status == 200);
}

#[test]
fn past_the_limit_on_connections_clients_wait() {
    let front = Front::with(Service::builder().max_connections(1));
    let (mut first, mut second) = (front.connect(), front.connect());
    second.head("OPTIONS /");
    assert_eq!(first.head("OPTIONS /").reply().status, 200);
    assert_eq!(front.http.stats().accepted, 1);
    drop(first);
    assert_eq!(second.reply().status, 200);

    let (mut first, mut second) = (front.store.raw(), front.store.raw());
    second.send(&request("PING", ""));
    first.send(&request("PING", "")).expect("OK");
    assert_eq!(front.store.server.stats().accepted, 1);
    drop(first);
    second.expect("OK");
}

#[test]
fn an_upload_that_states_no_mode_keeps_that_of_the_file_it_replaces() {
    use std::os::unix::fs::PermissionsExt;
    let front = Front::new();
    for (mode, size) in [(0o755, 1), (0o755, 600_000), (0o640, 1)] {
        front.add("f", "old");
        fs::set_permissions(front.path("f"), PermissionsExt::from_mode(mode)).unwrap();
        assert_eq!(front.send("PUT /f", &pattern(size)).status, 204);
        front.store.raw().send(&upload("f", size, &pattern(size))).expect("OK");
        assert_eq!(front.path("f").metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn an_upload_that_trickles_is_stopped() {
    let front = Front::with(Service::builder().stall_timeout(100 * MS));
    let mut client = front.connect();
    let mut writer = client.head("PUT /f\nContent-Length: 60000").0.get_ref().try_clone().unwrap();
    thread::spawn(move || {
        while writer.write_all(b"x").is_ok() {
            thread::sleep(10 * MS);
        }
    });
    assert_eq!(client.reply().status, 408);
    client.0.get_ref().shutdown(Shutdown::Both).ok();
    assert!(front.names().is_empty());
}

#[test]
fn it_speaks_http2_and_runs_away_from_the_runtime() {
    use http_body_util::BodyExt;
    use tower::ServiceExt;

    let front = Front::with(Service::builder().allow_anyone(true));
    let request = hyper::Request::put("/f").body("x".repeat(50_000)).unwrap();
    let Ok(response) = futures_lite::future::block_on(front.store.service.http().oneshot(request));
    assert_eq!(response.status(), 201);

    front.store.runtime.block_on(async {
        use overspill::http::rt::{Executor, Io};
        let addr = front.http.local_addr();
        let stream = Io::new(overspill::net::TcpStream::connect(addr).await.unwrap());
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(Executor::new(), stream).await.unwrap();
        overspill::spawn(connection);
        let mut get = async |host: &str| {
            let request = hyper::Request::get(format!("http://{host}/f")).body(String::new());
            sender.send_request(request.unwrap()).await.unwrap()
        };
        assert!(get("localhost").await.collect().await.unwrap().to_bytes() == "x".repeat(50_000));
        assert_eq!(get("rebound.example").await.status(), 403);
    });
}
