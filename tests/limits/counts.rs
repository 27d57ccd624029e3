//! As many as are allowed, and one more.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_lite::future::poll_once;
use overspill::Runtime;
use overspill::client::{self, Connector};
use overspill::pool::{IoPool, Pool};
use overspill::server::Server;
use overspill::task::TaskPool;

use crate::cap_memory;
use crate::common::*;
use crate::http::{Router, Site, get};
use crate::server::{connect, echo};

#[test]
fn queued_work() {
    alone(|| {
        cap_memory(64);
        let (gate, runtime) = (Gate::default(), runtime(1));
        let held = || {
            let gate = gate.clone();
            move || gate.wait()
        };
        let pool = Pool::builder().capacity(1).build().unwrap();
        assert_eq!((0..).take_while(|_| pool.try_submit(held()).is_ok()).count(), 1 + 1024);
        let disk = IoPool::builder().threads(1).build().unwrap();
        assert_eq!((0..).take_while(|_| disk.try_spawn(held()).is_ok()).count(), 1 + 4096);
        let tasks = TaskPool::builder().runtime(&runtime).build().unwrap();
        let pending = std::future::pending::<()>;
        assert_eq!((0..).take_while(|_| tasks.try_submit(pending()).is_ok()).count(), 1024);
        gate.open();
    });
}

#[test]
fn blocked_threads() {
    alone(|| {
        cap_memory(512);
        let builder = Runtime::builder().workers(1).stack_size(256 << 10).keep_alive(50 * MS);
        let runtime = builder.build().unwrap();
        let (closures, tasks) = (Gate::default(), Gate::default());
        let mut all = Vec::new();
        for (closure, task) in std::iter::repeat_n((closures.clone(), tasks.clone()), 600) {
            all.push(runtime.spawn_blocking(move || closure.wait()));
            all.push(runtime.spawn(async move { task.wait() }));
        }
        // A bulkhead's share is a quarter of so small a cap, and the rest of its work waits.
        let share = runtime.stats().max_temporary_threads / 4;
        eventually("the caps are reached", || {
            closures.arrived() == 512 && tasks.arrived() >= share
        });
        // A burst also starts threads whose tasks then find the share taken. Those go idle.
        eventually("idle threads expire", || runtime.stats().temporary_threads <= share + 2);
        assert_eq!((runtime.stats().blocking_threads, closures.arrived()), (512, 512));
        assert!(tasks.arrived() <= share + 2);
        assert_eq!(finish(runtime.spawn(async { 7 })).unwrap(), 7);
        [closures, tasks].iter().for_each(Gate::open);
        all.into_iter().for_each(|work| finish(work).unwrap());
    });
}

#[test]
fn many_workers_under_the_usual_limit_on_descriptors() {
    alone(|| {
        limit_descriptors(1024);
        let (runtime, gate) = (runtime(192), Gate::default());
        let bound = Server::builder().bind("127.0.0.1:0").unwrap();
        let server = bound.serve(&runtime, echo).unwrap();
        // Stalls make the runtime look at its threads, through more descriptors.
        let stalls = Vec::from_iter(
            std::iter::repeat_n(gate.clone(), 192)
                .map(|gate| runtime.spawn(async move { gate.wait() })),
        );
        eventually("every task has blocked", || gate.arrived() == stalls.len());
        // Sockets are dealt to the workers in turn.
        let clients = Vec::from_iter((0..192).map(|_| connect(&server)));
        for mut client in &clients {
            client.write_all(b"!").unwrap();
            client.read_exact(&mut [0]).unwrap();
        }
        gate.open();
    });
}

#[test]
fn outgoing_connections_and_those_who_wait_for_one() {
    struct Nothing;
    impl Connector for Nothing {
        type Key = u8;
        type Conn = ();

        async fn connect(&self, _: &u8) -> io::Result<()> {
            Ok(())
        }

        fn is_alive(&self, _: &mut ()) -> bool {
            true
        }
    }
    alone(|| {
        cap_memory(128);
        runtime(1).block_on(async {
            let pool = client::Pool::builder().wait_timeout(4 * PATIENCE).build(Nothing).unwrap();
            let mut leases = Vec::new();
            for key in (0..5).flat_map(|key| [key; 1024]) {
                leases.push(pool.get(&key).await.unwrap());
            }
            let mut waiting = Vec::new();
            for _ in 0..100_000 {
                let mut caller = Box::pin(pool.get(&0));
                overspill::task::yield_now().await;
                assert!(poll_once(&mut caller).await.is_none());
                waiting.push(caller);
            }
            assert_eq!(pool.get(&0).await.unwrap_err().kind(), io::ErrorKind::WouldBlock);
            drop(waiting);
            let last = leases.split_off(4096);
            leases.into_iter().for_each(client::Lease::release);
            assert_eq!((pool.stats().idle, pool.stats().evicted), (4096, 0));
            last.into_iter().for_each(client::Lease::release);
            assert!(pool.stats().idle <= 4096 && pool.stats().evicted >= 1024);
        });
    });
}

#[test]
fn http2_streams() {
    alone(|| {
        cap_memory(64);
        let begun = Arc::new(AtomicUsize::new(0));
        let counted = begun.clone();
        let never =
            async move || (counted.fetch_add(1, SeqCst), std::future::pending::<()>().await).1;
        let site = Site::new(Router::new().route("/", get(never)), |it| it);
        let mut frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
        for stream in (1u32..).step_by(2).take(201) {
            frames.extend([&[0, 0, 3, 1, 5], &stream.to_be_bytes()[..], b"\x82\x84\x86"].concat());
        }
        let (mut client, mut head) = (site.send(frames), [0; 9]);
        while head[3] != 3 {
            client.read_exact(&mut head).unwrap();
            client.read_exact(&mut vec![0; head[2].into()]).unwrap();
        }
        assert_eq!(head[5..], 401u32.to_be_bytes(), "the stream that is reset");
        eventually("the others begin", || begun.load(SeqCst) == 200);
    });
}
