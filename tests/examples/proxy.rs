use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use rustix::process::Signal;

use crate::common::*;
use crate::support::*;

/// The proxy, and the two ends of one connection through it.
fn connect() -> (Running, TcpStream, TcpStream) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Running::start("proxy", &format!("--upstream {}", upstream.local_addr().unwrap()));
    let client = proxy.send(b"");
    let (server, _) = upstream.accept().unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    (proxy, client, server)
}

#[test]
fn a_half_close_passes_through_and_a_signal_lets_the_reply_finish() {
    let (mut proxy, mut client, mut server) = connect();
    client.write_all(b"request").and(client.shutdown(Shutdown::Write)).unwrap();
    assert_eq!(io::read_to_string(&server).unwrap(), "request");
    proxy.signal(Signal::TERM);
    let (reply, mut received) = (pattern(8 << 20), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| server.write_all(&reply).and(server.shutdown(Shutdown::Write)).unwrap());
        client.read_to_end(&mut received).unwrap();
    });
    assert!(received == reply);
    assert!(proxy.child.wait().unwrap().success());
}

#[test]
fn an_upstream_that_reads_nothing_stalls_the_client_and_not_the_memory() {
    let (proxy, mut client, server) = connect();
    let (before, flood) = (proxy.status("VmHWM"), pattern(64 << 20));
    client.set_write_timeout(Some(200 * MS)).unwrap();
    let mut sent = 0;
    while let Ok(len @ 1..) = client.write(&flood[sent..]) {
        sent += len;
    }
    assert!(sent < flood.len() && proxy.status("VmHWM") < before + 4096);
    let mut received = Vec::new();
    server.take(sent as u64).read_to_end(&mut received).unwrap();
    assert!(received == flood[..sent]);
}

#[test]
fn a_reset_passes_through() {
    let (_proxy, mut client, mut server) = connect();
    server.write_all(b"!").and(client.read_exact(&mut [0])).unwrap();
    socket2::SockRef::from(&server).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(server);
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}
