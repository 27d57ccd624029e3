//! The PROXY protocol, the hook, and the limit for one address.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use overspill::server::{Mode, ProxyProtocol, Server};

use crate::common::*;
use crate::kinds::*;
use crate::support::*;

on_every_server!(
    a_balancers_header_names_the_peer_however_it_is_split,
    a_local_header_is_accepted_whatever_family_it_names,
    a_version_1_header_outside_the_grammar_is_refused,
    a_header_is_believed_only_from_a_named_address,
    a_bad_long_or_slow_header_is_refused,
    silent_balancers_hold_up_neither_others_nor_a_shutdown,
    a_hook_refuses_or_panics_for_one_client_only,
    a_blocked_hook_holds_nobody_else_up,
    one_address_gets_its_limit_and_no_more,
    behind_a_balancer_the_limit_and_the_hook_see_the_client,
    ipv6_clients_are_counted_by_their_64_bit_prefix,
);

const V1: &[u8] = b"PROXY TCP4 192.0.2.7 198.51.100.1 40000 443\r\n";

/// A version 2 header. `command` is 1 for a client's connection, and 0 for the balancer's own.
fn v2(command: u8, family: u8, rest: &[&[u8]]) -> Vec<u8> {
    let rest = rest.concat();
    let start = [0x20 | command, family];
    [b"\r\n\r\n\0\r\nQUIT\n", &start[..], &(rest.len() as u16).to_be_bytes(), &rest].concat()
}

fn loopback() -> ProxyProtocol {
    ProxyProtocol::trusting(["127.0.0.1"]).unwrap()
}

fn sending(server: &Server, header: &[u8]) -> TcpStream {
    let mut client = connect(server);
    client.write_all(header).unwrap();
    client
}

fn addr(text: &str) -> Option<SocketAddr> {
    Some(text.parse().unwrap())
}

fn a_balancers_header_names_the_peer_however_it_is_split(kind: Kind) {
    let runtime = runtime(2);
    let server = start!(kind, &runtime, .proxy_protocol(loopback()));
    let (v4, ports) = ([192, 0, 2, 7, 198, 51, 100, 1], [0x9c, 0x40, 1, 187]);
    let v6 = "2001:db8::7".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let padding = [&[4, 0x0f, 0xe1][..], &[0; 4065]].concat();
    for (header, client) in [
        (V1.to_vec(), addr("192.0.2.7:40000")),
        (b"PROXY TCP6 2001:db8::7 ::1 40000 443\r\n".to_vec(), addr("[2001:db8::7]:40000")),
        (b"PROXY TCP4 192.0.2.7 198.51.100.1 0 65535\r\n".to_vec(), addr("192.0.2.7:0")),
        (b"PROXY UNKNOWN\r\n".to_vec(), None),
        (format!("PROXY UNKNOWN {}\r\n", "x".repeat(91)).into_bytes(), None),
        (v2(1, 0x11, &[&v4, &ports]), addr("192.0.2.7:40000")),
        (v2(1, 0x11, &[&v4, &ports, &padding]), addr("192.0.2.7:40000")),
        (v2(1, 0x21, &[&v6, &v6, &ports]), addr("[2001:db8::7]:40000")),
        (v2(1, 0x31, &[&[0; 216]]), None),
        (v2(1, 0, &[]), None),
        (v2(0, 0, &[]), None),
        (v2(0, 0x11, &[&v4, &ports]), None),
    ] {
        let bytes = [&header, ASK].concat();
        for piece in [bytes.len(), header.len() - 1, header.len() / 9] {
            let mut stream = connect(&server);
            for piece in bytes.chunks(piece) {
                stream.write_all(piece).unwrap();
                std::thread::yield_now();
            }
            assert_eq!(answer(&stream), client.or(stream.local_addr().ok()), "{header:?}");
        }
    }
    assert_eq!(server.stats().refused, 0);
}

