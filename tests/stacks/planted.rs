//! Each kind of blocking call, on a known line.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;

use overspill::runtime::{Stall, StallCause};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

fn fifo() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().canonicalize().unwrap().join("fifo");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    (directory, path)
}

fn flag() -> (&'static AtomicBool, impl FnOnce()) {
    let done = &*Box::leak(Box::new(AtomicBool::new(false)));
    (done, || done.store(true, Relaxed))
}

#[test]
fn a_sleep() {
    let (done, release) = flag();
    let naps = std::iter::repeat(100 * MS).take_while(|_| !done.load(Relaxed));
    let stall = Watched::new().catch(plant!(naps.for_each(thread::sleep)), release);
    assert!(stall.syscall().unwrap().ends_with("nanosleep") && !stall.is_waiter(), "{stall:#}");
    let (line, report) = (line_of(&stall).unwrap(), format!("{stall:#}"));
    let lines = Vec::from_iter(report.lines());
    assert!(lines[0].starts_with("planted has blocked its thread for "), "{report}");
    assert!(lines[1].ends_with(&format!("{}:{line}    <- your code", file!())), "{report}");
    assert!(lines[5].starts_with("  through "), "{report}");
    assert!(stall.to_string().starts_with("task \"planted\" (from "), "{stall}");
    assert!(stall.to_string().ends_with(&format!("nanosleep, at {}:{line}", file!())), "{stall}");
}

#[test]
fn a_mutex() {
    static LOCK: Mutex<()> = Mutex::new(());
    let held = LOCK.lock().unwrap();
    let stall = Watched::new().catch(plant!(LOCK.lock().is_ok()), || drop(held));
    assert!(stall.is_waiter() && stall.to_string().contains("waiter"), "{stall:#}");
}

#[test]
fn a_channel() {
    let (sender, receiver) = mpsc::channel::<()>();
    let stall = Watched::new().catch(plant!(receiver.recv()), || drop(sender));
    assert_eq!((stall.syscall(), stall.is_waiter()), (Some("futex"), false));
}

#[test]
fn a_read_from_a_socket() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    let mut stream = TcpStream::connect(addr).unwrap();
    // With a timeout, a signal would make it fail.
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let answer = || listener.accept().unwrap().0.write_all(b"x").unwrap();
    let stall = Watched::new().catch(plant!(stream.read(&mut [0]).unwrap()), answer);
    assert_eq!(stall.syscall(), Some("recvfrom"));
    assert_eq!(stall.syscall_target(), Some(&*addr.to_string()));
}

#[test]
fn opening_and_reading_a_fifo() {
    let (watched, (_directory, path)) = (Watched::new(), fifo());
    let same = path.clone();
    let stall = watched.catch(plant!(File::open(&same)), || drop(File::create(&path)));
    assert!(stall.syscall().unwrap().starts_with("open"), "{stall:#}");
    assert_eq!(stall.syscall_target(), path.to_str());

    let writer = File::options().read(true).write(true).open(&path).unwrap();
    let mut reader = File::open(&path).unwrap();
    let stall = watched.catch(plant!(reader.read(&mut [0])), || (&writer).write_all(b"x").unwrap());
    assert_eq!((stall.syscall(), stall.syscall_target()), (Some("read"), path.to_str()));
}

#[test]
fn the_output_of_a_command() {
    let (_directory, path) = fifo();
    let mut cat = Command::new("cat");
    cat.arg(&path);
    let stall = Watched::new().catch(plant!(cat.output()), || fs::write(&path, "").unwrap());
    assert!(format!("{stall:#}").contains("output"), "{stall:#}");
}

#[test]
fn a_loop_that_computes() {
    let (watched, (done, release)) = (Watched::new(), flag());
    #[rustfmt::skip]
    let (line, call) = plant!(while !done.load(Relaxed) { black_box(black_box(7u64).pow(9)); });
    let task = start(&watched.runtime, "planted", call);
    watched.report(|stall| stall.cause() == StallCause::Running);
    // On a busy machine the sample may come too late for the first report, but not for this one.
    until("a sample", || watched.runtime.blocked_threads().contains(file!()).then_some(()));
    release();
    task.join().unwrap();
    let stall = watched.report(Stall::is_over);
    assert_eq!((line_of(&stall), stall.syscall()), (Some(line), None), "{stall:#}");
    assert_true(&stall, file!());
}

#[test]
fn a_diverted_run_is_named_whether_it_ends_or_hangs() {
    let watched = Watched::new();
    let run = |call: Box<dyn FnOnce() + Send>| watched.runtime.spawn_in("job", async { call() });
    while watched.runtime.stats().diverted_runs < 5 {
        run(Box::new(|| thread::sleep(30 * MS))).join().unwrap();
    }
    let stalls = watched.runtime.stats().stalls;
    let (line, nap) = plant!(thread::sleep(100 * MS));
    let is_known = |culprit: &overspill::runtime::Culprit| {
        culprit.lines().iter().any(|it| it.frame().line() == Some(line))
    };
    until("its line", || {
        run(Box::new(nap)).join().unwrap();
        watched.runtime.culprits().iter().any(is_known).then_some(())
    });
    watched.report(|stall| line_of(stall) == Some(line));

    let (sender, receiver) = mpsc::channel::<()>();
    let (line, call) = plant!(receiver.recv());
    let hung = run(Box::new(call));
    assert!(!watched.report(|stall| line_of(stall) == Some(line)).is_over());
    drop(sender);
    hung.join().unwrap();
    assert!(watched.report(|stall| line_of(stall) == Some(line)).is_over());
    assert_eq!(watched.runtime.stats().stalls, stalls, "they ran on the worker");
}

#[test]
fn a_process_that_has_dropped_root_names_the_line() {
    if let Some(child) = as_child() {
        stderr_of(child);
        return;
    }
    let was_root = rustix::process::geteuid().is_root();
    let watched = Watched::new();
    if was_root {
        #[expect(unsafe_code, reason = "rustix changes only one thread's user")]
        // SAFETY: the call takes an integer, and this process runs no other test.
        let status = unsafe { libc::setuid(65534) };
        assert_eq!(status, 0);
    }
    let (sender, receiver) = mpsc::channel::<()>();
    let (line, call) = plant!(receiver.recv());
    start(&watched.runtime, "planted", call);
    let stall = watched.report(|stall| stall.cause() == StallCause::Sleeping);
    assert_eq!(line_of(&stall), Some(line), "{stall:#}");
    drop(sender);
}
