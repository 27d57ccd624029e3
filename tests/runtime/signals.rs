//! Signals. They reach the whole process, so each test has one to itself.

use std::io::ErrorKind;
use std::pin::pin;

use futures_lite::future::poll_once;
use overspill::Runtime;
use overspill::signal::ctrl_c;
use overspill::signal::unix::{Signal, SignalKind, signal};

use crate::common::{alone, assert_goes_quiet, descriptors, finish, runtime};

/// The handler has run by the time that this returns.
fn raise(kind: SignalKind) {
    signal_hook::low_level::raise(kind.into()).unwrap();
}

fn listen(runtime: &Runtime, kind: SignalKind) -> Signal {
    runtime.block_on(async { signal(kind) }).unwrap()
}

#[test]
fn every_listener_on_every_runtime_gets_its_own_kind() {
    alone(|| {
        let (runtimes, kind) = ([runtime(1), runtime(2)], SignalKind::terminate());
        let mut other = listen(&runtimes[0], SignalKind::hangup());
        let tasks = [0, 0, 1, 1].map(|index| {
            let mut listener = listen(&runtimes[index], kind);
            runtimes[index].spawn(async move { listener.recv().await })
        });
        assert_goes_quiet();
        raise(kind);
        assert_eq!(tasks.map(|task| finish(task).unwrap()), [Some(()); 4]);
        assert_eq!(finish(poll_once(other.recv())), None);
    });
}

#[test]
fn signals_that_wait_count_as_one_and_later_ones_still_come() {
    alone(|| {
        let (runtime, kind) = (runtime(1), SignalKind::user_defined1());
        let mut listener = listen(&runtime, kind);
        // 70,000 is more than a pipe holds.
        for count in [1, 2, 256, 257, 70_000, 1] {
            (0..count).for_each(|_| raise(kind));
            assert_eq!(finish(listener.recv()), Some(()));
            assert_eq!(finish(poll_once(listener.recv())), None);
        }
    });
}

#[test]
fn ctrl_c_waits_for_sigint_and_leaves_nothing_open() {
    alone(|| {
        let runtime = runtime(1);
        let before = descriptors();
        runtime.block_on(async {
            let mut pressed = pin!(ctrl_c());
            assert!(poll_once(&mut pressed).await.is_none());
            raise(SignalKind::interrupt());
            pressed.await.unwrap();
        });
        assert_eq!(descriptors(), before);
    });
}

#[test]
fn a_listener_ends_with_its_runtime_and_others_go_on() {
    alone(|| {
        let (first, second, kind) = (runtime(1), runtime(1), SignalKind::user_defined2());
        let (mut orphan, mut listener) = (listen(&first, kind), listen(&second, kind));
        drop(first);
        assert_eq!(finish(orphan.recv()), None);
        drop(orphan);
        raise(kind);
        assert_eq!(finish(listener.recv()), Some(()));
    });
}

#[test]
fn what_cannot_be_listened_for_is_an_error() {
    assert!(signal(SignalKind::hangup()).unwrap_err().to_string().contains("no overspill runtime"));
    runtime(1).block_on(async {
        for number in [signal_hook::consts::SIGKILL, signal_hook::consts::SIGSEGV, 0, -1, 9999] {
            let error = signal(number.into()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(&format!("signal {number}:")), "{error}");
        }
    });
}
