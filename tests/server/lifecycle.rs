//! Accepting, limits and shutdown.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use overspill::Runtime;
use overspill::server::{Builder, Handler, Mode, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::fmt::writer::MakeWriterExt;

use crate::common::*;
use crate::support::*;

in_both_modes!(
    past_the_limit_a_client_is_refused_at_once,
    shutdown_lets_a_busy_handler_reply_and_then_returns,
    shutdown_waits_for_the_rest_of_a_request_until_its_deadline,
    a_cut_connection_is_offered_no_more_of_its_pipelined_requests,
    a_server_starts_and_stops_inside_a_task,
    stopping_the_runtime_closes_connections_with_a_reason,
    a_factory_that_panics_costs_one_connection,
);
in_both_modes!(alone:
    every_connection_closes_once_and_gives_its_descriptor_back,
    the_backlog_is_served_once_descriptors_are_free_again,
    a_stuck_log_does_not_stop_accepting,
);

fn past_the_limit_a_client_is_refused_at_once(mode: Mode) {
    let fixture = serve(options(mode).max_connections(2), echo());
    let [first, second] = [(); 2].map(|()| fixture.connect());
    round_trip(&second, b"in");
    assert_eq!(rest(&fixture.connect()), b"");
    drop(first);
    eventually("a place is free", || fixture.server.stats().connections == 1);
    round_trip(&fixture.connect(), b"in");
    let stats = fixture.server.stats();
    assert_eq!((stats.accepted, stats.refused), (4, 1));
}

pub fn blocks_on_b(gate: &Gate) -> impl Handler + Clone + Sync + use<> {
    let gate = gate.clone();
    on_data(move |conn, data| {
        if data[0] == b'B' {
            gate.wait();
        }
        conn.send(data);
        Ok(data.len())
    })
}

fn shutdown_lets_a_busy_handler_reply_and_then_returns(mode: Mode) {
    let gate = Gate::default();
    let Fixture { server, closes, runtime: _runtime } = serve(options(mode), blocks_on_b(&gate));
    let (mut busy, idle, addr) = (connect(&server), connect(&server), server.local_addr());
    round_trip(&idle, b"hello");
    busy.write_all(b"B").unwrap();
    eventually("the handler is busy", || gate.arrived() == 1);

    let (start, stopping) = (Instant::now(), thread::spawn(|| server.shutdown(2 * PATIENCE)));
    assert_eq!(rest(&idle), b"");
    eventually("the listener closes", || TcpStream::connect(addr).is_err());
    assert!(!stopping.is_finished());
    gate.open();
    assert_eq!(rest(&busy), b"B");
    // Neither client has closed its side.
    stopping.join().unwrap().unwrap();
    assert!(start.elapsed() < PATIENCE / 2);
    // A probe of the listener may have got in before that closed.
    let reasons = std::iter::repeat_with(|| closes.next()).filter(|reason| reason != "PeerClosed");
    assert_eq!(Vec::from_iter(reasons.take(2)), ["Shutdown", "Shutdown"]);
}

fn shutdown_waits_for_the_rest_of_a_request_until_its_deadline(mode: Mode) {
    let pairs = on_data(|conn, data| {
        conn.send(&data[..data.len() / 2 * 2]);
        Ok(data.len() / 2 * 2)
    });
    let Fixture { server, closes, runtime: _runtime } = serve(options(mode), pairs);
    let (mut prompt, mut tardy, idle) = (connect(&server), connect(&server), connect(&server));
    round_trip(&idle, b"..");
    for client in [&mut prompt, &mut tardy] {
        client.write_all(b"..a").unwrap();
        expect(client, b"..");
    }
    let stopping = server.shutdown_async(2000 * MS);
    assert_eq!(rest(&idle), b"");
    prompt.write_all(b"b").unwrap();
    assert_eq!(rest(&prompt), b"ab");
    drop((idle, prompt));

    let error = finish(stopping).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    assert!(error.to_string().contains("cut 1 connection"), "{error}");
    assert_eq!(rest(&tardy), b"");
    assert_eq!([(); 3].map(|()| closes.next()), ["Shutdown"; 3]);
}

fn a_cut_connection_is_offered_no_more_of_its_pipelined_requests(mode: Mode) {
    let gate = Gate::default();
    let held = gate.clone();
    let one_at_a_time = on_data(move |_, _| {
        held.wait();
        Ok(1)
    });
    let Fixture { server, closes, runtime: _runtime } = serve(options(mode), one_at_a_time);
    let mut client = connect(&server);
    client.write_all(&[0; 100]).unwrap();
    eventually("the first blocks", || gate.arrived() == 1);
    assert!(finish(server.shutdown_async(MS)).is_err());
    gate.open();
    assert_eq!((closes.next(), gate.arrived()), ("Shutdown".to_owned(), 1));
}

fn a_stuck_log_does_not_stop_accepting(mode: Mode) {
    let log = Gate::default();
    let stuck = log.clone();
    let writer = move || {
        stuck.wait();
        io::sink()
    };
    tracing_subscriber::fmt().with_writer(writer).init();
    let fixture = serve(options(mode).max_connections(1), echo());
    let first = fixture.connect();
    assert_eq!(rest(&fixture.connect()), b"");
    drop(first);
    eventually("a place is free", || log.arrived() == 1 && fixture.server.stats().connections == 0);
    round_trip(&fixture.connect(), b"ping");
    log.open();
}

fn a_server_starts_and_stops_inside_a_task(mode: Mode) {
    let runtime = Runtime::builder().workers(1).spill_over(false).build().unwrap();
    let task = runtime.spawn(async move {
        let start =
            || options(mode).bind("127.0.0.1:0")?.serve(&overspill::Handle::current(), echo);
        let (first, second) = (start()?, start()?);
        let client = connect(&first);
        overspill::block_in_place(|| round_trip(&client, b"ping"));
        first.shutdown_async(PATIENCE).await?;
        second.shutdown(PATIENCE)?;
        io::Result::Ok(rest(&client))
    });
    assert_eq!(finish(task).unwrap().unwrap(), b"");
}

fn stopping_the_runtime_closes_connections_with_a_reason(mode: Mode) {
    let Fixture { server, closes, runtime } = serve(options(mode), echo());
    let client = connect(&server);
    round_trip(&client, b"ping");
    runtime.shutdown(PATIENCE).unwrap();
    assert_eq!((rest(&client), closes.next()), (Vec::new(), "Shutdown".to_owned()));
    server.shutdown(PATIENCE).unwrap();
}

fn a_factory_that_panics_costs_one_connection(mode: Mode) {
    let first = AtomicBool::new(true);
    let fixture = serve_with(options(mode), move || {
        assert!(!first.swap(false, SeqCst), "in the factory");
        echo()
    });
    assert_eq!(rest(&fixture.connect()), b"");
    round_trip(&fixture.connect(), b"ping");
}

fn every_connection_closes_once_and_gives_its_descriptor_back(mode: Mode) {
    std::panic::set_hook(Box::new(|panic| {
        if thread::current().name().is_none_or(|name| !name.starts_with("overspill")) {
            println!("{panic}");
        }
    }));
    let handler = on_data(|conn, data| {
        assert_ne!(data, b"panic");
        conn.send(data);
        if data == b"close" {
            conn.close();
        }
        Ok(data.len())
    });
    let fixture = serve(options(mode), handler);
    let baseline = (descriptors(), threads());
    for cycle in 0..800 {
        let mut client = fixture.connect();
        round_trip(&client, b"hello");
        match cycle % 4 {
            0 => drop(client),
            1 => reset(client),
            2 => round_trip(&client, b"close"),
            _ => assert!(client.write_all(b"panic").is_ok() && rest(&client).is_empty()),
        }
    }
    let reasons: Vec<String> = (0..800).map(|_| fixture.closes.next()).collect();
    for kind in ["PeerClosed", "Io(", "Closed", "Panicked"] {
        assert_eq!(reasons.iter().filter(|reason| reason.starts_with(kind)).count(), 200, "{kind}");
    }
    eventually("none is open", || fixture.server.stats().connections == 0);
    eventually("all is given back", || (descriptors(), threads()) == baseline);
    assert!(fixture.closes.0.try_recv().is_err());
}

fn the_backlog_is_served_once_descriptors_are_free_again(mode: Mode) {
    static LINES: AtomicUsize = AtomicUsize::new(0);
    let count_lines = || {
        LINES.fetch_add(1, SeqCst);
        io::sink()
    };
    // A busy machine adds stall reports, which are not what is counted here.
    let count_lines = count_lines.with_filter(|line| line.target() != "overspill::stall");
    tracing_subscriber::fmt().with_writer(count_lines).init();
    let (runtime, bound) = (runtime(1), options(mode).bind("127.0.0.1:0").unwrap());
    let connect = |_| TcpStream::connect(bound.local_addr()).unwrap();
    let clients: Vec<_> = (0..30).map(connect).collect();
    let room_for_five = Some(descriptors() as u64 + 4);
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: room_for_five, ..limit }).unwrap();
    let server = bound.serve(&runtime, echo).unwrap();

    eventually("the shortage is logged", || LINES.load(SeqCst) > 0);
    let cpu = || {
        Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime))
            .unwrap()
    };
    let before = cpu();
    thread::sleep(300 * MS);
    assert!(cpu() - before < 100 * MS, "it spins");
    assert!(server.stats().connections < 30);
    for client in clients {
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        round_trip(&client, b"at last");
    }
    assert!(LINES.load(SeqCst) < 5, "the log is flooded");
}

#[test]
fn a_client_for_whom_the_os_has_no_thread_is_refused_at_once() {
    alone(|| {
        let stack = 1 << 30;
        let runtime = Runtime::builder().workers(1).stack_size(stack).build().unwrap();
        let bound = options(Mode::ThreadPerConnection).bind("127.0.0.1:0").unwrap();
        let server = bound.serve(&runtime, echo).unwrap();
        let refusal = refuse_threads(stack);
        assert_eq!(connect(&server).read(&mut [0]).unwrap(), 0);
        drop(refusal);
        round_trip(&connect(&server), b"ping");
        assert_eq!(server.stats().refused, 1);
    });
}

#[test]
fn invalid_options_are_named() {
    let message = |builder: Builder| builder.bind("127.0.0.1:0").unwrap_err().to_string();
    assert!(message(Server::builder().max_connections(0)).contains("`max_connections`"));
    assert!(message(Server::builder().idle_timeout(Duration::ZERO)).contains("`idle_timeout`"));
    assert!(message(Server::builder().write_timeout(Duration::ZERO)).contains("`write_timeout`"));
}
