//! `AsyncFd`. On a paused clock, a timeout says exactly that a wait would have gone on for ever.

use std::fs::File;
use std::future::poll_fn;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::sync::Arc;

use overspill::io::Interest;
use overspill::io::unix::AsyncFd;
use overspill::task::JoinSet;
use overspill::time::{sleep, timeout};
use overspill::{Runtime, spawn};
use rustix::event::{EventfdFlags, eventfd};

use crate::common::{MS, finish, pattern, runtime};

fn pipe() -> (PipeReader, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&reader, true).unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    (reader, writer)
}

async fn waits<T>(future: impl Future<Output = T>) -> bool {
    timeout(MS, future).await.is_err()
}

#[overspill::test(workers = 2)]
async fn a_pipe_carries_more_than_it_holds() -> io::Result<()> {
    let ((reader, writer), sent) = (pipe(), pattern(3 << 20));
    let (mut reader, mut writer) = (AsyncFd::new(reader)?, AsyncFd::new(writer)?);
    let writing = spawn(async move {
        let mut rest = &pattern(3 << 20)[..];
        while !rest.is_empty() {
            rest = &rest[writer.async_io_mut(Interest::WRITABLE, |it| it.write(rest)).await?..];
        }
        io::Result::Ok(())
    });
    let (mut received, mut buffer) = (Vec::new(), [0; 5000]);
    loop {
        match reader.readable_mut().await?.try_io(|it| it.get_mut().read(&mut buffer)) {
            Ok(Ok(0)) => break,
            Ok(read) => received.extend_from_slice(&buffer[..read?]),
            Err(_would_block) => {}
        }
    }
    assert!(received == sent);
    writing.await?
}

#[overspill::test(start_paused = true)]
async fn it_is_ready_from_an_event_until_a_call_would_block() -> io::Result<()> {
    let (reader, mut writer) = pipe();
    let reader = AsyncFd::new(reader)?;
    let read = |it: &AsyncFd<PipeReader>| it.get_ref().read(&mut [0; 16]);
    assert!(waits(reader.readable()).await);
    writer.write_all(b"abc")?;
    reader.readable().await?.retain_ready();
    // A short read proves nothing of a descriptor that may give one message at a time.
    assert_eq!(poll_fn(|cx| reader.poll_read_ready(cx)).await?.try_io(read).unwrap()?, 3);
    assert!(reader.readable().await?.try_io(read).is_err());
    assert!(waits(reader.readable()).await);

    writer.write_all(b"d")?;
    assert!(!waits(reader.readable()).await);
    let read = || reader.try_io(Interest::READABLE, |mut it| it.read(&mut [0; 16]));
    assert_eq!((read()?, read().unwrap_err().kind()), (1, ErrorKind::WouldBlock));
    assert!(waits(reader.readable()).await);
    Ok(())
}

#[overspill::test(start_paused = true)]
async fn clearing_loses_neither_a_later_event_nor_a_hang_up() -> io::Result<()> {
    let (reader, mut writer) = pipe();
    writer.write_all(b"a")?;
    let reader = AsyncFd::new(reader)?;
    let mut guard = reader.readable().await?;
    assert_eq!(guard.get_inner().read(&mut [0; 16])?, 1);
    writer.write_all(b"b")?;
    drop(writer);
    sleep(MS).await;
    guard.clear_ready();
    for expected in [1, 0, 0] {
        let mut guard = timeout(MS, reader.readable()).await??;
        assert_eq!(guard.get_inner().read(&mut [0; 16])?, expected);
        guard.clear_ready();
    }
    Ok(())
}

#[overspill::test(start_paused = true)]
async fn a_writer_learns_that_the_reader_has_gone() -> io::Result<()> {
    let (reader, writer) = pipe();
    let writer = AsyncFd::with_interest(writer, Interest::WRITABLE)?;
    let write = || writer.async_io(Interest::WRITABLE, |mut it| it.write(&[0; 4096]));
    while !waits(write()).await {}
    assert!(waits(poll_fn(|cx| writer.poll_write_ready(cx))).await);
    drop(reader);
    assert_eq!(timeout(MS, write()).await?.unwrap_err().kind(), ErrorKind::BrokenPipe);
    Ok(())
}

#[overspill::test(start_paused = true, workers = 3)]
async fn many_tasks_wait_for_one_eventfd() -> io::Result<()> {
    let counter = eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE)?;
    let counter = Arc::new(AsyncFd::new(File::from(counter))?);
    let take = async |counter: Arc<AsyncFd<File>>| {
        while counter.readable().await.unwrap().try_io(|it| it.get_ref().read(&mut [0; 8])).is_err()
        {
        }
    };
    let mut takers = JoinSet::from_iter((0..20).map(|_| take(counter.clone())));
    for count in [1u64, 12, 7] {
        assert!(waits(takers.join_next()).await);
        counter.get_ref().write_all(&count.to_ne_bytes())?;
        for _ in 0..count {
            timeout(MS, takers.join_next()).await?.unwrap()?;
        }
    }
    Ok(())
}

#[test]
fn a_descriptor_that_is_always_ready_does_not_keep_its_worker() {
    let runtime = Runtime::builder().workers(1).spill_over(false).build().unwrap();
    let task = runtime.spawn(async {
        let (_reader, writer) = pipe();
        let writer = AsyncFd::new(writer).unwrap();
        writer.writable().await.unwrap().retain_ready();
        let other = spawn(async {});
        while !other.is_finished() {
            writer.writable().await.unwrap().retain_ready();
        }
    });
    finish(task).unwrap();
}

#[overspill::test(start_paused = true, workers = 1)]
async fn it_can_be_registered_again_once_it_is_out_but_not_before() -> io::Result<()> {
    let (reader, mut writer) = pipe();
    let first = AsyncFd::new(AsyncFd::new(Arc::new(reader))?.into_inner())?;
    assert_eq!(AsyncFd::new(first.get_ref().clone()).unwrap_err().kind(), ErrorKind::AlreadyExists);
    writer.write_all(b"a")?;
    assert!(!waits(first.readable()).await);
    Ok(())
}

#[test]
fn a_wait_that_could_never_end_is_an_error() {
    let (reader, _writer) = pipe();
    let orphan = runtime(1).block_on(async {
        let error = AsyncFd::new(tempfile::tempfile().unwrap()).unwrap_err();
        assert!(error.to_string().contains("for a regular file"), "{error}");

        let reader = AsyncFd::with_interest(reader, Interest::READABLE).unwrap();
        assert!(reader.writable().await.unwrap_err().to_string().contains("lacks WRITABLE"));
        let both = reader.async_io(Interest::READABLE | Interest::WRITABLE, |_| Ok(()));
        assert!(both.await.unwrap_err().to_string().contains("one direction"));
        reader
    });
    assert!(finish(orphan.readable()).unwrap_err().to_string().contains("shut down"));
    assert!(AsyncFd::new(pipe().0).unwrap_err().to_string().contains("no overspill runtime"));
}
