use std::hint::black_box;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, RwLock, mpsc};
use std::thread;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::*;
use crate::stacks::Frame;

const SOON: Duration = Duration::from_micros(1);

fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Leaves the return addresses of finished calls where the next frames will be.
#[inline(never)]
fn litter(depth: u32) -> String {
    thread::sleep(SOON);
    if depth == 0 { format!("{:?}", Instant::now()) } else { black_box(litter(depth - 1)) + "x" }
}

#[inline(never)]
fn outer(work: &mut dyn FnMut()) {
    inner(work);
    black_box(());
}

#[inline(never)]
fn inner(work: &mut dyn FnMut()) {
    black_box(work)();
    black_box(());
}

/// Runs `work` on a thread with a littered stack, until `look` has returned and so released it.
fn beside<T>(mut work: impl FnMut() + Send, look: impl FnOnce(&Thread) -> T) -> T {
    let (tell, told) = mpsc::channel();
    thread::scope(|scope| {
        let body = move || {
            litter(20);
            tell.send(Thread::current()).unwrap();
            outer(&mut work);
        };
        thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, body).unwrap();
        look(&told.recv().unwrap())
    })
}

/// Samples `work` once it sleeps in `call`, and checks the frames. Dropping `held` must end it.
fn asleep_in<H>(call: &str, held: H, work: impl FnMut() + Send) -> Stack {
    let sampler = Sampler::new().unwrap();
    let sample = beside(work, move |thread| {
        let _held = held;
        let is_there = |sample: &Sample| sample.call.is_some_and(|name| name.ends_with(call));
        until(|| sampler.asleep(thread, None).filter(is_there))
    });
    let stack = sample.resolve();
    assert_true(&stack.frames);
    stack
}

#[track_caller]
fn assert_true(frames: &[Frame]) {
    let names: Vec<&str> = frames.iter().map(Frame::function).collect();
    let count = |name| names.iter().filter(|function| function.ends_with(name)).count();
    assert_eq!([count("::inner"), count("::outer"), count("::litter")], [1, 1, 0], "{names:#?}");
    let is_call = |pair: &[&str]| pair[0].ends_with("::inner") && pair[1].ends_with("::outer");
    assert!(names.windows(2).any(is_call), "{names:#?}");
}

#[test]
fn a_thread_that_wants_a_lock_is_a_waiter() {
    let (mutex, shared) = (Mutex::new(()), RwLock::new(()));
    assert!(asleep_in("futex", mutex.lock(), || drop(mutex.lock())).is_waiter());
    assert!(asleep_in("futex", shared.write(), || drop(shared.read())).is_waiter());
    assert!(asleep_in("futex", shared.read(), || drop(shared.write())).is_waiter());
}

#[test]
fn a_thread_that_wants_a_message_is_no_waiter() {
    let (sender, receiver) = mpsc::channel::<()>();
    assert!(!asleep_in("futex", sender, move || _ = receiver.recv()).is_waiter());
}

#[test]
fn a_call_on_a_socket_names_the_peer() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    let pair = || (TcpStream::connect(addr).unwrap(), listener.accept().unwrap());
    let (mut client, server) = pair();
    let stack = asleep_in("recvfrom", server, || _ = client.read(&mut [0]));
    assert_eq!(stack.target, Some(addr.to_string()));
    let (client, server) = pair();
    let stack = asleep_in("poll", server, || {
        poll(&mut [PollFd::new(&client, PollFlags::IN)], None).unwrap();
    });
    assert_eq!(stack.target, Some(addr.to_string()));
}

#[test]
fn a_thread_that_has_exited_gives_nothing() {
    let spawned = thread::spawn(|| (Thread::current(), Thread::current().probe()));
    let (thread, probe) = spawned.join().unwrap();
    until(|| thread.id.cpu_time().is_none().then_some(()));
    assert!(Sampler::new().unwrap().asleep(&thread, probe.as_ref()).is_none());
    assert!(Sampler::new().unwrap().asleep(&thread, None).is_none());
    assert!(Pending::request(&thread, SOON).is_none());
}

#[test]
fn a_stack_too_deep_to_copy_gives_its_innermost_frames() {
    #[inline(never)]
    fn descend(depth: u32, work: &mut dyn FnMut()) {
        let ballast = black_box([0u8; 2000]);
        if depth == 0 {
            work()
        } else {
            descend(depth - 1, work)
        }
        black_box(&ballast);
    }
    let (sampler, barrier) = (Sampler::new().unwrap(), Barrier::new(2));
    let work = || descend(600, &mut || _ = barrier.wait());
    let sample = beside(work, |thread| {
        let sample = until(|| sampler.asleep(thread, None).filter(|it| it.snapshot.is_cut()));
        barrier.wait();
        sample
    });
    let frames = sample.resolve().frames;
    assert!(frames.iter().filter(|frame| frame.function.ends_with("::descend")).count() > 50);
}

