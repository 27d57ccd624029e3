//! Slow readers are slowed, and memory stays capped.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, ready};
use std::thread;

use overspill::Runtime;
use overspill::server::{Conn, Handler, Mode};
use socket2::SockRef;

use crate::common::*;
use crate::support::*;

in_both_modes!(
    file_ranges_leave_in_order_and_one_past_the_end_resets,
    both_directions_stream_through_tiny_buffers,
    a_flat_out_sender_starves_nobody_and_gets_its_tail_back,
    a_handler_can_stream_by_waiting_for_its_output_to_drain,
    pipelined_requests_for_huge_replies_are_served_one_at_a_time,
);
in_both_modes!(alone:
    a_sender_that_never_reads_stalls_and_later_gets_everything,
    buffers_are_given_back_after_large_messages,
    an_echo_allocates_nothing,
);

/// Sends `data` and its end from one thread while this one checks the echo.
fn stream_through(client: &TcpStream, data: &[u8]) {
    thread::scope(|scope| {
        scope.spawn(|| (&*client).write_all(data).and_then(|()| client.shutdown(Shutdown::Write)));
        assert!(rest(client) == data);
    });
}

fn both_directions_stream_through_tiny_buffers(mode: Mode) {
    let (runtime, listener) = (runtime(1), TcpListener::bind("127.0.0.1:0").unwrap());
    SockRef::from(&listener).set_send_buffer_size(4096).unwrap();
    SockRef::from(&listener).set_recv_buffer_size(4096).unwrap();
    let bound = options(mode).high_water_mark(0).listener(listener).unwrap();
    let client = connect(&bound.serve(&runtime, echo).unwrap());
    SockRef::from(&client).set_send_buffer_size(4096).unwrap();
    stream_through(&client, &pattern(200_000));
}

fn a_flat_out_sender_starves_nobody_and_gets_its_tail_back(mode: Mode) {
    let runtime = Runtime::builder().workers(1).spill_over(false).build().unwrap();
    let server = options(mode).bind("127.0.0.1:0").unwrap().serve(&runtime, echo).unwrap();
    let (hog, polite, stop) = (connect(&server), connect(&server), AtomicBool::new(false));
    thread::scope(|scope| {
        let sent = scope.spawn(|| {
            let send = |_: &u64| !stop.load(SeqCst) && (&hog).write_all(&[7; 1 << 16]).is_ok();
            let blocks = (0..1 << 20).take_while(send).count() as u64;
            hog.shutdown(Shutdown::Write).unwrap();
            blocks << 16
        });
        let echoed = scope.spawn(|| io::copy(&mut &hog, &mut io::sink()).unwrap());
        for _ in 0..20 {
            round_trip(&polite, b"ping");
            runtime.block_on(overspill::time::sleep(MS));
        }
        assert!(!sent.is_finished());
        stop.store(true, SeqCst);
        assert_eq!(sent.join().unwrap(), echoed.join().unwrap());
    });
}

fn a_handler_can_stream_by_waiting_for_its_output_to_drain(mode: Mode) {
    struct Download(std::vec::IntoIter<Vec<u8>>);
    impl Handler for Download {
        fn on_data(&mut self, _: &mut Conn, data: &[u8]) -> io::Result<usize> {
            Ok(data.len())
        }

        fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            loop {
                ready!(conn.poll_flush(cx));
                let Some(piece) = self.0.next() else { break };
                conn.send_bytes(piece);
            }
            conn.close();
            Poll::Ready(Ok(()))
        }
    }
    let pieces = || pattern(8 << 20).chunks(30_000).map(<[u8]>::to_vec).collect::<Vec<_>>();
    let fixture = serve_with(options(mode), move || Download(pieces().into_iter()));
    assert!(rest(&fixture.connect()) == pattern(8 << 20));
}

fn pipelined_requests_for_huge_replies_are_served_one_at_a_time(mode: Mode) {
    let most_queued = Arc::new(AtomicUsize::new(0));
    let most = most_queued.clone();
    let huge = on_data(move |conn, data| {
        conn.send_bytes(vec![data[0]; 4 << 20]);
        most.fetch_max(conn.queued(), SeqCst);
        Ok(1)
    });
    let fixture = serve(options(mode), huge);
    let mut client = fixture.connect();
    client.write_all(b"abcdefgh").unwrap();
    b"abcdefgh".iter().for_each(|&byte| expect(&client, &vec![byte; 4 << 20]));
    assert!(most_queued.load(SeqCst) <= (4 << 20) + (64 << 10));
}

fn a_sender_that_never_reads_stalls_and_later_gets_everything(mode: Mode) {
    let (fixture, data) = (serve(options(mode), echo()), pattern(64 << 20));
    let (mut client, before, mut sent) = (fixture.connect(), heap_bytes(), 0);
    client.set_write_timeout(Some(200 * MS)).unwrap();
    while let Ok(len @ 1..) = client.write(&data[sent..]) {
        sent += len;
    }
    assert!(sent < data.len(), "the sender never stalled");
    assert_goes_quiet();
    assert!(heap_bytes() < before + (1 << 20), "{} bytes held", heap_bytes() - before);
    client.shutdown(Shutdown::Write).unwrap();
    assert!(rest(&client) == data[..sent]);
}

fn buffers_are_given_back_after_large_messages(mode: Mode) {
    const MESSAGE: usize = 1 << 20;
    let whole_messages = on_data(|conn, data| {
        let message = data.get(..MESSAGE).unwrap_or_default();
        conn.send(message);
        Ok(message.len())
    });
    let (fixture, message) = (serve(options(mode), whole_messages), pattern(MESSAGE + 3));
    let before = heap_bytes();
    let clients: Vec<_> = (0..40).map(|_| fixture.connect()).collect();
    for mut client in &clients {
        client.write_all(&message).unwrap();
        expect(client, &message[..MESSAGE]);
    }
    // Each worker's thread keeps its buffers; each connection has three bytes of the next message.
    eventually("memory falls", || heap_bytes() < before + (2 * 256 + 40 * 16) * 1024);
}

fn an_echo_allocates_nothing(mode: Mode) {
    let fixture = serve(options(mode), echo());
    let (mut client, mut buf) = (fixture.connect(), [1; 1024]);
    let mut count = |echoes| {
        let before = allocations();
        for _ in 0..echoes {
            client.write_all(&buf).and_then(|()| client.read_exact(&mut buf)).unwrap();
        }
        allocations() - before
    };
    count(100);
    // A preempted worker may be rescued, which allocates a little.
    assert!(count(2_000) < 100);
}

fn file_ranges_leave_in_order_and_one_past_the_end_resets(mode: Mode) {
    let (contents, mut file) = (pattern(6 << 20), tempfile::tempfile().unwrap());
    file.write_all(&contents).unwrap();
    let file = std::sync::Arc::new(file);
    let handler = on_data(move |conn, data| {
        conn.send(b"<");
        conn.send_file(file.clone(), 7, 5 << 20);
        conn.send_file(file.clone(), if data == b"past" { (6 << 20) - 1 } else { 0 }, 3);
        conn.send(b">");
        Ok(data.len())
    });
    let fixture = serve(options(mode), handler);
    let mut client = fixture.connect();
    client.write_all(b"?").unwrap();
    expect(&client, &[b"<", &contents[7..][..5 << 20], &contents[..3], b">"].concat());
    client.write_all(b"past").unwrap();
    expect_reset(&client);
    assert!(fixture.closes.next().contains("ended inside a queued range"));
}
