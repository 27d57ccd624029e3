//! Whole messages, however the bytes are cut.

use std::io::{self, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll};

use overspill::server::framing::*;
use overspill::server::{Conn, Mode};
use overspill::time::{Sleep, sleep};

use crate::common::*;
use crate::support::*;

in_both_modes!(
    messages_come_back_whole_through_reads_of_any_size,
    a_frame_past_the_maximum_is_refused_and_one_at_it_is_not,
    a_frame_that_trickles_in_misses_its_deadline,
    the_deadline_spares_an_idle_client_and_a_paused_handler,
    input_that_ends_inside_a_frame_is_an_error,
    pipelined_replies_leave_in_one_write,
);

const PREFIX: LengthPrefix = LengthPrefix::big_endian(4);

struct Reply<F>(F);

impl<F: Framing> FrameHandler for Reply<F> {
    fn on_frame(&mut self, conn: &mut Conn, message: &[u8]) -> io::Result<()> {
        self.0.send(conn, message)
    }
}

fn reply<F: Framing + Clone>(framing: &F) -> Framed<F, Reply<F>> {
    Framed::new(framing.clone(), Reply(framing.clone()))
}

/// Messages that `framing` can carry, from few enough letters to come near any delimiter.
fn sample(framing: &impl Framing, rng: &mut fastrand::Rng) -> (Vec<Vec<u8>>, Vec<u8>) {
    let message = |_| (0..rng.usize(..9)).map(|_| b"ab\n\0\xff"[rng.usize(..5)]).collect();
    let mut messages: Vec<Vec<u8>> = (0..60).map(message).collect();
    messages.retain(|message| framing.frame(message).is_ok());
    let stream = messages.iter().flat_map(|message| framing.frame(message).unwrap()).collect();
    (messages, stream)
}

/// Decodes `stream` as it grows to each of the lengths in `cuts`.
fn decode(mut framing: impl Framing, stream: &[u8], cuts: &[usize], sent: &[Vec<u8>]) {
    let (mut start, mut sent) = (0, sent.iter().peekable());
    for &end in cuts {
        while start < end {
            match framing.decode(&stream[start..end]).unwrap() {
                Decoded::Frame { message, used } => {
                    assert_eq!(message, sent.next().unwrap());
                    start += used;
                }
                Decoded::Partial { at_least } => {
                    assert!(at_least <= sent.peek().unwrap().len() as u64);
                    break;
                }
                _ => unreachable!(),
            }
        }
    }
    assert_eq!((start, sent.next()), (stream.len(), None));
}

#[test]
fn each_framing_gives_the_same_messages_when_cut_at_any_byte() {
    fn check(framing: impl Framing + Clone) {
        for seed in 0..10 {
            let (messages, stream) = sample(&framing, &mut fastrand::Rng::with_seed(seed));
            decode(framing.clone(), &stream, &Vec::from_iter(0..=stream.len()), &messages);
            for cut in 0..stream.len() {
                decode(framing.clone(), &stream, &[cut, stream.len()], &messages);
            }
        }
    }
    (1..=8)
        .flat_map(|width| [LengthPrefix::big_endian(width), LengthPrefix::little_endian(width)])
        .for_each(check);
    [&b"\0"[..], b"ab", b"aa", b"aba", b"\n\0\n\0"].map(Delimiter::new).into_iter().for_each(check);
    check(Delimiter::lines());
    check(FixedSize::new(3));
}

#[test]
fn the_bytes_on_the_wire_are_as_documented() {
    assert_eq!(LengthPrefix::big_endian(3).frame(b"hi").unwrap(), &b"\0\0\x02hi"[..]);
    assert_eq!(LengthPrefix::little_endian(2).frame(b"hi").unwrap(), &b"\x02\0hi"[..]);
    decode(Delimiter::lines(), b"a\r\n\nb\n", &[2, 6], &[b"a".into(), b"".into(), b"b".into()]);
    assert!(LengthPrefix::big_endian(1).frame(&[0; 255]).is_ok());
    assert!(LengthPrefix::big_endian(1).frame(&[0; 256]).is_err());
    assert!(Delimiter::lines().frame(b"a\nforged").is_err());
}

