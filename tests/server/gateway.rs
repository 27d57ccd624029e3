//! Keep-alive, the local address, and a connection's own idle timeout.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use overspill::server::{Conn, Handler, Mode};

use crate::common::*;
use crate::kinds::*;
use crate::support::*;

in_both_modes!(
    the_local_address_is_the_one_that_the_client_dialled,
    a_login_lengthens_one_connections_idle_timeout,
    a_shorter_idle_timeout_takes_effect_at_once,
);
on_every_server!(keep_alive_is_on_only_when_asked_for);

fn the_local_address_is_the_one_that_the_client_dialled(mode: Mode) {
    let runtime = runtime(2);
    let handler = on_data(|conn, data| {
        conn.send_bytes(format!("<{}>", conn.local_addr().unwrap()));
        Ok(data.len())
    });
    let server = options(mode).bind("0.0.0.0:0").unwrap().serve(&runtime, move || handler.clone());
    let port = server.unwrap().local_addr().port();
    for host in [1, 9] {
        let dialled = SocketAddr::from(([127, 0, 0, host], port));
        assert_eq!(ask(connect_from(1, dialled)), Some(dialled));
    }
}

/// The seconds until the kernel's next keep-alive probe to `client`, if it plans one.
fn next_probe(client: &TcpStream) -> Option<u64> {
    let ports =
        [client.peer_addr(), client.local_addr()].map(|it| format!(":{:04X}", it.unwrap().port()));
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let row = rows.find(|row| row[1].ends_with(&ports[0]) && row[2].ends_with(&ports[1]))?;
    Some(u64::from_str_radix(row[5].strip_prefix("02:")?, 16).unwrap() / 100)
}

fn keep_alive_is_on_only_when_asked_for(kind: Kind) {
    let runtime = runtime(2);
    let servers =
        [None, Some(Duration::from_secs(600))].map(|it| start!(kind, &runtime, .tcp_keepalive(it)));
    let [off, on] = servers.each_ref().map(connect);
    assert!(ask(&off).is_some() && ask(&on).is_some());
    eventually("a probe is planned", || {
        next_probe(&on).is_some_and(|it| (500..=600).contains(&it))
    });
    assert_eq!(next_probe(&off), None);
}

/// Takes the idle timeout that its client asks for in its first bytes, and sets it again at each turn.
#[derive(Clone)]
struct Login(Option<Option<Duration>>);

impl Handler for Login {
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        self.0 = Some(str::from_utf8(data).unwrap().parse::<u32>().ok().map(|millis| millis * MS));
        conn.send(data);
        Ok(data.len())
    }

    fn poll_ready(&mut self, conn: &mut Conn, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.into_iter().for_each(|timeout| conn.set_idle_timeout(timeout));
        Poll::Ready(Ok(()))
    }
}

fn a_login_lengthens_one_connections_idle_timeout(mode: Mode) {
    // The logins are sent before it serves, so that none can be late.
    let (runtime, bound) =
        (runtime(2), options(mode).idle_timeout(50 * MS).bind("127.0.0.1:0").unwrap());
    let [mut never, mut long, stranger] = [1; 3].map(|host| connect_from(host, bound.local_addr()));
    never.write_all(b"never").and(long.write_all(b"400")).unwrap();
    let start = Instant::now();
    bound.serve(&runtime, || Login(None)).unwrap();
    assert_eq!(rest(&stranger), b"");
    assert_eq!(rest(&long), b"400");
    assert!(start.elapsed() >= 400 * MS);
    expect(&never, b"never");
    round_trip(&never, b"still here");
}

fn a_shorter_idle_timeout_takes_effect_at_once(mode: Mode) {
    for at_first in [Some(100 * PATIENCE), None] {
        let fixture = serve(options(mode).idle_timeout(at_first), Login(None));
        let client = fixture.connect();
        round_trip(&client, b"3600000");
        round_trip(&client, b"20");
        assert_eq!(rest(&client), b"");
        assert_eq!(fixture.closes.next(), "IdleTimeout");
    }
}
