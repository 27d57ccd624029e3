use std::io::{Read, Write};
use std::sync::mpsc;

use overspill::Runtime;
use overspill::runtime::Builder;
use overspill::time::sleep;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::common::*;

#[test]
fn a_worker_has_a_second_thread_unless_told_or_short_of_threads() {
    alone(|| {
        let baseline = threads();
        let started = |builder: Builder| {
            eventually("the last runtime's threads have gone", || threads() == baseline);
            let _runtime = builder.workers(3).build().unwrap();
            let but_for_the_watchdog = threads() - baseline - 1;
            but_for_the_watchdog / 3
        };
        assert_eq!(started(Runtime::builder()), 2);
        assert_eq!(started(Runtime::builder().standby(false)), 1);
        assert_eq!(started(Runtime::builder().around_thread(|body| body())), 2);

        let few = Rlimit { current: Some(1 << 30), ..getrlimit(Resource::Data) };
        setrlimit(Resource::Data, few).unwrap();
        assert_eq!(started(Runtime::builder().stack_size(32 << 20)), 1);
    });
}

#[test]
fn without_a_standby_the_watchdog_rescues() {
    let (runtime, gate) =
        (Runtime::builder().workers(1).standby(false).build().unwrap(), Gate::default());
    let stall = gate.clone();
    let blocked = runtime.spawn(async move { stall.wait() });
    eventually("it blocks", || gate.arrived() == 1);
    finish(runtime.spawn(sleep(MS))).unwrap();
    gate.open();
    blocked.join().unwrap();
}

#[test]
fn a_timer_on_a_worker_that_cannot_be_rescued_fires_for_a_sibling() {
    let runtime = Runtime::builder().workers(2).max_temporary_threads(1).build().unwrap();
    let (gate, (fired, fires)) = (Gate::default(), mpsc::channel());
    let stall = gate.clone();
    runtime.spawn(async move { stall.wait() });
    eventually("the only spare is used", || gate.arrived() == 1 && runtime.stats().rescues == 1);
    let stall = gate.clone();
    let blocked = runtime.spawn(async move {
        // Set here, so that it is among the timers of the worker that is about to stall.
        let mut timer = Box::pin(sleep(50 * MS));
        futures_lite::future::poll_once(&mut timer).await;
        overspill::spawn(async move { (timer.await, fired.send(())) });
        stall.wait();
    });
    let fired = fires.recv_timeout(PATIENCE);
    gate.open();
    blocked.join().unwrap();
    assert_eq!((fired, runtime.stats().rescues), (Ok(()), 1));
}

#[test]
fn each_standby_that_takes_over_is_replaced() {
    alone(|| {
        let runtime = runtime(1);
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let (stream, _) = listener.accept().unwrap();
        runtime.spawn(async move {
            let (reader, writer) = overspill::net::TcpStream::from_std(stream)?.into_split();
            futures_lite::io::copy(reader, writer).await
        });
        assert_goes_quiet();
        let baseline = threads();

        // Two, since a third stall would mark the spawn site, whose tasks would then leave the worker alone.
        for _ in 0..2 {
            let (mut blocking, mut release) = std::os::unix::net::UnixStream::pair().unwrap();
            let blocked = runtime.spawn(async move {
                blocking.write_all(b"?")?;
                blocking.read_exact(&mut [0])
            });
            release.read_exact(&mut [0]).unwrap();
            client.write_all(b"!").unwrap();
            client.read_exact(&mut [0]).unwrap();
            release.write_all(b"!").unwrap();
            finish(blocked).unwrap().unwrap();
            eventually("the worker has its two threads, and no more", || {
                assert_goes_quiet();
                threads() == baseline
            });
        }
    });
}
