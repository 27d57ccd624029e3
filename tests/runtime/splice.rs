//! A relay between TCP streams that splices.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use overspill::net::{self, copy_bidirectional};
use overspill::{JoinHandle, Runtime};
use socket2::SockRef;

use crate::common::*;

const MIB: usize = 1 << 20;

/// A relay and its two peers. The right one's side has little room, so that splices stop halfway.
fn relay(runtime: &Runtime) -> (TcpStream, TcpStream, JoinHandle<io::Result<(u64, u64)>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let [(left, a), (right, b)] = [(); 2].map(|()| {
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        (peer, listener.accept().unwrap().0)
    });
    SockRef::from(&b).set_send_buffer_size(64 << 10).unwrap();
    let relay = runtime.spawn(async move {
        let (mut a, mut b) = (net::TcpStream::from_std(a)?, net::TcpStream::from_std(b)?);
        copy_bidirectional(&mut a, &mut b).splice().await
    });
    (left, right, relay)
}

fn send_all(mut stream: &TcpStream, bytes: &[u8]) {
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
}

fn receive_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn relays_that_share_a_pipe_keep_their_bytes_apart_even_when_one_fails() {
    let runtime = &runtime(1);
    // Each length has a pattern of its own.
    let whole = |number: usize| {
        let (left, right, relay) = relay(runtime);
        let (there, back) = (pattern(3 * MIB + number), pattern(2 * MIB + number));
        thread::scope(|scope| {
            scope.spawn(|| send_all(&left, &there));
            scope.spawn(|| send_all(&right, &back));
            scope.spawn(|| assert!(receive_all(&left) == back));
            assert!(receive_all(&right) == there);
        });
        assert_eq!(finish(relay).unwrap().unwrap(), (there.len() as u64, back.len() as u64));
    };
    let broken = || {
        let (mut left, mut right, relay) = relay(runtime);
        let sender = thread::spawn(move || io::copy(&mut io::repeat(7), &mut left));
        right.read_exact(&mut vec![0; MIB]).unwrap();
        drop(right);
        assert!(finish(relay).unwrap().is_err() && sender.join().unwrap().is_err());
    };
    thread::scope(|scope| {
        for number in 0..4 {
            scope.spawn(move || whole(number));
            scope.spawn(broken);
        }
    });
}

#[test]
fn an_urgent_byte_neither_ends_nor_holds_up_the_relay() {
    let runtime = runtime(1);
    let ((left, right, _relay), bytes) = (relay(&runtime), pattern(4 * MIB));
    thread::scope(|scope| {
        scope.spawn(|| {
            (&left).write_all(&bytes[..2 * MIB]).unwrap();
            SockRef::from(&left).send_out_of_band(b"!").unwrap();
            send_all(&left, &bytes[2 * MIB..]);
        });
        assert!(receive_all(&right) == bytes);
    });
}

#[test]
fn a_reset_after_bulk_data_is_an_error_and_not_the_end() {
    let runtime = runtime(1);
    let (left, right, relay) = relay(&runtime);
    // That way has ended, so only a splice can meet the reset.
    right.shutdown(Shutdown::Write).unwrap();
    assert!(receive_all(&left).is_empty());
    (&left).write_all(&[7; 32 << 10]).unwrap();
    (&right).read_exact(&mut [0; 32 << 10]).unwrap();
    SockRef::from(&left).set_linger(Some(Duration::ZERO)).unwrap();
    drop(left);
    assert_eq!(finish(relay).unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}
