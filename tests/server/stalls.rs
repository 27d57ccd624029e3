//! Handlers that block.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, ready};

use overspill::Runtime;
use overspill::server::{Conn, Handler, Mode};

use crate::common::*;
use crate::lifecycle::blocks_on_b;
use crate::support::*;

in_both_modes!(
    a_blocked_handler_holds_up_only_its_own_connection,
    a_server_on_a_dead_database_leaves_another_answering,
);

fn a_blocked_handler_holds_up_only_its_own_connection(mode: Mode) {
    let gate = Gate::default();
    let fixture = serve(options(mode), blocks_on_b(&gate));
    let mut blocked = [(); 6].map(|()| fixture.connect());
    blocked.iter_mut().for_each(|client| client.write_all(b"B").unwrap());
    eventually("all block", || gate.arrived() == 6);
    blocked.iter_mut().for_each(|client| client.write_all(b"after").unwrap());
    round_trip(&fixture.connect(), b"newcomer");
    gate.open();
    blocked.iter().for_each(|client| expect(client, b"Bafter"));
}

fn a_server_on_a_dead_database_leaves_another_answering(mode: Mode) {
    let runtime = Runtime::builder().workers(1).max_temporary_threads(16).build().unwrap();
    let database = Gate::default();
    let start = |handler| {
        let factory = move || Clone::clone(&handler);
        options(mode).bind("127.0.0.1:0").unwrap().serve(&runtime, factory).unwrap()
    };
    let (dead, healthy) = (start(blocks_on_b(&database)), start(blocks_on_b(&database)));
    let mut waiting: Vec<_> = (0..100).map(|_| connect(&dead)).collect();
    waiting.iter_mut().for_each(|client| client.write_all(b"B").unwrap());
    eventually("its share of threads is stuck", || database.arrived() >= 4);
    (0..20).for_each(|_| round_trip(&connect(&healthy), b"ping"));
    database.open();
    waiting.iter().for_each(|client| expect(client, b"B"));
}

#[test]
fn a_connection_that_waits_for_a_thread_keeps_its_input_unless_it_is_reset_or_cut() {
    let runtime = Runtime::builder().workers(1).max_temporary_threads(4).build().unwrap();
    let database = Gate::default();
    let handler = blocks_on_b(&database);
    let bound = options(Mode::Reactor).bind("127.0.0.1:0").unwrap();
    let server = bound.serve(&runtime, move || handler.clone()).unwrap();
    let waiting = || runtime.bulkheads().iter().map(|it| it.waiting).sum::<usize>();
    let send = || {
        let mut client = connect(&server);
        client.write_all(b"B").unwrap();
        client
    };
    let mut clients = Vec::from_iter((0..10).map(|_| send()));
    eventually("it is full", || database.arrived() + waiting() == 10 && waiting() > 0);

    let (before, [reset, finished]) = (waiting(), [send(), send()]);
    eventually("both wait", || waiting() == before + 2);
    finished.shutdown(std::net::Shutdown::Write).unwrap();
    socket2::SockRef::from(&reset).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(reset);
    eventually("the reset one is gone", || server.stats().connections == 11);
    database.open();
    clients.push(finished);
    clients.iter().for_each(|client| expect(client, b"B"));

    let database = Gate::default();
    let handler = blocks_on_b(&database);
    let bound = options(Mode::Reactor).bind("127.0.0.1:0").unwrap();
    let server = bound.serve(&runtime, move || handler.clone()).unwrap();
    let mut clients = Vec::from_iter((0..10).map(|_| connect(&server)));
    clients.iter_mut().for_each(|client| client.write_all(b"B").unwrap());
    eventually("it is full", || database.arrived() + waiting() == 10 && waiting() > 0);
    assert!(server.shutdown(MS).is_err());
    eventually("none waits", || waiting() == 0);
    database.open();
}

