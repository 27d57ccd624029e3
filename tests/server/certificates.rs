//! Reloading, choosing by name, client certificates, and what the usual mistakes are told.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use overspill::Runtime;
use overspill::server::{Mode, Server};
use overspill::tls::rustls::pki_types::{CertificateDer, pem::PemObject};
use overspill::tls::{Acceptor, Connector};
use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, date_time_ymd};

use crate::common::certs::Certs;
use crate::common::*;
use crate::kinds::*;
use crate::support::*;

on_every_server!(
    a_reload_drops_no_connection_and_a_bad_file_changes_nothing,
    each_name_gets_its_own_certificate,
    only_clients_of_the_authority_in_force_get_in,
);

fn open(
    runtime: &Runtime,
    connector: &Connector,
    name: &str,
    server: &Server,
) -> io::Result<Secured> {
    Secured::over(connect(server), runtime, connector, name)
}

fn named(name: &str) -> CertificateParams {
    CertificateParams::new([name.into()]).unwrap()
}

/// Whether the server showed the certificate in this file.
fn was_shown(client: &Secured, certs: &Certs, file: &str) -> bool {
    client.0.info().peer_certificates()[0]
        == CertificateDer::from_pem_file(certs.path(file)).unwrap()
}

fn a_reload_drops_no_connection_and_a_bad_file_changes_nothing(kind: Kind) {
    let (runtime, certs) = (runtime(2), Certs::new());
    let (acceptor, connector) = (certs.acceptor(), certs.connector());
    let server = start!(kind, &runtime, .tls(acceptor.clone()));
    let mut old = open(&runtime, &connector, "localhost", &server).unwrap();
    assert!(ask(&mut old).is_some());

    certs.issue("cert", "key", named("localhost"));
    acceptor.reload().unwrap();
    fs::copy(certs.path("cert"), certs.path("good")).unwrap();
    let whole = fs::read(certs.path("cert")).unwrap();
    for (contents, cause) in [
        (&whole[..200], "cert.pem: its PEM is damaged"),
        (b"", "cert.pem: it holds no certificate"),
        (
            &fs::read(certs.path("ca")).unwrap(),
            "the key is not that of the file's first certificate",
        ),
    ] {
        fs::write(certs.path("cert"), contents).unwrap();
        let error = acceptor.reload().unwrap_err().to_string();
        assert!(
            error.starts_with("keeping the old certificates") && error.contains(cause),
            "{error}"
        );
        // This connector has a session from before the reload, which would skip the certificate.
        let mut new = open(&runtime, &connector, "localhost", &server).unwrap();
        assert!(was_shown(&new, &certs, "good") && ask(&mut new).is_some());
    }
    assert!(!was_shown(&old, &certs, "good") && ask(&mut old).is_some());
}

fn three_sites(certs: &Certs) -> overspill::tls::AcceptorBuilder {
    certs.issue("api", "api-key", named("api.shop.test"));
    certs.issue("any", "any-key", named("*.shop.test"));
    let files = [("cert", "key"), ("api", "api-key"), ("any", "any-key")];
    files.iter().fold(Acceptor::builder(), |all, (cert, key)| {
        all.certificate(certs.path(cert), certs.path(key))
    })
}

fn each_name_gets_its_own_certificate(kind: Kind) {
    let (runtime, certs) = (runtime(2), Certs::new());
    let server = start!(kind, &runtime, .tls(three_sites(&certs).build().unwrap()));
    for (name, file) in [
        ("API.shop.test", "api"),
        ("www.shop.test", "any"),
        ("localhost", "cert"),
        ("127.0.0.1", "cert"),
    ] {
        let mut client = open(&runtime, &certs.connector(), name, &server).unwrap();
        assert!(was_shown(&client, &certs, file) && ask(&mut client).is_some(), "{name}");
    }
    let error = open(&runtime, &certs.connector(), "other.test", &server).unwrap_err().to_string();
    assert!(
        error.contains("localhost") && error.contains("connect by one of those names"),
        "{error}"
    );
}

fn only_clients_of_the_authority_in_force_get_in(kind: Kind) {
    let (runtime, certs, devices, strangers) =
        (runtime(2), Certs::new(), Certs::new(), Certs::new());
    let showing = |own: &Certs| {
        certs.connector().client_certificate(own.path("cert"), own.path("key")).unwrap()
    };
    let clients = [showing(&devices), showing(&strangers), certs.connector()];
    let served_by = |server: &Server| {
        clients
            .each_ref()
            .map(|it| open(&runtime, it, "localhost", server).ok().and_then(ask).is_some())
    };
    let files = Acceptor::builder().certificate(certs.path("cert"), certs.path("key"));
    let lenient = files.clone().request_client_certificate(devices.path("ca")).build().unwrap();
    assert_eq!(served_by(&start!(kind, &runtime, .tls(lenient))), [true, false, true]);

    let strict = files.require_client_certificate(devices.path("ca")).build().unwrap();
    let server = start!(kind, &runtime, .tls(strict.clone()));
    assert_eq!(served_by(&server), [true, false, false]);
    let error =
        io::read_to_string(open(&runtime, &clients[2], "localhost", &server).unwrap()).unwrap_err();
    assert!(error.to_string().contains("requires a client certificate"), "{error}");

    fs::copy(strangers.path("ca"), devices.path("ca")).unwrap();
    strict.reload().unwrap();
    assert_eq!(served_by(&server), [false, true, false]);
}

