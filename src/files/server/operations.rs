//! What each request does: whether it is allowed, and the jobs that it gives the disk's pool.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::pin::Pin;

use rustix::fs::OFlags;

use super::receiving::Receiving;
use super::sending::Sending;
use super::{Shared, Stats};
use crate::files::store::{Cursor, Name, Store, TreeJob, checksum};
use crate::files::wire::{Operation, REVISION, Request, Response, Status, Usage, digest, mode};
use crate::files::{Disk, Token};

/// What a connection is doing.
pub(super) enum State {
    /// Waiting for a header.
    Idle,
    /// Keep the rest of this listing, and become idle.
    KeepCursor(Box<Cursor>),
    Receive(Box<Receiving>),
    /// Skipping this much of a refused upload.
    Discard(u64),
    Send(Sending),
    AwaitDisk(Pin<Box<dyn Future<Output = io::Result<Transition>> + Send>>),
    Close,
}

/// The response, if it is due, and what comes next.
pub(super) struct Transition(pub(super) Option<Response>, pub(super) State);

impl Transition {
    /// Answers a request for which nothing more will be sent or received.
    pub(super) fn answer(result: io::Result<Response>) -> Self {
        Self(Some(result.unwrap_or_else(|error| Response::failure(&error))), State::Idle)
    }

    pub(super) fn work(
        disk: Disk,
        job: impl FnOnce() -> io::Result<Self> + Send + 'static,
    ) -> Self {
        Self(None, State::AwaitDisk(Box::pin(async { disk.run(job).await? })))
    }

    /// Answers with the outcome of one job.
    fn answer_after(
        disk: Disk,
        job: impl FnOnce() -> io::Result<Response> + Send + 'static,
    ) -> Self {
        Self::work(disk, || Ok(Self::answer(job())))
    }

    /// For a job that opens a file, and whose error is the answer.
    fn after_opening(
        disk: Disk,
        job: impl FnOnce() -> io::Result<Self> + Clone + Send + 'static,
    ) -> Self {
        let work = async {
            Ok(disk.run_despite_leases(job).await.unwrap_or_else(|error| Self::answer(Err(error))))
        };
        Self(None, State::AwaitDisk(Box::pin(work)))
    }

    /// Refuses the request, and closes the connection.
    pub(super) fn last(status: Status, message: impl Into<String>) -> Self {
        Self(Some(Response::refusal(status, message)), State::Close)
    }
}

impl Shared {
    /// Whether this token may write; `None` if it may not even read.
    pub(super) fn may_write(&self, offered: &str) -> Option<bool> {
        let admits = |token: &Option<Token>| token.as_ref().map(|token| token.admits(offered));
        match (admits(&self.options.token), admits(&self.options.read_token)) {
            (None, None) | (Some(true), _) => Some(true),
            (_, Some(true)) => Some(false),
            _ => None,
        }
    }

    pub(super) fn begin(
        &self,
        request: &Request,
        may_write: bool,
        cursor: impl FnOnce() -> Option<Box<Cursor>>,
    ) -> Transition {
        let begun = match request.operation() {
            Operation::Ping => {
                Ok(Transition::answer(Ok(Response { revision: REVISION, ..Response::ok() })))
            }
            Operation::Upload => return self.upload(request, may_write),
            Operation::Download => self.download(request),
            Operation::Stat => self.stat(&request.name),
            Operation::Delete | Operation::Move | Operation::MakeDirectory if !may_write => {
                Err(read_only())
            }
            Operation::Digest if request.part && !may_write => Err(read_only()),
            Operation::Digest => self.digest(request),
            Operation::Move => self.rename(request),
            Operation::MakeDirectory => self.make_directory(request),
            Operation::Usage => Ok(Transition::answer(Ok(self.usage()))),
            Operation::Delete => self.delete(&request.name),
            Operation::List => self.list(request, cursor()),
            Operation::Unspecified => {
                let why = format!("the operation is missing or unknown: {}", request.operation);
                // There is no telling whether a body follows.
                let next = if request.size > 0 { State::Close } else { State::Idle };
                Ok(Transition(Some(Response::refusal(Status::Invalid, why)), next))
            }
        };
        begun.unwrap_or_else(|error| Transition::answer(Err(error)))
    }

    fn download(&self, request: &Request) -> io::Result<Transition> {
        let (name, disk) = (Name::parse(&request.name)?, self.disk.clone());
        let (offset, length) = (request.offset, request.length.unwrap_or(u64::MAX));
        let start = move |(file, whole): (File, Response)| {
            let range = cut(offset, length, whole.size);
            let response =
                Response { size: range.end - range.start, crc32: checksum::read(&file), ..whole };
            (response, Sending::new(file, range, disk))
        };
        if let Some(opened) =
            self.store.open_cached(&name, OFlags::RDONLY).filter(|opened| !opened.1.directory)
        {
            self.store.hit(&name);
            let (response, sending) = start(opened);
            return Ok(Transition(Some(response), State::Send(sending)));
        }
        let store = self.store.clone();
        let open = move || {
            let opened = store.open_file(&name);
            match &opened {
                Ok(_) => store.hit(&name),
                Err(error) if error.kind() == io::ErrorKind::NotFound => store.miss(),
                Err(_) => {}
            }
            let (response, mut sending) = start(opened?);
            sending.load().map(|()| Transition(Some(response), State::Send(sending)))
        };
        Ok(Transition::after_opening(self.disk.clone(), open))
    }

