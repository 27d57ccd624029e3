//! Closes lose nothing, and no peer can make one wait for ever.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::task::{Context, Poll};
use std::thread;
use std::time::Instant;

use overspill::server::{Conn, Handler, Mode};

use crate::common::*;
use crate::support::*;

in_both_modes!(
    a_slow_reader_with_unread_input_gets_every_byte_and_no_reset,
    a_client_that_never_reads_is_reset_at_the_close_deadline,
    a_client_that_never_stops_sending_is_dropped_at_the_close_deadline,
    a_client_that_stops_reading_is_reset_at_the_write_deadline,
    a_silent_client_is_closed_at_the_idle_deadline,
    a_pause_is_not_idleness,
    an_error_sends_what_was_queued_first,
    abort_resets,
);
in_both_modes!(alone: a_half_closed_client_gets_its_whole_reply_without_a_spin);

const LARGE: usize = 8 << 20;

fn large_reply(then_close: bool) -> impl Handler + Clone + Sync {
    on_data(move |conn, data| {
        if !data.starts_with(b".") {
            conn.send(&pattern(LARGE));
        }
        if then_close {
            conn.close();
            conn.send(b"too late");
        }
        Ok(data.len())
    })
}

fn a_half_closed_client_gets_its_whole_reply_without_a_spin(mode: Mode) {
    // The close deadline is for closes from this side, so it must not cut this reply.
    let fixture = serve(options(mode).close_timeout(MS).high_water_mark(LARGE), large_reply(false));
    let mut client = fixture.connect();
    client.write_all(b"x").and_then(|()| client.shutdown(Shutdown::Write)).unwrap();
    client.peek(&mut [0]).unwrap();
    assert_goes_quiet();
    assert!(rest(&client) == pattern(LARGE));
    assert_eq!(fixture.closes.next(), "PeerClosed");
}

fn a_slow_reader_with_unread_input_gets_every_byte_and_no_reset(mode: Mode) {
    let fixture = serve(options(mode), large_reply(true));
    let (mut client, mut received) = (fixture.connect(), Vec::new());
    client.write_all(&pattern(LARGE)).unwrap();
    while (&client).take(LARGE as u64 / 16).read_to_end(&mut received).unwrap() > 0 {
        thread::sleep(10 * MS);
        let _ = client.write(b"still here");
    }
    assert!(received == pattern(LARGE));
    assert_eq!(fixture.closes.next(), "Closed");
}

fn ask(fixture: &Fixture) -> TcpStream {
    let mut client = fixture.connect();
    client.write_all(b"x").unwrap();
    client
}

fn a_client_that_never_reads_is_reset_at_the_close_deadline(mode: Mode) {
    let fixture = serve(options(mode).close_timeout(200 * MS), large_reply(true));
    let (start, client) = (Instant::now(), ask(&fixture));
    assert_eq!(fixture.closes.next(), "CloseTimeout");
    assert!(start.elapsed() >= 200 * MS);
    eventually("the reset arrives", || client.peer_addr().is_err());
    expect_reset(&client);
}

fn a_client_that_never_stops_sending_is_dropped_at_the_close_deadline(mode: Mode) {
    let closes = on_data(|conn, _| {
        conn.close();
        Ok(0)
    });
    let fixture = serve(options(mode).close_timeout(100 * MS), closes);
    let (start, mut client) = (Instant::now(), fixture.connect());
    while client.write_all(&[0; 1 << 16]).is_ok() {
        assert!(start.elapsed() < PATIENCE);
    }
    assert_eq!(fixture.closes.next(), "Closed");
}

fn a_client_that_stops_reading_is_reset_at_the_write_deadline(mode: Mode) {
    let fixture =
        serve(options(mode).write_timeout(100 * MS).high_water_mark(LARGE), large_reply(false));
    let (start, mut client) = (Instant::now(), ask(&fixture));
    // It keeps talking, which is no excuse.
    eventually("the reset arrives", || client.write(b".").is_err());
    assert_eq!(fixture.closes.next(), "WriteTimeout");
    assert!(start.elapsed() >= 100 * MS);
}

fn a_silent_client_is_closed_at_the_idle_deadline(mode: Mode) {
    let limit = 1000 * MS;
    let fixture = serve(options(mode).idle_timeout(limit), echo());
    let (client, start, mut last) = (fixture.connect(), Instant::now(), Instant::now());
    while start.elapsed() < limit * 3 / 2 {
        last = Instant::now();
        round_trip(&client, b"ping");
        thread::sleep(limit / 20);
    }
    assert_eq!(rest(&client), b"");
    assert!(last.elapsed() >= limit);
    assert_eq!(fixture.closes.next(), "IdleTimeout");
}

fn a_pause_is_not_idleness(mode: Mode) {
    struct Waits(overspill::time::Sleep);
    impl Handler for Waits {
        fn on_data(&mut self, _: &mut Conn, data: &[u8]) -> io::Result<usize> {
            Ok(data.len())
        }

        fn poll_ready(&mut self, _: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            std::pin::Pin::new(&mut self.0).poll(cx).map(Ok)
        }
    }
    let (idle, pause, start) = (40 * MS, 200 * MS, Instant::now());
    let fixture =
        serve_with(options(mode).idle_timeout(idle), move || Waits(overspill::time::sleep(pause)));
    assert_eq!(rest(&fixture.connect()), b"");
    assert!(start.elapsed() >= pause + idle);
}

fn an_error_sends_what_was_queued_first(mode: Mode) {
    let fails = on_data(|conn, _| {
        conn.send(b"bad request");
        Err(io::Error::other("unparsable"))
    });
    let fixture = serve(options(mode), fails);
    assert_eq!(rest(&ask(&fixture)), b"bad request");
    let reason = fixture.closes.0.recv_timeout(PATIENCE).unwrap();
    assert_eq!(reason.to_string(), "the handler failed: unparsable");
}

fn abort_resets(mode: Mode) {
    let aborts = on_data(|conn, _| {
        conn.abort();
        Ok(1)
    });
    let fixture = serve(options(mode), aborts);
    expect_reset(&ask(&fixture));
    assert_eq!(fixture.closes.next(), "Closed");
}
