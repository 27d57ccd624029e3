//! Unix sockets, and ports that are shared or handed on.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use overspill::server::Mode;

use crate::common::*;
use crate::support::*;

in_both_modes!(
    a_unix_socket_carries_a_large_echo_past_a_half_close,
    two_servers_share_a_port,
    a_client_that_has_just_connected_gets_its_request_in_before_a_shutdown,
    restarts_that_hand_the_listener_on_lose_no_client,
);

fn a_unix_socket_carries_a_large_echo_past_a_half_close(mode: Mode) {
    let (runtime, folder) = (runtime(2), tempfile::tempdir().unwrap());
    let path = folder.path().join("socket");
    let handler = on_data(|conn, data| {
        assert_eq!((conn.peer_addr(), conn.local_addr()), (None, None));
        conn.send(data);
        Ok(data.len())
    });
    let server = options(mode).bind_unix(&path).unwrap().serve(&runtime, move || handler.clone());
    let server = server.unwrap();
    assert_eq!(server.local_addr().as_pathname(), Some(&*path));
    let (client, sent, mut received) =
        (UnixStream::connect(&path).unwrap(), pattern(4 << 20), vec![]);
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (&client).write_all(&sent).and(client.shutdown(Shutdown::Write)).unwrap());
        (&client).read_to_end(&mut received).unwrap();
    });
    assert!(received == sent);
    server.shutdown(PATIENCE).unwrap();
}

#[test]
fn a_stale_unix_socket_is_replaced_but_not_a_live_one_or_a_file() {
    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let [socket, file] = ["socket", "file"].map(|name| folder.path().join(name));
        let live = UnixListener::bind(&socket).unwrap();
        std::fs::write(&file, "kept").unwrap();
        for path in [&socket, &file] {
            let error = options(Mode::Reactor).bind_unix(path).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
            assert!(error.to_string().contains(path.to_str().unwrap()));
        }
        drop(live);
        assert!(options(Mode::Reactor).bind_unix(&socket).is_ok());
        assert_eq!(std::fs::read(&file).unwrap(), b"kept");
    });
}

fn two_servers_share_a_port(mode: Mode) {
    let first = serve(options(mode).reuse_port(true), echo());
    let addr = first.server.local_addr();
    assert_eq!(options(mode).bind(addr).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    let second =
        options(mode).reuse_port(true).bind(addr).unwrap().serve(&first.runtime, echo).unwrap();
    eventually("both have served", || {
        round_trip(&first.connect(), b"ping");
        first.server.stats().accepted > 0 && second.stats().accepted > 0
    });
}

fn a_client_that_has_just_connected_gets_its_request_in_before_a_shutdown(mode: Mode) {
    let fixture = serve(options(mode), echo());
    let (newcomer, silent, served) = (fixture.connect(), fixture.connect(), fixture.connect());
    round_trip(&served, b"ping");
    let done = fixture.server.shutdown_async(PATIENCE);
    // This close shows that the connections have heard of the shutdown.
    assert_eq!(rest(&served), b"");
    round_trip(&newcomer, b"late");
    assert_eq!((rest(&newcomer), rest(&silent)), (vec![], vec![]));
    finish(done).unwrap();
}

fn restarts_that_hand_the_listener_on_lose_no_client(mode: Mode) {
    let (runtime, listener) = (runtime(2), TcpListener::bind("127.0.0.1:0").unwrap());
    let start = || {
        options(mode)
            .listener(listener.try_clone().unwrap())
            .unwrap()
            .serve(&runtime, echo)
            .unwrap()
    };
    let (mut server, done) = (start(), AtomicBool::new(false));
    let load = || {
        while !done.load(Ordering::Relaxed) {
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            client.set_read_timeout(Some(PATIENCE)).unwrap();
            round_trip(&client, b"ping");
            reset(client);
        }
    };
    thread::scope(|scope| {
        let clients = [(); 4].map(|()| scope.spawn(load));
        let failed = || clients.iter().any(|client| client.is_finished());
        for _ in 0..10 {
            eventually("it has served some", || server.stats().accepted >= 50 || failed());
            std::mem::replace(&mut server, start()).shutdown(PATIENCE).unwrap();
        }
        done.store(true, Ordering::Relaxed);
    });
}
