//! A forked child has copies of our values, and none of their threads.

use std::future::pending;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use overspill::Runtime;
use overspill::net::{TcpListener, TcpStream};
use overspill::pool::{IoPool, Pool};
use overspill::signal::unix::{SignalKind, signal};
use overspill::task::JoinSet;
use overspill::time::sleep;

use self::forking::fork_with;
use crate::common::*;

#[path = "../common/fork.rs"]
mod forking;

#[test]
fn dropping_or_shutting_down_an_inherited_runtime_or_pool_does_nothing() {
    alone(|| {
        let builder = Runtime::builder().workers(2).capture_stacks(false);
        #[cfg(feature = "tokio")]
        let builder = builder.tokio(true);
        let (runtime, gate) = (builder.build().unwrap(), Gate::default());
        let (pool, io) = (Pool::builder().build().unwrap(), IoPool::builder().build().unwrap());
        let held = gate.clone();
        let (task, job) =
            (runtime.spawn(pending::<()>()), pool.spawn(move || held.wait()).unwrap());

        let all = fork_with((runtime, pool, io), drop);
        let (runtime, _, io) = fork_with(all, |(runtime, pool, io)| {
            runtime.shutdown(Duration::MAX).unwrap();
            pool.wait_idle();
            pool.shutdown(None).and(io.shutdown(None)).unwrap();
        });
        gate.open();
        finish(job).unwrap();
        assert!(!task.is_finished());
        finish(runtime.spawn(sleep(MS))).unwrap();
        finish(io.spawn(|| ()).unwrap()).unwrap();
    });
}

#[test]
fn a_child_that_drops_its_sockets_and_timers_leaves_its_parents_working() {
    alone(|| {
        let runtime = runtime(1);
        runtime.block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let addr = listener.local_addr().unwrap();
            let halves = TcpStream::connect(addr).await.unwrap().into_split();
            let (server, mut sleep) = (listener.accept().await.unwrap().0, sleep(PATIENCE));
            poll_once(&mut sleep).await;
            let set = JoinSet::from_iter([pending::<()>()]);
            let (listener, (_reader, mut writer), mut server, ..) =
                fork_with((listener, halves, server, sleep, set), drop);

            // Each has to wait, and so needs an event.
            let (mut byte, mut accept) = ([0], Box::pin(listener.accept()));
            assert!(poll_once(server.read(&mut byte)).await.is_none());
            assert!(poll_once(&mut accept).await.is_none());
            writer.write_all(b"x").await.unwrap();
            let _second = TcpStream::connect(addr).await.unwrap();
            assert_eq!(finish(server.read(&mut byte)).unwrap(), 1);
            finish(accept).unwrap();
        });
    });
}

#[test]
fn a_childs_signal_is_not_its_parents() {
    alone(|| {
        let (runtime, kind) = (runtime(1), SignalKind::user_defined1());
        let listener = runtime.block_on(async { signal(kind) }).unwrap();
        let mut listener =
            fork_with(listener, |_| signal_hook::low_level::raise(kind.into()).unwrap());
        assert!(finish(poll_once(listener.recv())).is_none());
    });
}

#[test]
fn a_child_can_have_timers_and_a_runtime_of_its_own_even_if_forked_in_a_task() {
    alone(|| {
        let mut outside = sleep(PATIENCE);
        finish(poll_once(&mut outside));
        // So that no thread is still starting, and holds one of std's locks in the child.
        finish(sleep(20 * MS));
        fork_with((), |()| block_on(sleep(MS)));

        let runtime = Runtime::builder().workers(1).spill_over(false).build().unwrap();
        let own = |()| {
            assert_eq!(
                overspill::block_on(async { overspill::spawn(async { 7 }).await }).unwrap(),
                7
            )
        };
        finish(runtime.spawn(async move { fork_with((), own) })).unwrap();
    });
}

/// The files in `/proc/<process>` that this process has open.
#[cfg(all(target_os = "linux", not(overspill_portable)))]
fn open_files_of(process: u32) -> Vec<std::path::PathBuf> {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = descriptors.filter_map(|descriptor| std::fs::read_link(descriptor.path()).ok());
    targets.filter(|target| target.starts_with(format!("/proc/{process}"))).collect()
}

#[test]
#[cfg(all(target_os = "linux", not(overspill_portable)))]
fn a_child_holds_no_descriptor_of_its_parents_memory_or_threads() {
    alone(|| {
        let (runtime, parent) =
            (Runtime::builder().workers(2).build().unwrap(), std::process::id());
        let holds = |name| open_files_of(parent).iter().any(|path| path.ends_with(name));
        eventually("the parent has them", || ["mem", "stat", "syscall"].into_iter().all(holds));

        let runtime = fork_with(runtime, |runtime| {
            assert!(open_files_of(parent).is_empty());
            // These take the numbers that were freed, which the runtime must not close again.
            let files = Vec::from_iter((0..32).map(|_| std::fs::File::open("/dev/null").unwrap()));
            drop(runtime);
            assert!(files.iter().all(|file| file.metadata().is_ok()));
        });
        assert!(["mem", "stat", "syscall"].into_iter().all(holds));
        finish(runtime.spawn(sleep(MS))).unwrap();
    });
}
