use super::Origin::*;
use super::*;

fn stack(call: &'static str, frames: &[(Origin, &str, &str)]) -> Stack {
    let frame = |&(origin, library, function): &(Origin, &str, &str)| Frame {
        function: function.into(),
        file: (origin == User).then(|| "src/orders.rs".into()),
        line: Some(72),
        origin,
        library: library.into(),
        address: None,
    };
    Stack { frames: frames.iter().map(frame).collect(), call: Some(call), target: None }
}

impl Stack {
    /// This many frames of the user's, which are all on one line.
    pub(crate) fn of_depth(depth: usize, line: u32) -> Self {
        let mut stack = stack("read", &vec![(User, "shop", "shop::save"); depth]);
        for frame in &mut stack.frames {
            frame.line = Some(line);
        }
        stack
    }
}

#[test]
fn a_report_shows_the_users_frames_and_the_way_into_each_library() {
    let frames = [
        (Foreign, "libc", "fsync"),
        (Foreign, "sqlite", "sqlite3VdbeExec"),
        (Foreign, "sqlite", "sqlite3_step"),
        (Std, "core", "core::result::Result::and_then"),
        (Dependency, "rusqlite", "rusqlite::Statement::step"),
        (Dependency, "rusqlite", "rusqlite::Statement::execute"),
        (User, "shop", "shop::save"),
        (Dependency, "axum", "axum::call"),
        (User, "shop", "shop::checkout"),
    ];
    let expected = "
  shop::save      src/orders.rs:72    <- your code
  shop::checkout  src/orders.rs:72
  through rusqlite::Statement::execute, sqlite3_step";
    assert_eq!(stack("fsync", &frames).to_string(), expected);
}

#[test]
fn the_thread_that_fills_a_once_is_no_waiter() {
    let (once, user) = ((Std, "std", "std::sys::sync::once::futex::Once::call"), (User, "", ""));
    assert!(stack("futex", &[once, user]).is_waiter());
    assert!(!stack("futex", &[(Std, "std", "std::thread::park"), user, once, user]).is_waiter());
}

#[test]
fn a_wait_that_any_code_may_have_is_incidental() {
    let (user, own, lock) = ((User, "", ""), (Runtime, "", ""), (Std, "std", "lock_contended"));
    let on = |path: &str, stack| Stack { target: Some(path.into()), ..stack };
    for stack in [
        stack("mmap", &[user]),
        stack("futex", &[(Foreign, "", "malloc"), user]),
        stack("futex", &[(Dependency, "parking_lot", "lock_slow"), own, user]),
        stack("epoll_wait", &[(Dependency, "mio", "poll"), own, user]),
        on("/a", stack("preadv2", &[own, user])),
    ] {
        assert_eq!(stack.wait(), Wait::Incidental, "{stack:?}");
    }
    assert_eq!(stack("futex", &[lock, user]).wait(), Wait::ForLock);
    assert_eq!(on("/a", stack("fsync", &[user])).wait(), Wait::Deliberate);
    assert_eq!(stack("recvfrom", &[(Dependency, "redis", "get"), own]).wait(), Wait::Deliberate);
}

#[test]
fn with_none_of_the_users_frames_the_call_into_the_innermost_crate_is_blamed() {
    let (layer, entry) = ((Dependency, "layer", "poll"), (Dependency, "brotli", "compress"));
    for (library, inner) in [("brotli", "hash"), ("brotli", "match"), ("alloc", "free")] {
        let stack = stack("", &[(Dependency, library, inner), entry, entry, (Std, "", ""), layer]);
        assert_eq!(stack.culprit().unwrap().function(), "poll");
    }
}

#[test]
fn a_path_cannot_forge_a_line() {
    let stack = Stack { target: Some("/a\nb".into()), ..stack("read", &[]) };
    assert_eq!(stack.activity().unwrap(), r"in read on /a\nb");
}