fn a_local_header_is_accepted_whatever_family_it_names(kind: Kind) {
    let runtime = runtime(2);
    let server = start!(kind, &runtime, .proxy_protocol(loopback()));
    for family in [0x11, 0x21, 0x31, 0xff] {
        for rest in [&[][..], &[0; 3]] {
            let stream = sending(&server, &v2(0, family, &[rest]));
            assert_eq!(ask(&stream), stream.local_addr().ok(), "{family:#x} {rest:?}");
        }
    }
}

fn a_version_1_header_outside_the_grammar_is_refused(kind: Kind) {
    let runtime = runtime(2);
    let server = start!(kind, &runtime, .proxy_protocol(loopback()));
    let too_long = format!("PROXY UNKNOWN {}", "x".repeat(92));
    let lines = [
        "PROXY TCP4 192.0.2.7 192.0.2.1 +1 02",
        "PROXY TCP4 192.0.2.7 192.0.2.1 +1 2",
        "PROXY TCP4 192.0.2.7 192.0.2.1 1 02",
        "PROXY TCP4 192.0.2.7 192.0.2.1 1 65536",
        "PROXY TCP4 192.0.2.7 192.0.2.1 1 2 ",
        "PROXY TCP4 192.0.2.7  192.0.2.1 1 2",
        "PROXY TCP4 192.0.2.07 192.0.2.1 1 2",
        "PROXY TCP4 2001:db8::7 ::1 1 2",
        "PROXY TCP6 192.0.2.7 192.0.2.1 1 2",
        "PROXY_TCP4 192.0.2.7 192.0.2.1 1 2",
        "PROXY UNKNOWNS",
        &too_long,
    ];
    for line in lines {
        assert_eq!(ask(&sending(&server, format!("{line}\r\n").as_bytes())), None, "{line}");
    }
    assert_eq!(server.stats().refused, lines.len() as u64);
}

fn a_header_is_believed_only_from_a_named_address(kind: Kind) {
    let runtime = runtime(2);
    let balancers = ProxyProtocol::trusting([" 127.0.0.8/30", "::1"]).unwrap();
    let server = start!(kind, &runtime, .proxy_protocol(balancers));
    let by_default = start!(kind, &runtime,);
    for (host, server, client) in
        [(9, &server, addr("192.0.2.7:40000")), (12, &server, None), (9, &by_default, None)]
    {
        let mut stream = connect_from(host, server.local_addr());
        stream.write_all(V1).unwrap();
        assert_eq!(ask(&stream), client);
    }
    let direct = connect_from(12, server.local_addr());
    assert_eq!(ask(&direct), direct.local_addr().ok());
}

fn a_bad_long_or_slow_header_is_refused(kind: Kind) {
    let runtime = runtime(2);
    let patient = start!(kind, &runtime, .proxy_protocol(loopback().timeout(2 * PATIENCE)));
    let endless = [b"PROXY UNKNOWN ", &[b'x'; 200][..]].concat();
    let huge = &v2(1, 0x11, &[&[0; 4081]])[..16];
    let bad: [&[u8]; 9] = [
        ASK,
        b"\x16\x03\x01",
        b"PROXY TCP4 a b 1 2\r\n",
        &endless,
        huge,
        &v2(1, 0x11, &[&[0; 3]]),
        &v2(1, 0x31, &[&[0; 215]]),
        &v2(1, 0x41, &[&[0; 36]]),
        &v2(2, 0x11, &[&[0; 12]]),
    ];
    for header in bad {
        assert_eq!(answer(sending(&patient, header)), None);
    }
    assert_eq!(patient.stats().refused, bad.len() as u64);

    let server = start!(kind, &runtime, .proxy_protocol(loopback().timeout(50 * MS)));
    for header in [b"", &V1[..30]] {
        assert_eq!(answer(sending(&server, header)), None);
    }
    eventually("both are counted out", || server.stats().connections == 0);
    assert_eq!(server.stats().refused, 2);
}

fn silent_balancers_hold_up_neither_others_nor_a_shutdown(kind: Kind) {
    let runtime = runtime(1);
    let server = start!(kind, &runtime, .proxy_protocol(loopback().timeout(2 * PATIENCE)));
    let _silent: Vec<_> = (0..100).map(|len| sending(&server, &V1[..len % 40])).collect();
    assert_eq!(ask(sending(&server, V1)), addr("192.0.2.7:40000"));
    server.shutdown(PATIENCE).unwrap();
}

