//! Handlers that block.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, mpsc};

use overspill::Runtime;
use overspill::server::Mode;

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
    eventually("its share of threads is stuck", || database.arrived() >= 15);
    (0..20).for_each(|_| round_trip(&connect(&healthy), b"ping"));
    database.open();
    waiting.iter().for_each(|client| expect(client, b"B"));
}

#[test]
fn a_handler_stuck_on_a_full_log_is_counted_and_later_named() {
    let (mut reader, writer) = io::pipe().unwrap();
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
