//! Our types, away from the task, the thread or the runtime that made them.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::io::{self, Read, Write};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, poll_once};
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use overspill::io::{Interest, unix::AsyncFd};
use overspill::net::{
    TcpListener, TcpStream, UdpSocket, UnixListener, UnixStream, copy_bidirectional,
};
use overspill::task::{JoinSet, TaskPool};
use overspill::time::{self, interval, sleep, timeout};
use overspill::{Runtime, block_in_place};

use crate::common::*;
use crate::thread_exit::wait_at_thread_exit;

/// Makes a value in one runtime and uses it on each kind of thread that is not that runtime's.
fn everywhere<T, F>(make: impl AsyncFn() -> io::Result<T>, use_it: impl Fn(T) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let (home, other) = (runtime(1), runtime(1));
    let used = || use_it(home.block_on(make()).unwrap());
    finish(used()).expect("on a plain thread");
    finish(other.spawn(used())).unwrap().expect("on another runtime");
    #[cfg(feature = "http")]
    {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        tokio.block_on(tokio.spawn(used())).unwrap().expect("on tokio");
    }
    let stopped = other.handle().clone();
    drop(other);
    stopped.block_on(used()).expect("in a runtime that has shut down");
}

#[test]
fn timers_work_anywhere_whether_or_not_they_have_been_polled() {
    for polled in [false, true] {
        let make = async || {
            let mut timers = (sleep(5 * MS), interval(2 * MS), timeout(8 * MS, pending::<()>()));
            if polled {
                poll_once(&mut timers.0).await;
                poll_once(&mut timers.2).await;
            }
            Ok(timers)
        };
        everywhere(make, |(mut sleep, mut ticks, timeout)| async move {
            (&mut sleep).await;
            assert!(Instant::now() >= sleep.deadline());
            for _ in 0..5 {
                assert!(ticks.tick().await <= Instant::now());
            }
            assert!(timeout.await.is_err());
            Ok(())
        });
    }
}

