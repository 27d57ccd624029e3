//! One visit to a server, by a client that may be slow, or leave early.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use overspill::server::framing::Framing;
use socket2::SockRef;

use crate::Round;
use crate::common::*;
use crate::servers::{PANIC, PREFIX, WAYS};

pub fn frame(way: u8, rng: &mut Rng) -> Vec<u8> {
    let longest = 2 << rng.u32(..18);
    let mut message = vec![way; rng.usize(1..longest)];
    rng.fill(&mut message[1..]);
    PREFIX.frame(&message).unwrap().into()
}

pub fn connect(addr: SocketAddr, rng: &mut Rng) -> TcpStream {
    let stream = TcpStream::connect(addr).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE))).unwrap();
    stream.set_nodelay(rng.bool()).unwrap();
    // Closing resets, so that no port is left in TIME_WAIT.
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
    stream
}

pub fn visit(round: &Round, stream: TcpStream, rng: &mut Rng) {
    let echoed =
        Vec::from_iter((0..rng.usize(..30)).map(|_| frame(WAYS[rng.usize(..WAYS.len())], rng)))
            .concat();
    let (panics, resets, slow) = (rng.u8(..10) == 0, rng.u8(..5) == 0, rng.u8(..5) == 0);
    let sent = [&echoed[..], &if panics { frame(PANIC, rng) } else { Vec::new() }].concat();
    let (piece, wanted) =
        (256 << rng.u32(..12), if resets { rng.usize(..=echoed.len()) } else { usize::MAX });
    let (mut received, mut buf) = (0, vec![0; 1 << 16]);
    let ended = thread::scope(|scope| {
        scope.spawn(|| {
            let written = sent.chunks(piece).try_for_each(|piece| (&stream).write_all(piece));
            let _ = written.and_then(|()| stream.shutdown(Shutdown::Write));
        });
        let ended = loop {
            match (received < wanted).then(|| (&stream).read(&mut buf)) {
                Some(Ok(len @ 1..)) => {
                    assert!(
                        echoed[received..].starts_with(&buf[..len]),
                        "wrong bytes after {received}"
                    );
                    received += len;
                    thread::sleep(if slow { MS } else { Duration::ZERO });
                }
                Some(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
                ended => break ended.transpose(),
            }
        };
        // Releases the writer.
        let _ = stream.shutdown(Shutdown::Both);
        ended
    });
    assert!(
        !ended.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
        "it hung after {received}"
    );
    if !panics && !resets && !round.stopping.load(SeqCst) {
        assert!(
            received == echoed.len() && ended.is_ok(),
            "{ended:?} after {received} of {}",
            echoed.len()
        );
    }
    round.bytes.fetch_add(received as u64, SeqCst);
}
