//! `file_server` with little memory, and on a small disk.

use std::io::Write;
use std::net::TcpStream;

use crate::common::raw::*;
use crate::common::*;
use crate::http_store::HttpStore;

/// Its data directory is a tmpfs with these options, which only it can see.
fn on_small_disk(options: &str, keys: &str) -> HttpStore {
    let script =
        format!(r#"mkdir data && mount -t tmpfs -o {options} tmpfs data && exec "$0" "$@""#);
    HttpStore::under(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script], keys)
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_bounded_store_goes_on_when_its_blocks_or_inodes_run_out() {
    for (options, bound) in [("size=5m", "4 MB"), ("size=1m", "4 MB"), ("nr_inodes=200", "4 MB")] {
        let store = on_small_disk(options, &format!(r#""MaxStoreSize": "{bound}""#));
        let mut raw = Raw::connect(&store.server.addr);
        for number in 0..2000 {
            let size = if number % 100 == 0 { 600_000 } else { 100 };
            raw.send(&upload(&format!("{}/{number}", number % 7), size, &pattern(size)))
                .expect("OK");
        }
        assert_eq!(store.ask("MKCOL /new", "", b"").unwrap(), 201);
        assert_eq!(store.ask("COPY /4/1999", "Destination: /new/copy\r\n", b"").unwrap(), 201);
        assert_eq!(store.ask("MOVE /new", "Destination: /0\r\n", b"").unwrap(), 204);
        assert_eq!(raw.send(&request("DOWNLOAD", "0/copy")).expect_body(), pattern(100));
    }
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_full_disk_evicts_nothing_in_vain_and_a_removed_folder_makes_room_at_once() {
    for keys in [r#""MaxStoreSize": "4 MB""#, r#""MaxAge": "1d""#] {
        let store = on_small_disk("size=1m", keys);
        let put =
            |name: &str, size| store.ask(&format!("PUT /{name}"), "", &pattern(size)).unwrap();
        assert_eq!((put("d/kept", 700_000), put("huge", 3_000_000)), (201, 507));
        assert_eq!(store.ask("GET /d/kept", "", b"").unwrap(), 200);
        assert_eq!(store.ask("DELETE /d", "", b"").unwrap(), 204);
        assert_eq!(put("next", 700_000), 201);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn stalled_uploads_do_not_exhaust_the_memory_that_it_may_have() {
    const CLIENTS: usize = 600;
    let script = r#"ulimit -d 262144 && exec "$0" "$@" --workers 2"#;
    let mut store = HttpStore::under(&["sh", "-c", script], r#""SyncWrites": false"#);
    let body = pattern(500_000);
    let over_http =
        [&b"PUT /f HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n"[..], &body]
            .concat();
    for (addr, bytes) in
        [(&store.addr, over_http), (&store.server.addr, upload("f", 9_000_000, &body))]
    {
        let mut clients =
            Vec::from_iter((0..CLIENTS).map(|_| (TcpStream::connect(addr).unwrap(), 0)));
        // Until the server has taken all that it will.
        let mut has_sent = true;
        while std::mem::take(&mut has_sent) {
            for (client, sent) in &mut clients {
                client.set_nonblocking(true).unwrap();
                let len = client.write(&bytes[*sent..]).unwrap_or(0);
                *sent += len;
                has_sent |= len > 0;
            }
        }
        eventually("some are refused", || store.site.log().contains("hold all the memory"));
        drop(clients);
        eventually("it recovers", || store.ask("PUT /g", "", &body).is_ok_and(|it| it < 300));
    }
    assert_eq!(store.server.child.try_wait().unwrap(), None);
}