/// What a client that trusts the file `trusted` is told of a server that shows `cert`.
fn complaint(certs: &Certs, trusted: &str) -> String {
    let fixture = serve(options(Mode::Reactor).tls(certs.acceptor()), echo());
    let connector = Connector::from_pem_file(certs.path(trusted)).unwrap();
    let opened = open(&fixture.runtime, &connector, "localhost", &fixture.server);
    opened.map_or_else(|error| error.to_string(), |_| "none".into())
}

#[test]
fn the_usual_mistakes_are_told_their_remedy() {
    let certs = Certs::new();
    type Mistake = fn(&mut CertificateParams);
    let mistakes: [(Mistake, &str); 5] = [
        (
            |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained),
            "basicConstraints=critical,CA:FALSE",
        ),
        (|it| it.subject_alt_names.clear(), "a common name does not count"),
        (|it| it.not_after = date_time_ymd(2001, 1, 1), "renew it"),
        (|it| it.not_before = date_time_ymd(3001, 1, 1), "clock"),
        (|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth], "serverAuth"),
    ];
    for (mistake, remedy) in mistakes {
        let mut params = named("localhost");
        mistake(&mut params);
        certs.issue("cert", "key", params);
        let complaint = complaint(&certs, "ca");
        assert!(complaint.contains(remedy), "{complaint}");
    }
    certs.issue("cert", "key", named("localhost"));
    certs.issue("other", "other-key", named("other.test"));
    fs::copy(Certs::new().path("ca"), certs.path("remade")).unwrap();
    assert!(complaint(&certs, "other").contains("its issuer is not trusted"));
    assert!(complaint(&certs, "remade").contains("made again"));

    let plain = serve(
        options(Mode::Reactor),
        on_data(|conn, data| {
            conn.send(b"HTTP/1.1 400 Bad Request\r\n\r\n");
            Ok(data.len())
        }),
    );
    let error = open(&plain.runtime, &certs.connector(), "localhost", &plain.server).unwrap_err();
    assert!(error.to_string().contains("does not speak TLS"), "{error}");
}

/// Runs openssl in the folder of `certs`.
fn openssl(certs: &Certs, words: &str) -> Command {
    let mut command = Command::new("openssl");
    command.args(words.split_whitespace()).current_dir(certs.path("ca").parent().unwrap());
    command
}

#[test]
#[ignore = "needs openssl"]
fn the_remedy_for_a_plain_openssl_certificate_works() {
    let certs = Certs::new();
    let make = |extra: &str| {
        let words =
            "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost";
        assert!(openssl(&certs, &format!("{words} {extra}")).output().unwrap().status.success());
        complaint(&certs, "cert")
    };
    let complaint = make("");
    let advised: Vec<_> = complaint.split('`').filter(|it| it.starts_with("-addext")).collect();
    assert_eq!(make(&advised.join(" ")), "none", "{complaint}");
}

/// Whether `openssl s_client` with these flags verifies the server, and gets an answer.
fn openssl_is_served(certs: &Certs, server: SocketAddr, flags: &str) -> bool {
    let words =
        format!("s_client -quiet -verify_return_error -CAfile ca.pem -connect {server} {flags}");
    let mut client = openssl(certs, &words);
    let client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let Killed(client) = &mut Killed(client.unwrap());
    client.stdin.take().unwrap().write_all(ASK).is_ok()
        && answer(client.stdout.take().unwrap()).is_some()
}

#[test]
#[ignore = "needs openssl"]
fn openssl_sees_names_client_certificates_and_reloads() {
    for kind in Kind::all() {
        let (runtime, certs) = (runtime(2), Certs::new());
        let acceptor =
            three_sites(&certs).require_client_certificate(certs.path("ca")).build().unwrap();
        let server = start!(kind, &runtime, .tls(acceptor.clone()));
        let is_served = |name: &str, flags: &str| {
            let flags = format!("-servername {name} -verify_hostname {name} {flags}");
            openssl_is_served(&certs, server.local_addr(), &flags)
        };
        for version in ["-tls1_2", "-tls1_3"] {
            let identified = format!("{version} -cert cert.pem -key key.pem");
            assert!(
                is_served("api.shop.test", &identified) && is_served("www.shop.test", &identified)
            );
            assert!(!is_served("api.shop.test", version) && !is_served("new.test", &identified));
        }
        certs.issue("api", "api-key", named("new.test"));
        acceptor.reload().unwrap();
        fs::write(certs.path("api"), "half written").unwrap();
        assert!(acceptor.reload().is_err() && is_served("new.test", "-cert cert.pem -key key.pem"));
    }
}