fn a_hook_refuses_or_panics_for_one_client_only(kind: Kind) {
    let (runtime, kept) = (runtime(2), Arc::new(()));
    let guard = Arc::downgrade(&kept);
    let hook = |client: SocketAddr| match &*client.ip().to_string() {
        "127.0.0.2" => Err(io::Error::other("banned")),
        "127.0.0.3" => panic!("on purpose"),
        _ => Ok(()),
    };
    let server = start!(kind, &runtime, .on_accept(move |_| Ok(guard.upgrade())).on_accept(hook));
    let [banned, unlucky, welcome] = [2, 3, 4].map(|host| connect_from(host, server.local_addr()));
    assert_eq!((ask(banned), ask(unlucky)), (None, None));
    assert_eq!(ask(&welcome), welcome.local_addr().ok());
    eventually("two are counted out", || server.stats().connections == 1);
    assert_eq!((server.stats().refused, Arc::strong_count(&kept)), (2, 2));
    drop(welcome);
    eventually("the last has closed", || server.stats().connections == 0);
    assert_eq!(Arc::strong_count(&kept), 1);
}

fn a_blocked_hook_holds_nobody_else_up(kind: Kind) {
    let (runtime, gate) = (runtime(1), Gate::default());
    let database = gate.clone();
    let hook = move |client: SocketAddr| {
        if client.ip().to_string() == "127.0.0.2" {
            database.wait();
        }
        Ok(())
    };
    let server = start!(kind, &runtime, .on_accept(hook));
    let slow: Vec<_> = (0..10).map(|_| connect_from(2, server.local_addr())).collect();
    eventually("all are in the hook", || gate.arrived() == slow.len());
    assert!(ask(connect(&server)).is_some());
    gate.open();
    assert!(slow.iter().all(|client| ask(client).is_some()));
}

fn one_address_gets_its_limit_and_no_more(kind: Kind) {
    let runtime = runtime(2);
    let server = start!(kind, &runtime, .max_connections(4).max_connections_per_address(2));
    let from = |host| connect_from(host, server.local_addr());
    let (mut flood, other) = ((0..50).map(|_| from(2)).collect::<Vec<_>>(), from(3));
    assert!(ask(&other).is_some(), "the flood took none of the other places");
    let served: Vec<_> = flood.iter().map(|client| ask(client).is_some()).collect();
    assert_eq!(served, [&[true; 2][..], &[false; 48]].concat());

    flood.truncate(1);
    eventually("one has closed", || server.stats().connections == 2);
    let again = [from(2), from(2)];
    assert_eq!(again.each_ref().map(|client| ask(client).is_some()), [true, false]);
}

fn behind_a_balancer_the_limit_and_the_hook_see_the_client(kind: Kind) {
    let runtime = runtime(2);
    let hook =
        |client: SocketAddr| (client.port() != 666).then_some(()).ok_or(io::Error::other("banned"));
    let server = start!(kind, &runtime, .proxy_protocol(loopback()).max_connections_per_address(1).on_accept(hook));
    let mut open = Vec::new();
    for (line, is_served) in [
        ("TCP4 192.0.2.7 192.0.2.1 1", true),
        ("TCP4 192.0.2.8 192.0.2.1 1", true),
        ("TCP4 192.0.2.7 192.0.2.1 2", false),
        ("TCP6 ::ffff:192.0.2.7 ::1 2", false),
        ("TCP4 192.0.2.9 192.0.2.1 666", false),
    ] {
        open.push(sending(&server, format!("PROXY {line} 443\r\n").as_bytes()));
        assert_eq!(ask(open.last().unwrap()).is_some(), is_served, "{line}");
    }
}