#[test]
fn listeners_accept_anywhere_and_their_streams_and_halves_work_there() {
    let folder = tempfile::tempdir().unwrap();
    let make = async || {
        // A new path, since a child that another test is starting may hold the last listener open.
        let path = folder.path().join(fastrand::u64(..).to_string());
        let (tcp, unix) = (TcpListener::bind("127.0.0.1:0").await?, UnixListener::bind(&path)?);
        let ends =
            (TcpStream::connect(tcp.local_addr()?).await?, UnixStream::connect(&path).await?);
        Ok((tcp, unix, ends))
    };
    everywhere(make, |(tcp, unix, (near, mut far))| async move {
        let (mut front, mut back) = (tcp.accept().await?.0, unix.accept().await?.0);
        let ((mut reader, mut writer), mut heard) = (near.into_split(), [0; 8]);
        writer.write_all(b"ping").await?;
        far.write_all(b"pong").await?;
        let relay = copy_bidirectional(&mut front, &mut back).idle_timeout(40 * MS);
        assert_eq!(relay.await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        far.read_exact(&mut heard[..4]).await?;
        reader.read_exact(&mut heard[4..]).await?;
        assert_eq!(&heard, b"pingpong");
        Ok(())
    });
}

#[test]
fn a_udp_socket_looks_names_up_anywhere() {
    everywhere(
        async || UdpSocket::bind("127.0.0.1:0").await,
        |socket| async move {
            let own = ("localhost", socket.local_addr()?.port());
            socket.send_to(b"ping", own).await?;
            socket.connect(own).await?;
            assert_eq!(socket.recv(&mut [0; 8]).await?, 4);
            Ok(())
        },
    );
}

#[test]
fn a_descriptor_can_be_waited_for_anywhere() {
    let make = async || {
        let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok((AsyncFd::new(reader)?, writer))
    };
    everywhere(make, |(reader, mut writer)| async move {
        let mut read = pin!(reader.async_io(Interest::READABLE, |mut it| it.read(&mut [0])));
        assert!(poll_once(&mut read).await.is_none());
        writer.write_all(b"x")?;
        read.await.map(drop)
    });
}

#[test]
fn a_signal_can_be_waited_for_anywhere() {
    use overspill::signal::unix::{SignalKind, signal};
    alone(|| {
        let kind = SignalKind::user_defined1();
        everywhere(
            async || signal(kind),
            |mut listener| async move {
                assert!(poll_once(listener.recv()).await.is_none());
                signal_hook::low_level::raise(kind.into())?;
                listener.recv().await.ok_or(io::ErrorKind::BrokenPipe.into())
            },
        );
    });
}

#[test]
fn a_set_of_tasks_and_a_task_pool_spawn_and_time_out_anywhere() {
    let make = async || Ok((JoinSet::new(), TaskPool::builder().capacity(1).build()?));
    everywhere(make, |(mut set, pool)| async move {
        set.spawn(async { 3 });
        set.spawn_blocking(|| 4);
        assert_eq!(set.join_all().await.iter().sum::<u8>(), 7);
        let endless = pool.submit(pending::<()>()).await?;
        assert!(pool.submit_timeout(async {}, MS).await.unwrap_err().is_full());
        assert!(pool.shutdown(MS).await.is_err());
        endless.abort();
        pool.wait_idle().await;
        Ok(())
    });
}

#[test]
fn a_sleep_whose_runtime_ends_under_it_wakes_a_plain_thread_on_time() {
    let (runtime, mut sleep) = (runtime(1), sleep(100 * MS));
    runtime.block_on(poll_once(&mut sleep));
    thread::scope(|scope| {
        scope.spawn(|| drop(runtime));
        finish(&mut sleep);
    });
    assert!(Instant::now() >= sleep.deadline());
}

#[test]
#[cfg(target_os = "linux")]
fn the_thread_for_timers_outside_a_runtime_goes_with_them_and_comes_back() {
    alone(|| {
        let before = threads();
        assert!(finish(timeout(Duration::MAX, sleep(20 * MS))).is_ok());
        eventually("it exits", || threads() == before);
        finish(sleep(MS));
    });
}

/// Has a task wait on a timer, changes the timer from this thread, and gives when the task ended.
fn disturbed<T: Send + 'static>(
    timer: T,
    poll: fn(&mut T, &mut Context<'_>) -> Poll<()>,
    change: impl FnOnce(&mut T),
) -> Instant {
    let (runtime, (polled, polls)) = (runtime(1), mpsc::channel());
    let timer = Arc::new(Mutex::new(timer));
    let shared = timer.clone();
    let waiter = runtime.spawn(poll_fn(move |cx| {
        let poll = poll(&mut shared.lock().unwrap(), cx);
        polled.send(()).unwrap();
        poll.map(|()| Instant::now())
    }));
    polls.recv().unwrap();
    change(&mut timer.lock().unwrap());
    finish(waiter).unwrap()
}

#[test]
fn a_timer_that_another_resets_wakes_its_waiter_at_the_new_deadline() {
    let hour = Duration::from_secs(3600);
    for wait in [Duration::ZERO, 20 * MS] {
        let deadline = Instant::now() + wait;
        let reset = |sleep: &mut time::Sleep| {
            sleep.reset(deadline + 2 * hour);
            sleep.reset(deadline);
        };
        assert!(disturbed(sleep(hour), |it, cx| Pin::new(it).poll(cx), reset) >= deadline);

        let (ticks, start) = (time::interval_at(Instant::now() + hour, hour), Instant::now());
        let ended =
            disturbed(ticks, |it, cx| it.poll_tick(cx).map(drop), |it| it.reset_after(wait));
        assert!(ended >= start + wait);
    }
}

#[test]
fn a_sleep_that_is_put_off_wakes_its_task_once() {
    let runtime = Runtime::builder().workers(1).start_paused(true).build().unwrap();
    let task = runtime.spawn(async {
        let (start, mut sleep, mut polls) = (time::now(), sleep(MS), 0);
        poll_fn(|cx| {
            let poll = Pin::new(&mut sleep).poll(cx);
            polls += 1;
            sleep.reset(start + 50 * MS);
            poll
        })
        .await;
        (time::now() - start, polls)
    });
    assert_eq!(finish(task).unwrap(), (50 * MS, 2));
}

/// How often another crate's executor polls to move 1,000 messages that never have to wait.
fn polls_for_messages((mut writer, mut reader): (UnixStream, UnixStream)) -> usize {
    let mut polls = 0;
    let mut exchange = pin!(async {
        for _ in 0..1000 {
            writer.write_all(b"x").await.unwrap();
            reader.read_exact(&mut [0]).await.unwrap();
        }
    });
    block_on(poll_fn(|cx| (polls += 1, exchange.as_mut().poll(cx)).1));
    polls
}

#[test]
fn under_another_executor_a_socket_yields_now_and_then_and_does_not_spin() {
    let runtime = runtime(1);
    let pair = || runtime.block_on(async { UnixStream::pair() }).unwrap();
    let (in_place, in_closure, unannounced) = (pair(), pair(), pair());
    let counts = [
        polls_for_messages(pair()),
        finish(runtime.spawn(async { block_in_place(|| polls_for_messages(in_place)) })).unwrap(),
        finish(runtime.spawn_blocking(|| polls_for_messages(in_closure))).unwrap(),
    ];
    assert!(counts.iter().all(|polls| (10..40).contains(polls)), "{counts:?}");
    // Inside a task, it is found out after one round of refusals.
    assert!(finish(runtime.spawn(async { polls_for_messages(unannounced) })).unwrap() < 1200);
}

#[test]
fn under_another_executor_a_ready_future_beats_its_timeout_and_an_endless_one_does_not() {
    finish(async {
        for _ in 0..1000 {
            timeout(Duration::ZERO, sleep(Duration::ZERO)).await.unwrap();
        }
        let busy = async {
            loop {
                sleep(Duration::ZERO).await;
            }
        };
        assert!(timeout(5 * MS, busy).await.is_err());
    });
}

#[test]
fn a_slow_thread_local_does_not_hold_shutdown_past_its_deadline() {
    let gate = Gate::default();
    let (runtime, in_task, in_closure) = (runtime(1), gate.clone(), gate.clone());
    finish(runtime.spawn(async move { wait_at_thread_exit(in_task) })).unwrap();
    finish(runtime.spawn_blocking(move || wait_at_thread_exit(in_closure))).unwrap();
    assert!(runtime.shutdown(100 * MS).unwrap_err().threads() >= 2);
    eventually("both were at fault", || gate.arrived() == 2);
    gate.open();
}

#[test]
#[cfg(all(target_os = "linux", not(overspill_portable)))]
#[expect(unsafe_code, reason = "a C library's kind of thread-local")]
fn nor_does_the_destructor_of_a_c_librarys_thread_key() {
    static GATE: std::sync::LazyLock<Gate> = std::sync::LazyLock::new(Gate::default);
    extern "C" fn destroy(_: *mut libc::c_void) {
        GATE.wait();
    }
    let runtime = runtime(1);
    // SAFETY: the key is written before it is used, and its value is never read.
    let set = runtime.spawn_blocking(|| unsafe {
        let mut key = 0;
        libc::pthread_key_create(&raw mut key, Some(destroy));
        libc::pthread_setspecific(key, std::ptr::dangling())
    });
    assert_eq!(finish(set).unwrap(), 0);
    assert!(runtime.shutdown(100 * MS).unwrap_err().threads() >= 1);
    GATE.open();
}

#[test]
fn a_runtime_that_is_kept_in_a_thread_local_can_be_used_as_its_thread_ends() {
    static USED: AtomicBool = AtomicBool::new(false);
    struct Kept(Runtime);
    impl Drop for Kept {
        fn drop(&mut self) {
            self.0.block_on(sleep(MS));
            USED.store(true, SeqCst);
        }
    }
    thread_local!(static KEPT: RefCell<Option<Kept>> = const { RefCell::new(None) });
    let keeper = thread::spawn(|| {
        KEPT.set(Some(Kept(runtime(1))));
        KEPT.with_borrow(|kept| kept.as_ref().unwrap().0.block_on(async {}));
    });
    keeper.join().unwrap();
    assert!(USED.load(SeqCst));
}