#[test]
fn handlers_that_hold_a_blocking_pools_connections_while_paused_all_go_on() {
    struct Query(BlockingPool, Option<(Box<dyn Send>, overspill::time::Sleep)>);
    impl Handler for Query {
        fn on_data(&mut self, _: &mut Conn, _: &[u8]) -> io::Result<usize> {
            self.1 = Some((Box::new(self.0.get()), overspill::time::sleep(MS)));
            Ok(1)
        }

        fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            if let Some((_, query)) = &mut self.1 {
                ready!(Pin::new(query).poll(cx));
                self.1 = None;
                conn.send(b"!");
            }
            Poll::Ready(Ok(()))
        }
    }
    let runtime = Runtime::builder().workers(2).max_temporary_threads(32).build().unwrap();
    let (pool, bound) = (BlockingPool::new(4), options(Mode::Reactor).bind("127.0.0.1:0").unwrap());
    let server = bound.serve(&runtime, move || Query(pool.clone(), None)).unwrap();
    let mut clients = Vec::from_iter((0..100).map(|_| connect(&server)));
    for _ in 0..12 {
        clients.iter_mut().for_each(|client| client.write_all(b"?").unwrap());
        clients.iter().for_each(|client| expect(client, b"!"));
    }
}

#[test]
fn a_server_on_a_dead_database_leaves_descriptors_for_another() {
    alone(|| leave_descriptors(None));
}

#[test]
fn a_server_whose_connections_take_a_label_leaves_descriptors_too() {
    alone(|| leave_descriptors(Some("orders")));
}

fn leave_descriptors(label: Option<&'static str>) {
    limit_descriptors(1024);
    let (runtime, database) = (runtime(1), Gate::default());
    let (handler, bind) =
        (blocks_on_b(&database), || options(Mode::Reactor).bind("127.0.0.1:0").unwrap());
    let (opened, has_opened) = mpsc::channel();
    let factory =
        move || (label.map(overspill::task::set_label), opened.send(()), handler.clone()).2;
    let dead = bind().serve(&runtime, factory).unwrap();
    let healthy = bind().serve(&runtime, echo).unwrap();
    let held = || runtime.bulkheads().iter().map(|it| it.threads + it.waiting).sum::<usize>();
    for sent in 1..=1500 {
        let mut client = connect(&dead);
        if label.is_some() && sent <= 384 {
            has_opened.recv_timeout(PATIENCE).unwrap();
        }
        client.write_all(b"B").unwrap();
        eventually("it is taken", || held() >= sent.min(384));
    }
    round_trip(&connect(&healthy), b"ping");
    assert!(dead.stats().connections < 512);
    database.open();
    eventually("none was lost", || database.arrived() == 1500);
}

#[test]
fn a_handler_stuck_on_a_full_log_is_counted_and_later_named() {
    let (reader, writer) = io::pipe().unwrap();
    let log = Arc::new(Mutex::new(writer));
    let (reporter_log, (sender, reports)) = (log.clone(), mpsc::channel());
    let hook = move |stall: &overspill::runtime::Stall| {
        drop(reporter_log.lock());
        let _ = sender.send(stall.clone());
    };
    let runtime = Runtime::builder().workers(1).on_stall(hook).build().unwrap();
    let logs =
        on_data(move |_, data| log.lock().unwrap().write_all(&[0; 1 << 20]).map(|()| data.len()));
    let bind = || options(Mode::Reactor).bind("127.0.0.1:0").unwrap();
    let noisy = bind().serve(&runtime, move || logs.clone()).unwrap();
    let quiet = bind().serve(&runtime, echo).unwrap();

    // Dropped before the runtime, which would wait for the handler if the test failed.
    let mut reader = reader;
    let mut culprit = connect(&noisy);
    culprit.write_all(b"x").unwrap();
    io::Read::read_exact(&mut reader, &mut [0]).unwrap();
    round_trip(&connect(&quiet), b"ping");
    assert!(runtime.stats().stalls >= 1);

    drop(reader);
    let peer = culprit.local_addr().ok();
    let mut tasks = std::iter::from_fn(|| reports.recv_timeout(PATIENCE).ok())
        .filter_map(|stall| stall.task().cloned());
    let task = tasks.find(|task| task.peer_addr() == peer).unwrap();
    assert!(task.handler().unwrap().contains("OnData"));
    assert_eq!(task.location().file(), file!());
}