fn ipv6_clients_are_counted_by_their_64_bit_prefix(kind: Kind) {
    let runtime = runtime(2);
    let server = start!(kind, &runtime, .proxy_protocol(loopback()).max_connections_per_address(1));
    let mut open = Vec::new();
    for (client, is_served) in [
        ("2001:db8:0:2::1", true),
        ("2001:db8:0:2:8000::2", false),
        ("2001:db8:0:3::1", true),
        // These share a prefix too, but they are IPv4 clients.
        ("::ffff:192.0.2.7", true),
        ("::ffff:192.0.2.8", true),
    ] {
        open.push(sending(&server, format!("PROXY TCP6 {client} ::1 1 443\r\n").as_bytes()));
        assert_eq!(ask(open.last().unwrap()).is_some(), is_served, "{client}");
    }
}

#[test]
fn a_balancer_on_a_unix_socket_tells_both_of_the_clients_addresses() {
    let (runtime, folder) = (runtime(2), tempfile::tempdir().unwrap());
    let path = folder.path().join("socket");
    let handler = on_data(|conn, data| {
        conn.send_bytes(format!("{:?} {:?}", conn.peer_addr(), conn.local_addr()));
        conn.close();
        Ok(data.len())
    });
    let options = options(Mode::Reactor).proxy_protocol(ProxyProtocol::trusting(["unix"]).unwrap());
    options.bind_unix(&path).unwrap().serve(&runtime, move || handler.clone()).unwrap();
    let mut client = UnixStream::connect(&path).unwrap();
    client.write_all(&[V1, b"?"].concat()).unwrap();
    assert_eq!(io::read_to_string(client).unwrap(), "Some(192.0.2.7:40000) Some(198.51.100.1:443)");
}

#[test]
fn bad_options_are_named() {
    let trusting = |list: &[&str]| ProxyProtocol::trusting(list).unwrap_err();
    let binding = |options: overspill::server::Builder| options.bind("127.0.0.1:0").unwrap_err();
    for (error, cause) in [
        (trusting(&["lb.internal"]), "\"lb.internal\" is not an IP address"),
        (trusting(&["10.0.0.1:80"]), "\"10.0.0.1:80\" is not an IP address"),
        (trusting(&[]), "one address or more"),
        (
            binding(
                Server::builder().proxy_protocol(loopback().timeout(std::time::Duration::ZERO)),
            ),
            "timeout",
        ),
        (binding(Server::builder().max_connections_per_address(0)), "per_address"),
        (binding(Server::builder().tcp_keepalive(500 * MS)), "tcp_keepalive"),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[cfg(feature = "tls")]
mod behind_haproxy {
    use std::net::TcpListener;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::common::certs::Certs;

    #[test]
    #[ignore = "needs haproxy"]
    fn the_header_comes_before_tls_and_health_checks_pass() {
        let (runtime, certs, folder) = (runtime(2), Certs::new(), tempfile::tempdir().unwrap());
        for (kind, version) in
            Kind::all().into_iter().flat_map(|it| [(it, "send-proxy"), (it, "send-proxy-v2")])
        {
            let server = start!(kind, &runtime, .proxy_protocol(loopback()).tls(certs.acceptor()));
            let (front, config) =
                (TcpListener::bind("127.0.0.1:0").unwrap(), folder.path().join("cfg"));
            let text = format!(
                "global\n maxconn 100\nlisten app\n mode tcp\n bind fd@0\n timeout connect 30s\n timeout client 30s\n \
                 timeout server 30s\n timeout check 30s\n \
                 server app {} {version} check check-ssl check-send-proxy verify none fall 1\n",
                server.local_addr()
            );
            std::fs::write(&config, text).unwrap();
            let (addr, mut haproxy) = (front.local_addr().unwrap(), Command::new("haproxy"));
            haproxy.arg("-f").arg(&config).stdin(std::os::fd::OwnedFd::from(front));
            let _haproxy = Killed(haproxy.stdout(Stdio::null()).spawn().unwrap());
            eventually("it has been checked", || {
                server.stats().accepted > 0 && server.stats().connections == 0
            });

            let client = connect_from(7, addr);
            let own = client.local_addr().ok();
            let client = Secured::over(client, &runtime, &certs.connector(), "localhost").unwrap();
            assert_eq!(ask(client), own, "{kind:?} {version}");
        }
    }
}
