//! Nothing blocks in silence: not the body of `main`, another's event loop, or the last spares.
//!
//! A test that counts reports runs alone. Beside thousands of new threads, a page fault can be a real stall.

use std::sync::mpsc;
use std::thread;

use overspill::metrics::Metrics;
use overspill::runtime::StallCause;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

use crate::support::*;

/// The lines that have been reported, once the runtime has delivered all its reports.
fn lines(runtime: tokio::runtime::Runtime, reports: Reports) -> Vec<u32> {
    drop(runtime);
    let found = reports.0.try_iter().filter(|stall| !stall.is_over());
    found.filter_map(|stall| stall.user_frame()?.line()).collect()
}

#[test]
fn the_body_of_main_and_a_local_set_in_it_are_named() {
    alone("on", || {
        for mut builder in [workers(1), Builder::new_current_thread()] {
            let (runtime, reports) = start(&mut builder);
            let first = line!() + 2;
            runtime.block_on(async {
                thread::sleep(200 * MS);
                tokio::task::yield_now().await;
                let local = LocalSet::new();
                local.spawn_local(async { thread::sleep(200 * MS) });
                local.await;
            });
            assert_eq!(lines(runtime, reports), [first, first + 3]);
        }
    });
}

#[test]
fn a_body_that_awaits_or_announces_its_blocking_is_no_stall() {
    alone("on", || {
        let (runtime, reports) = start(&mut workers(1));
        runtime.block_on(async {
            tokio::time::sleep(100 * MS).await;
            tokio::task::block_in_place(|| thread::sleep(100 * MS));
            tokio::task::yield_now().await;
            plain::task::block_in_place(|| thread::sleep(100 * MS));
        });
        let ours = runtime.overspill().clone();
        assert_eq!(lines(runtime, reports), [0; 0]);
        assert_eq!((ours.stats().stalls, ours.culprits().len()), (0, 0));
    });
}

#[test]
fn a_bodys_announced_blocking_neither_hides_a_stall_in_the_same_poll_nor_adds_to_it() {
    alone("on", || {
        let (runtime, reports) = start(&mut workers(1));
        let announced = || tokio::task::block_in_place(|| thread::sleep(1000 * MS));
        let (line, start) = (line!() + 3, std::time::Instant::now());
        runtime.block_on(async {
            announced();
            thread::sleep(800 * MS);
            announced();
        });
        let (whole, ours) = (start.elapsed(), runtime.overspill().clone());
        assert_eq!(lines(runtime, reports), [line]);
        assert!(ours.culprits()[0].duration() < whole - 1500 * MS, "{:?}", ours.culprits());
    });
}

#[test]
fn a_second_thread_in_a_current_thread_runtimes_block_on_is_no_stall() {
    alone("on", || {
        let (runtime, reports) = start(Builder::new_current_thread().enable_time());
        thread::scope(|scope| {
            for time in [100 * MS, 200 * MS] {
                let runtime = &runtime;
                scope.spawn(move || runtime.block_on(async { tokio::time::sleep(time).await }));
            }
        });
        assert_eq!(lines(runtime, reports), [0; 0]);
    });
}

#[test]
fn a_watched_thread_is_reported_when_it_blocks_and_not_when_it_is_idle() {
    alone("on", || {
        // Without its IO driver, tokio waits on a futex, as a blocked task may.
        for has_io in [true, false] {
            let (runtime, reports) = start(&mut workers(1));
            let (ours, (_never, nothing)) = (runtime.overspill().clone(), mpsc::channel::<()>());
            let first = line!() + 9;
            let event_loop = thread::spawn(move || {
                let mut builder = plain::runtime::Builder::new_current_thread();
                if has_io {
                    builder.enable_io();
                }
                let theirs = builder.enable_time().build().unwrap();
                ours.watch_thread();
                theirs.block_on(async {
                    thread::sleep(200 * MS);
                    tokio::time::sleep(200 * MS).await;
                    nothing.recv_timeout(200 * MS).unwrap_err();
                });
            });
            event_loop.join().unwrap();
            assert_eq!(lines(runtime, reports), [first, first + 2]);
        }
    });
}

#[test]
fn a_watched_thread_that_computes_is_reported_and_one_that_is_only_busy_is_not() {
    alone("on", || {
        let (runtime, reports) = start(&mut workers(1));
        let ours = runtime.overspill().clone();
        let event_loop = thread::spawn(move || {
            plain::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                ours.watch_thread();
                let start = std::time::Instant::now();
                while start.elapsed() < 600 * MS {
                    tokio::task::yield_now().await;
                }
                let while_busy = ours.stats().stalls;
                while ours.stats().stalls == while_busy && start.elapsed() < PATIENCE {}
                while_busy
            })
        });
        assert_eq!(event_loop.join().unwrap(), 0);
        assert_eq!(reports.0.recv_timeout(PATIENCE).unwrap().cause(), StallCause::Running);
    });
}

#[test]
fn when_the_spares_run_out_an_error_names_the_line_and_the_metrics_can_be_read() {
    alone("on", || {
        let log = tempfile::NamedTempFile::new().unwrap();
        tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
        let (runtime, (_owner, gate)) = (workers(2).spares(8).build().unwrap(), Gate::new());
        let line = line!() + 3;
        for gate in std::iter::repeat_n(gate.clone(), 12) {
            // As a library would.
            runtime.handle().spawn(async move { gate.wait() });
        }
        let error = || {
            let log = std::fs::read_to_string(log.path()).unwrap();
            log.lines()
                .find(|it| it.contains("ERROR overspill: tokio runs no tasks"))
                .map(str::to_owned)
        };
        eventually("it is logged", || error().is_some());
        let error = error().unwrap();
        assert!(
            error.contains("10 of tokio task") && error.contains(&format!("seen.rs:{line}")),
            "{error}"
        );
        let metrics = Metrics::new(runtime.overspill()).render();
        assert!(metrics.contains("\noverspill_tokio_spares_available 0\n"), "{metrics}");
        assert!(metrics.contains("\noverspill_temporary_threads 8\n"), "{metrics}");
    });
}

#[cfg(feature = "metrics")]
#[test]
fn a_port_on_our_own_worker_is_scraped_while_all_of_tokios_are_stalled() {
    use std::io::{Read, Write};

    let ((runtime, _reports), (_owner, gate)) = (start(workers(1).spares(1)), Gate::new());
    let listener = runtime.block_on(overspill::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, ours) = (listener.local_addr().unwrap(), runtime.overspill());
    overspill::http::serve(listener, Metrics::new(ours)).start(ours).unwrap();
    for gate in std::iter::repeat_n(gate, 2) {
        runtime.handle().spawn(async move { gate.wait() });
    }
    eventually("no worker is left", || ours.stats().rescues_refused > 0);
    let (mut scraper, mut page) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    scraper.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    scraper.read_to_string(&mut page).unwrap();
    assert!(page.contains("\noverspill_tokio_spares_available 0\n"), "{page}");
}