/// Searching from the start each time would read 500 GB.
#[test]
fn a_line_that_comes_a_byte_at_a_time_is_searched_once() {
    let (line, mut framing) = (vec![b'a'; 1 << 20], Delimiter::lines());
    let feed = smol::unblock(move || {
        (1..=line.len()).all(|end| {
            framing.decode(&line[..end]).unwrap() == Decoded::Partial { at_least: end as u64 }
        })
    });
    assert!(finish(feed));
}

fn messages_come_back_whole_through_reads_of_any_size(mode: Mode) {
    fn check(mode: Mode, framing: impl Framing + Clone + Sync) {
        let (_, stream) = sample(&framing, &mut fastrand::Rng::with_seed(1));
        for read_size in [1, 2, 7, 4096] {
            let framing = framing.clone();
            let fixture = serve_with(options(mode).read_size(read_size), move || reply(&framing));
            round_trip(&fixture.connect(), &stream);
        }
    }
    check(mode, PREFIX);
    check(mode, Delimiter::new(b"aba"));
    check(mode, FixedSize::new(3));
}

fn a_frame_past_the_maximum_is_refused_and_one_at_it_is_not(mode: Mode) {
    let prefixed = serve_with(options(mode), || reply(&PREFIX).max_len(8));
    let lines = serve_with(options(mode).read_size(1), || reply(&Delimiter::lines()).max_len(8));
    for (fixture, input, output) in [
        (&prefixed, &b"\0\0\0\x0812345678\xff\xff\xff\xff"[..], &b"\0\0\0\x0812345678"[..]),
        (&prefixed, b"\0\0\0\x09123456789", b""),
        (&lines, b"12345678\r\n123456789", b"12345678\n"),
    ] {
        let mut client = fixture.connect();
        client.write_all(input).unwrap();
        assert_eq!(rest(&client), output);
        assert!(fixture.closes.next().contains("longer than 8 bytes"));
    }
}

fn a_frame_that_trickles_in_misses_its_deadline(mode: Mode) {
    let fixture = serve_with(options(mode), || reply(&Delimiter::lines()).frame_timeout(50 * MS));
    let mut client = fixture.connect();
    client.set_nonblocking(true).unwrap();
    eventually("it closes", || client.write(b"a").is_err() || client.peek(&mut [0]).is_ok());
    drop(client);
    assert!(fixture.closes.next().contains("not finished within 50ms"));
}

fn the_deadline_spares_an_idle_client_and_a_paused_handler(mode: Mode) {
    struct Slow(Sleep);
    impl FrameHandler for Slow {
        fn on_frame(&mut self, conn: &mut Conn, message: &[u8]) -> io::Result<()> {
            self.0 = sleep(600 * MS);
            Delimiter::lines().send(conn, message)
        }

        fn poll_ready(&mut self, _: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            Pin::new(&mut self.0).poll(cx).map(Ok)
        }
    }
    let slow = || {
        Framed::new(Delimiter::lines(), Slow(sleep(std::time::Duration::ZERO)))
            .frame_timeout(500 * MS)
    };
    let fixture = serve_with(options(mode).read_size(3), slow);
    let (idle, busy) = (fixture.connect(), fixture.connect());
    round_trip(&busy, b"a\nbbbb\n");
    round_trip(&idle, b"c\n");
}

fn input_that_ends_inside_a_frame_is_an_error(mode: Mode) {
    let fixture = serve_with(options(mode), || reply(&Delimiter::lines()));
    let mut client = fixture.connect();
    client.write_all(b"whole\nrm -r /tm").and(client.shutdown(Shutdown::Write)).unwrap();
    assert_eq!(rest(&client), b"whole\n");
    assert!(fixture.closes.next().contains("ended inside a frame"));
}

fn pipelined_replies_leave_in_one_write(mode: Mode) {
    /// Replies with how much is still queued.
    struct Queued;
    impl FrameHandler for Queued {
        fn on_frame(&mut self, conn: &mut Conn, _: &[u8]) -> io::Result<()> {
            conn.send(&[conn.queued() as u8]);
            Ok(())
        }
    }
    let fixture = serve_with(options(mode), || Framed::new(FixedSize::new(2), Queued));
    let mut client = fixture.connect();
    client.write_all(&[0; 64]).unwrap();
    expect(&client, &Vec::from_iter(0..32));
}
