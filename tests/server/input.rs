//! How input is offered, paused and limited.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::thread;

use overspill::JoinHandle;
use overspill::server::{Conn, Handler, Mode};
use overspill::time::{Interval, interval, sleep};

use crate::common::*;
use crate::support::*;

in_both_modes!(
    data_and_fin_together_give_every_byte_and_then_the_end,
    messages_cut_at_any_byte_come_out_the_same,
    input_is_refused_just_past_the_limit,
    a_paused_handler_gets_no_input_and_replies_stay_in_order,
    a_reset_is_noticed_while_paused,
    shutdown_answers_a_request_that_waits_behind_a_pause,
    steady_output_does_not_starve_input,
    a_timer_in_poll_ready_ticks_without_input,
    using_more_than_was_offered_is_an_error,
);

/// Answers each line with its length, and the end with what was left.
#[derive(Clone)]
struct Lines;

impl Handler for Lines {
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        conn.send(b"hello ");
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        let Some(len) = data.iter().position(|&byte| byte == b'\n') else { return Ok(0) };
        conn.send(format!("{len} ").as_bytes());
        Ok(len + 1)
    }

    fn on_eof(&mut self, conn: &mut Conn, unused: &[u8]) -> io::Result<()> {
        conn.send(unused);
        conn.close();
        Ok(())
    }
}

fn data_and_fin_together_give_every_byte_and_then_the_end(mode: Mode) {
    let fixture = serve(options(mode), Lines);
    for _ in 0..100 {
        let mut client = fixture.connect();
        expect(&client, b"hello ");
        client.write_all(b"one\nthree\ntail").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(rest(&client), b"3 5 tail");
        assert_eq!(fixture.closes.next(), "PeerClosed");
    }
}

fn messages_cut_at_any_byte_come_out_the_same(mode: Mode) {
    let (fixture, mut rng) = (serve(options(mode), Lines), fastrand::Rng::with_seed(5));
    for _ in 0..20 {
        let lengths: Vec<usize> =
            (0..30).map(|_| rng.u32(..13)).map(|bits| (1 << bits) - 1).collect();
        let input: String = lengths.iter().map(|&len| "x".repeat(len) + "\n").collect();
        let (mut client, mut unsent) = (fixture.connect(), input.as_bytes());
        while !unsent.is_empty() {
            let most = unsent.len().min(1 << rng.u32(..13));
            unsent = &unsent[client.write(&unsent[..rng.usize(1..=most)]).unwrap()..];
            thread::yield_now();
        }
        client.shutdown(Shutdown::Write).unwrap();
        let expected: String = lengths.iter().map(|len| format!("{len} ")).collect();
        assert_eq!(String::from_utf8(rest(&client)).unwrap(), format!("hello {expected}"));
    }
}

fn input_is_refused_just_past_the_limit(mode: Mode) {
    let fixture = serve(options(mode).max_input(100_000), Lines);
    let mut client = fixture.connect();
    client.write_all(&[b'x'; 100_000]).unwrap();
    client.write_all(b"\n").unwrap();
    expect(&client, b"hello 100000 ");
    client.write_all(&[b'x'; 100_001]).unwrap();
    assert_eq!(rest(&client), b"");
    assert_eq!(fixture.closes.next(), "InputLimit");
}

/// Echoes each byte from a task that takes a while.
#[derive(Default)]
struct Deferred(Option<JoinHandle<u8>>);

impl Handler for Deferred {
    fn on_data(&mut self, _: &mut Conn, data: &[u8]) -> io::Result<usize> {
        assert!(self.0.is_none(), "input was offered while paused");
        let byte = data[0];
        self.0 = Some(overspill::spawn(async move {
            sleep(if byte == b'!' { 2 * PATIENCE } else { MS * u32::from(byte % 2) }).await;
            byte
        }));
        Ok(1)
    }

    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(job) = &mut self.0 {
            conn.send(&[ready!(Pin::new(job).poll(cx))?]);
            self.0 = None;
        }
        Poll::Ready(Ok(()))
    }
}

fn a_paused_handler_gets_no_input_and_replies_stay_in_order(mode: Mode) {
    let fixture = serve_with(options(mode), Deferred::default);
    let (mut client, input) = (fixture.connect(), b"abcdefghijklmnopqrstuvwxyz".repeat(8));
    input.chunks(7).for_each(|chunk| client.write_all(chunk).unwrap());
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&client), input);
}

fn a_reset_is_noticed_while_paused(mode: Mode) {
    let fixture = serve_with(options(mode), Deferred::default);
    let mut client = fixture.connect();
    client.write_all(b"a!").unwrap();
    expect(&client, b"a");
    reset(client);
    assert!(fixture.closes.next().starts_with("Io("));
}

fn a_timer_in_poll_ready_ticks_without_input(mode: Mode) {
    struct Heartbeat(Interval);
    impl Handler for Heartbeat {
        fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
            conn.send(data);
            conn.close();
            Ok(data.len())
        }

        fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            while self.0.poll_tick(cx).is_ready() {
                conn.send(b".");
            }
            Poll::Ready(Ok(()))
        }
    }
    let fixture = serve_with(options(mode), || Heartbeat(interval(2 * MS)));
    let mut client = fixture.connect();
    expect(&client, b".....");
    client.write_all(b"x").unwrap();
    assert_eq!(rest(&client).last(), Some(&b'x'));
}

fn using_more_than_was_offered_is_an_error(mode: Mode) {
    let fixture = serve(options(mode), on_data(|_, data| Ok(data.len() + 1)));
    fixture.connect().write_all(b"x").unwrap();
    assert!(fixture.closes.next().contains("used 2 bytes of 1"));
}

fn shutdown_answers_a_request_that_waits_behind_a_pause(mode: Mode) {
    #[derive(Clone)]
    struct Held(Arc<Mutex<Option<JoinHandle<()>>>>, Gate);
    impl Handler for Held {
        fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
            let job = self.1.clone();
            *self.0.lock().unwrap() = Some(overspill::spawn_blocking(move || job.wait()));
            conn.send(data);
            Ok(data.len())
        }

        fn poll_ready(&mut self, _: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            let mut job = self.0.lock().unwrap();
            ready!(job.as_mut().map_or(Poll::Ready(Ok(())), |job| Pin::new(job).poll(cx)))?;
            *job = None;
            Poll::Ready(Ok(()))
        }

        fn on_shutdown(&mut self, conn: &mut Conn) -> io::Result<()> {
            conn.close_when_idle();
            self.1.open();
            Ok(())
        }
    }
    let fixture = serve(options(mode), Held(Arc::default(), Gate::default()));
    let mut client = fixture.connect();
    round_trip(&client, b"first");
    client.write_all(b"second").unwrap();
    let stopping = fixture.server.shutdown_async(PATIENCE);
    assert_eq!(rest(&client), b"second");
    finish(stopping).unwrap();
}

fn steady_output_does_not_starve_input(mode: Mode) {
    #[derive(Clone)]
    struct Chatters;
    impl Handler for Chatters {
        fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
            conn.close();
            Ok(data.len())
        }

        fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            conn.send(b".");
            let _ = conn.poll_flush(cx);
            Poll::Ready(Ok(()))
        }
    }
    let fixture = serve(options(mode), Chatters);
    let mut client = fixture.connect();
    expect(&client, &[b'.'; 100]);
    client.write_all(b"stop").unwrap();
    assert!(io::copy(&mut (&client).take(1 << 20), &mut io::sink()).unwrap() < 1 << 20);
}
