//! actix-web builds a runtime for each of its workers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use actix_web::{App, HttpServer, web};

use crate::support::*;

const SLEEPS: u32 = line!() + 2;
async fn sleeps() -> &'static str {
    thread::sleep(300 * MS);
    "slept"
}

const WAITS: u32 = line!() + 3;
async fn waits() -> &'static str {
    let (_sender, receiver) = std::sync::mpsc::channel::<()>();
    let _ = receiver.recv_timeout(300 * MS);
    "waited"
}

#[test]
fn two_handlers_that_block_are_named_and_idle_workers_are_not() {
    let said = alone("on", || {
        let log = tempfile::NamedTempFile::new().unwrap();
        tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let app = || {
            overspill::watch_thread();
            App::new().route("/sleeps", web::get().to(sleeps)).route("/waits", web::get().to(waits))
        };
        let server = move || {
            HttpServer::new(app).workers(2).disable_signals().listen(listener).unwrap().run()
        };
        thread::spawn(move || actix_web::rt::System::new().block_on(async { server().await }));
        for path in ["sleeps", "waits"] {
            let mut client = TcpStream::connect(address).unwrap();
            write!(client, "GET /{path} HTTP/1.0\r\n\r\n").unwrap();
            client.read_to_end(&mut Vec::new()).unwrap();
        }
        let log = || std::fs::read_to_string(log.path()).unwrap();
        eventually("both are logged", || log().matches("overspill::stall").count() >= 2);
        eprint!("{}", log());
    });
    let places = said.lines().filter(|it| it.contains("overspill::stall"));
    let lines = places.map(|it| it.split_once(" line=").expect(it).1.split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(lines), [SLEEPS, WAITS].map(|it| it.to_string()), "{said}");
}