    pub(super) fn load(&self, mut sending: Sending) -> Transition {
        Transition::work(self.disk.clone(), || {
            sending.load().map(|()| Transition(None, State::Send(sending)))
        })
    }

    fn stat(&self, name: &str) -> io::Result<Transition> {
        let name = Name::parse(name)?;
        if let Some(opened) = self.store.open_cached(&name, OFlags::RDONLY) {
            return Ok(Transition::answer(Ok(describe_fully(&self.store, &name, opened))));
        }
        let store = self.store.clone();
        let stat = move || match store.open_file(&name) {
            Ok(opened) => Ok(describe_fully(&store, &name, opened)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(error),
            // A directory, or a file that the server may not read.
            Err(_) => store.stat(&name),
        };
        Ok(Transition::answer_after(self.disk.urgent(), stat))
    }

    fn digest(&self, request: &Request) -> io::Result<Transition> {
        let (name, store) = (Name::parse(&request.name)?, self.store.clone());
        let &Request { offset, length, key, part, .. } = request;
        let length = length.unwrap_or(u64::MAX).min(digest::LONGEST);
        let hash = move |file: &File, whole: Response| {
            let digest = digest::of_range(file, cut(offset, length, whole.size), key, |_| ())?;
            Ok(Transition::answer(Ok(Response { digest, ..whole })))
        };
        Ok(Transition::after_opening(self.disk.clone(), move || {
            if part {
                return store.open_part(&name).and_then(|(part, whole)| hash(part.file(), whole));
            }
            let (file, whole) = store.open_file(&name)?;
            // The client is about to rely on this file, in place of a transfer.
            store.used(&name);
            hash(&file, whole)
        }))
    }

    fn usage(&self) -> Response {
        let Stats {
            stored_bytes,
            stored_files,
            max_store_size,
            hits,
            misses,
            evictions,
            evicted_bytes,
            ..
        } = self.stats();
        let usage = Usage {
            stored_bytes,
            stored_files,
            max_store_size,
            hits,
            misses,
            evictions,
            evicted_bytes,
        };
        Response { usage: Some(usage), ..Response::ok() }
    }

    fn delete(&self, name: &str) -> io::Result<Transition> {
        let (name, store) = (Name::parse_entry(name)?, self.store.clone());
        let delete = move || store.delete(&name).map(|()| Response::ok());
        Ok(Transition::answer_after(self.disk.clone(), delete))
    }

    fn rename(&self, request: &Request) -> io::Result<Transition> {
        let (from, to) = (Name::parse_entry(&request.name)?, Name::parse_file(&request.to)?);
        let job = TreeJob::place(self.store.clone(), from, to, !request.if_absent);
        let moved = job.run(self.disk.clone());
        let answer = async { Ok(Transition::answer(moved.await.map(|_| Response::ok()))) };
        Ok(Transition(None, State::AwaitDisk(Box::pin(answer))))
    }

    fn make_directory(&self, request: &Request) -> io::Result<Transition> {
        let (name, store) = (Name::parse(&request.name)?, self.store.clone());
        let mode = mode::to_system(request.mode.unwrap_or(0o777) | 0o700);
        let make = move || store.make_directories(&name, mode).map(|()| Response::ok());
        Ok(Transition::answer_after(self.disk.clone(), make))
    }

    fn list(&self, request: &Request, cursor: Option<Box<Cursor>>) -> io::Result<Transition> {
        let (name, after, store) =
            (Name::parse(&request.name)?, request.after.clone(), self.store.clone());
        let list = move || match store.list(name, &after, cursor) {
            Ok((page, cursor)) => {
                Ok(Transition(Some(page), cursor.map_or(State::Idle, State::KeepCursor)))
            }
            Err(error) => Ok(Transition::answer(Err(error))),
        };
        Ok(Transition::work(self.disk.urgent(), list))
    }
}

/// The answer to STAT, which counts as a use of a file.
fn describe_fully(store: &Store, name: &Name, (file, description): (File, Response)) -> Response {
    if description.directory {
        return description;
    }
    store.used(name);
    Response { crc32: checksum::read(&file), ..description }
}

/// The part of a requested range that a file of `size` bytes has.
fn cut(offset: u64, length: u64, size: u64) -> Range<u64> {
    offset.min(size)..offset.saturating_add(length).min(size)
}

pub(super) fn read_only() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "this token cannot upload or delete")
}