/// Samples a thread that repeats `work`, wherever its timer finds it.
fn samples_of(count: usize, mut work: impl FnMut() + Send) -> Vec<Sample> {
    let (started, done) = (AtomicBool::new(false), AtomicBool::new(false));
    let repeat = || {
        while !done.load(Ordering::Relaxed) {
            started.store(true, Ordering::Relaxed);
            work();
        }
    };
    beside(repeat, |thread| {
        until(|| started.load(Ordering::Relaxed).then_some(()));
        let sample = |_| Pending::request(thread, SOON).map(|it| until(|| it.sample()));
        let samples: Option<_> = (0..count).map(sample).collect();
        done.store(true, Ordering::Relaxed);
        samples.expect("a timer")
    })
}

#[test]
fn a_computing_thread_gives_its_frames_wherever_it_is() {
    let samples = samples_of(50, || _ = black_box(format!("{:?}", Instant::now())));
    let stacks: Vec<_> = samples.into_iter().map(|it| it.resolve().frames).collect();
    // A few instructions, such as a stub's, have no usable table.
    let whole: Vec<_> = stacks.iter().filter(|frames| frames.len() > 5).collect();
    assert!(whole.len() >= 40, "{} of 50", whole.len());
    whole.into_iter().for_each(|frames| assert_true(frames));
}

/// The timer's samples have every register, so they show what the guesses should come to.
#[test]
fn a_walk_without_the_frame_pointer_finds_the_same_functions_or_stops() {
    let mutex = Mutex::new(());
    let samples = samples_of(60, || {
        black_box((std::fs::metadata("/").is_ok(), std::env::current_dir().is_ok()));
        drop(std::sync::Condvar::new().wait_timeout(mutex.lock().unwrap(), Duration::ZERO));
        std::sync::Condvar::new().notify_all();
    });
    let mut code = Code::new();
    let mut functions = |snapshot: &Snapshot| -> Vec<_> {
        let addresses = walk::walk(&mut code, snapshot);
        addresses.into_iter().map(|address| code.function(address).map(|it| it.start)).collect()
    };
    let mut whole = 0;
    for Sample { mut snapshot, .. } in samples {
        // Only where a thread can sleep: just after the instruction of a system call.
        let before = Memory::open().read(snapshot.registers.pc - 4, 4);
        if !matches!(before[..], [_, _, 0x0f, 0x05] | [0x01, 0, 0, 0xd4]) {
            continue;
        }
        let truth = functions(&snapshot);
        (snapshot.registers.fp, snapshot.registers.lr) = (None, None);
        let guessed = functions(&snapshot);
        assert!(truth.starts_with(&guessed), "{guessed:x?} is not {truth:x?}");
        whole += usize::from(guessed == truth && truth.len() > 5);
    }
    assert!(whole >= 3, "{whole}");
}

#[test]
fn a_poll_is_never_interrupted_in_ten_thousand_captures() {
    let (sampler, done) = (Sampler::new().unwrap(), AtomicBool::new(false));
    let work = || {
        while !done.load(Ordering::Relaxed) {
            // Calls that do not sleep keep the CPU clock going, mostly inside the kernel.
            for tv_nsec in [0; 200].into_iter().chain([500_000]) {
                let polled = poll(&mut [], Some(&Timespec { tv_sec: 0, tv_nsec }));
                done.fetch_or(polled.is_err(), Ordering::Relaxed);
            }
        }
    };
    let interrupted = beside(work, |thread| {
        let (probe, mut pending) = (thread.probe(), None::<Pending>);
        let (mut asleep, mut computing) = (0, 0);
        while (asleep < 10_000 || computing < 30) && !done.load(Ordering::Relaxed) {
            asleep += usize::from(sampler.asleep(thread, probe.as_ref()).is_some());
            if pending.as_ref().is_none_or(|pending| pending.sample().is_some()) {
                computing += 1;
                pending = Pending::request(thread, SOON);
            }
            // On one CPU, the thread must get to its next sleep.
            if asleep >= 10_000 {
                thread::yield_now();
            }
        }
        done.swap(true, Ordering::Relaxed)
    });
    assert!(!interrupted);
}
