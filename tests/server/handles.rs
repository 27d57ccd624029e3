//! Sending and closing from other threads.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use overspill::server::{Bytes, Conn, ConnHandle, Handler, Mode};

use crate::common::*;
use crate::support::*;

in_both_modes!(
    eight_threads_frames_arrive_whole_and_in_order,
    an_old_handle_cannot_reach_a_new_connection,
    close_delivers_what_was_accepted,
    a_message_that_was_accepted_and_is_lost_to_a_panic_shows_as_a_reset,
    a_waiting_sender_is_told_when_the_connection_goes,
);
in_both_modes!(alone:
    a_client_that_never_reads_makes_try_send_say_full,
    one_write_from_another_thread_then_no_wake_ups,
);

#[derive(Clone)]
struct HandsOut(Sender<ConnHandle>);

impl Handler for HandsOut {
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        self.0.send(conn.handle()).map_err(io::Error::other)
    }

    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        conn.send(data);
        Ok(data.len())
    }
}

struct Hub(Fixture, Receiver<ConnHandle>);

impl Hub {
    fn new(mode: Mode) -> Self {
        let (sender, handles) = mpsc::channel();
        Self(serve(options(mode), HandsOut(sender)), handles)
    }

    fn join(&self) -> (TcpStream, ConnHandle) {
        (self.0.connect(), self.1.recv_timeout(PATIENCE).unwrap())
    }
}

/// Sends until the socket and both queues are full, and returns how many were accepted.
fn fill(handle: &ConnHandle, message: &Bytes) -> usize {
    let mut accepted = 0;
    loop {
        let more = (0..).take_while(|_| handle.try_send(message.clone()).is_ok()).count();
        accepted += more;
        if more == 0 {
            return accepted;
        }
        thread::sleep(MS);
    }
}

fn eight_threads_frames_arrive_whole_and_in_order(mode: Mode) {
    let hub = Hub::new(mode);
    let (mut client, handle) = hub.join();
    let frame = |sender: u8, index: u8| {
        let body = vec![sender ^ index; usize::from(index) * usize::from(sender) * 20];
        [vec![sender, index], body].concat()
    };
    thread::scope(|scope| {
        for sender in 0..8 {
            let handle = handle.clone();
            scope.spawn(move || {
                (0..200).for_each(|index| finish(handle.send(frame(sender, index))).unwrap())
            });
        }
        let mut next = [0; 8];
        for _ in 0..8 * 200 {
            let mut head = [0; 2];
            client.read_exact(&mut head).unwrap();
            assert_eq!(head[1], next[usize::from(head[0])]);
            next[usize::from(head[0])] += 1;
            expect(&client, &frame(head[0], head[1])[2..]);
        }
    });
}

fn an_old_handle_cannot_reach_a_new_connection(mode: Mode) {
    let hub = Hub::new(mode);
    let (_, old) = hub.join();
    assert_eq!(hub.0.closes.next(), "PeerClosed");
    let (client, new) = hub.join();
    assert!(old.is_closed() && !new.is_closed() && old.id() != new.id());

    let refused = old.try_send("stale").unwrap_err();
    assert!(refused.is_closed());
    assert_eq!(refused.into_inner(), "stale");
    old.close();
    old.abort();
    round_trip(&client, b"untouched");
}

fn close_delivers_what_was_accepted(mode: Mode) {
    let (hub, message) = (Hub::new(mode), Bytes::from(pattern(50_000)));
    let (client, handle) = hub.join();
    let accepted = fill(&handle, &message);
    handle.close();
    assert!(handle.try_send("too late").unwrap_err().is_closed());
    assert!(rest(&client) == message.repeat(accepted));
    assert_eq!(hub.0.closes.next(), "Closed");
}

fn a_waiting_sender_is_told_when_the_connection_goes(mode: Mode) {
    let hub = Hub::new(mode);
    let (client, handle) = hub.join();
    let sender = handle.clone();
    let flood = hub.0.runtime.spawn(async move {
        loop {
            if let Err(refused) = sender.send(vec![0; 1 << 20]).await {
                return refused;
            }
        }
    });
    eventually("the queue fills", || handle.try_send("x").is_err());
    reset(client);
    assert_eq!(io::Error::from(finish(flood).unwrap()).kind(), io::ErrorKind::BrokenPipe);
}

fn a_client_that_never_reads_makes_try_send_say_full(mode: Mode) {
    let hub = Hub::new(mode);
    let ((client, handle), before) = (hub.join(), heap_bytes());
    let full = || handle.try_send(vec![0; 1000]).is_err_and(|refused| refused.is_full());
    eventually("it stays full", || {
        while !full() {}
        (0..50).all(|_| {
            thread::sleep(MS);
            full()
        })
    });
    assert!(heap_bytes() < before + (512 << 10), "{} bytes held", heap_bytes() - before);
    handle.abort();
    assert_eq!(hub.0.closes.next(), "Closed");
    eventually("the reset arrives", || client.peer_addr().is_err());
}

fn one_write_from_another_thread_then_no_wake_ups(mode: Mode) {
    let hub = Hub::new(mode);
    let (client, handle) = hub.join();
    assert_goes_quiet();
    handle.try_send("news").unwrap();
    expect(&client, b"news");
    assert_goes_quiet();
}

fn a_message_that_was_accepted_and_is_lost_to_a_panic_shows_as_a_reset(mode: Mode) {
    let handler = on_data(|conn, _| {
        conn.handle().try_send("accepted")?;
        std::panic::resume_unwind(Box::new(()))
    });
    let fixture = serve(options(mode), handler);
    let mut client = fixture.connect();
    client.write_all(b"go").unwrap();
    expect_reset(&client);
}
