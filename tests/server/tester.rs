//! A handler under the tester, with no socket.

use std::io::{self, Write};
use std::time::Duration;

use overspill::server::framing::{Delimiter, FrameHandler, Framed};
use overspill::server::{CloseReason, Conn, Handler, Mode, Server, Tester};

use crate::common::*;
use crate::support::*;

/// Does as each line says.
#[derive(Default)]
struct Obey {
    closes: Vec<String>,
}

impl Handler for Obey {
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        conn.send(b"hi ");
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return Ok(0) };
        match &data[..end] {
            b"fail" => return Err(io::Error::other("as told")),
            b"quit" => conn.close(),
            b"abort" => conn.abort(),
            b"panic" => panic!("as told"),
            b"login" => conn.set_idle_timeout(Duration::from_secs(3600)),
            b"much" => conn.send_bytes(pattern(200_000)),
            b"file" => {
                let mut file = tempfile::tempfile()?;
                file.write_all(b"a whole file")?;
                conn.send_file(file, 2, 5);
            }
            b"later" => {
                let handle = conn.handle();
                overspill::spawn(async move {
                    overspill::time::sleep(10 * MS).await;
                    handle.send("now").await.unwrap();
                });
            }
            line => conn.send(line),
        }
        Ok(end + 1)
    }

    fn on_close(&mut self, _: &Conn, reason: CloseReason) {
        self.closes.push(format!("{reason:?}"));
    }
}

#[test]
fn it_sends_and_closes_as_it_does_on_a_socket() {
    let limits = || options(Mode::Reactor).max_input(20).read_size(8);
    let fixture = serve_with(limits(), Obey::default);
    let lines =
        ["a\n", "bc\n", "much\n", "file\n", "login\n", "quit\n", "fail\n", "nineteen, unended.."];
    let mut rng = fastrand::Rng::with_seed(16);
    for _ in 0..100 {
        let script: String = (0..rng.usize(..7)).map(|_| rng.choice(lines).unwrap()).collect();
        let mut client = fixture.connect();
        client.write_all(script.as_bytes()).unwrap();
        // The server may have closed already.
        let _ = client.shutdown(std::net::Shutdown::Write);
        let mut tester =
            Tester::with_options(limits(), client.local_addr().unwrap(), Obey::default());
        assert!(tester.feed(&script).end_input().output() == rest(&client), "{script:?}");
        let reason = fixture.closes.next();
        assert_eq!(format!("{:?}", tester.close_reason().unwrap()), reason, "{script:?}");
        assert_eq!(tester.handler().closes, [reason]);
    }
}

#[test]
fn a_shutdown_waits_for_the_rest_of_a_request() {
    let mut client = Tester::new(Obey::default());
    assert!(client.feed("ha").shutdown().close_reason().is_none());
    assert_eq!(client.feed("lf\n").output(), b"hi half");
    assert!(matches!(client.close_reason(), Some(CloseReason::Shutdown)) && !client.was_reset());
}

#[test]
fn an_abort_drops_what_is_queued() {
    let mut client = Tester::new(Obey::default());
    assert_eq!(client.feed("lost\nabort\n").output(), b"hi ");
    assert!(client.was_reset());
}

#[test]
#[should_panic = "as told"]
fn a_panic_fails_the_test() {
    Tester::new(Obey::default()).feed("panic\n");
}

#[test]
fn a_reply_from_a_task_is_awaited_with_no_runtime_of_the_tests() {
    let mut client = Tester::new(Obey::default());
    assert_eq!(client.output(), b"hi ");
    assert_eq!(finish(client.feed("later\n").next_output()), b"now");
}

#[overspill::test(start_paused = true)]
async fn idle_timeouts_pass_on_a_paused_clock() {
    for (input, seconds) in [("", 10), ("login\n", 3600)] {
        let options = Server::builder().idle_timeout(Duration::from_secs(10));
        let mut client =
            Tester::with_options(options, "192.0.2.7:1".parse().unwrap(), Obey::default());
        assert_eq!(client.feed(input).output(), b"hi ");
        let start = overspill::time::now();
        assert_eq!(client.next_output().await, b"");
        assert_eq!((overspill::time::now() - start).as_secs(), seconds);
        assert!(matches!(client.close_reason(), Some(CloseReason::IdleTimeout)));
    }
}

#[test]
fn a_frame_handler_is_tested_with_its_framing() {
    struct Count;
    impl FrameHandler for Count {
        fn on_frame(&mut self, conn: &mut Conn, frame: &[u8]) -> io::Result<()> {
            conn.send_bytes(frame.len().to_string());
            Ok(())
        }
    }
    let mut client = Tester::new(Framed::new(Delimiter::lines(), Count));
    assert_eq!(client.feed("one\r\nthr").feed("ee\nrest").output(), b"35");
    assert!(client.end_input().close_reason().unwrap().to_string().contains("inside a frame"));
}
