//! What each request does: whether it is allowed, and the jobs that it gives the disk's pool.

use std::fs::File;
use std::io;
use std::pin::Pin;

use rustix::fs::OFlags;

use super::Shared;
use super::sending::Sending;
use crate::files::disk::DropOnPool;
use crate::files::store::{Cursor, Incoming, Name};
use crate::files::wire::{Operation, Request, Response, Status};
use crate::files::{CHUNK, Disk, Token};
use crate::sys;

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

pub(super) struct Receiving {
    incoming: DropOnPool<Incoming>,
    chunk: Vec<u8>,
    size: u64,
    /// Not yet received.
    left: u64,
}

impl Transition {
    /// Answers a request for which nothing more will be sent or received.
    fn answer(result: io::Result<Response>) -> Self {
        Self(Some(result.unwrap_or_else(|error| Response::failure(&error))), State::Idle)
    }

    fn work(disk: Disk, job: impl FnOnce() -> io::Result<Self> + Send + 'static) -> Self {
        Self(None, State::AwaitDisk(Box::pin(async { disk.run(job).await? })))
    }

    /// Refuses the request, and closes the connection.
    pub(super) fn last(status: Status, message: impl Into<String>) -> Self {
        Self(Some(Response::refusal(status, message)), State::Close)
    }

    fn refuse_upload(response: Response, unread: u64) -> Self {
        Self(Some(response), if unread > 0 { State::Discard(unread) } else { State::Idle })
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
            Operation::Ping => Ok(Transition::answer(Ok(Response::ok()))),
            Operation::Upload => return self.upload(request, may_write),
            Operation::Download => self.download(request),
            Operation::Stat => self.stat(&request.name),
            Operation::Delete if !may_write => Err(read_only()),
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

    fn upload(&self, request: &Request, may_write: bool) -> Transition {
        let (size, limit) = (request.size, self.options.max_file_size);
        if size > limit {
            return Transition::last(
                Status::TooLarge,
                format!("the file has {size} bytes, and may have {limit}"),
            );
        }
        let name = if may_write { Name::parse_file(&request.name) } else { Err(read_only()) };
        match name {
            Ok(name) => {
                let incoming =
                    Incoming::new(self.store.clone(), name, request.crc32, request.if_absent);
                let incoming = DropOnPool::new(incoming, self.disk.clone());
                self.receive(
                    Box::new(Receiving { incoming, chunk: Vec::new(), size, left: size }),
                    &[],
                )
                .1
            }
            Err(error) => Transition::refuse_upload(Response::failure(&error), size),
        }
    }

    /// Takes what it can of `data`, and says how much. An upload of up to one chunk is a single job.
    pub(super) fn receive(&self, mut body: Box<Receiving>, data: &[u8]) -> (usize, Transition) {
        let room = body.left.min((CHUNK - body.chunk.len()) as u64) as usize;
        let taken = room.min(data.len());
        if taken > 0 {
            body.chunk.reserve_exact(room);
            body.chunk.extend_from_slice(&data[..taken]);
            body.left -= taken as u64;
        }
        if taken < room {
            return (taken, Transition(None, State::Receive(body)));
        }
        let write = move || {
            if body.left == 0 {
                let stored = body.incoming.into_inner().finish(&body.chunk);
                return Ok(Transition::answer(
                    stored.map(|()| Response { size: body.size, ..Response::ok() }),
                ));
            }
            if let Err(error) = body.incoming.write(&body.chunk) {
                drop(body.incoming.into_inner());
                return Ok(Transition::refuse_upload(Response::failure(&error), body.left));
            }
            body.chunk.clear();
            Ok(Transition(None, State::Receive(body)))
        };
        (taken, Transition::work(self.disk.clone(), write))
    }

    fn download(&self, request: &Request) -> io::Result<Transition> {
        let (name, disk) = (Name::parse(&request.name)?, self.disk.clone());
        let (offset, length) = (request.offset, request.length.unwrap_or(u64::MAX));
        let start = move |(file, whole): (File, Response)| {
            let range = offset.min(whole.size)..offset.saturating_add(length).min(whole.size);
            let response = Response { size: range.end - range.start, ..whole };
            (response, Sending::new(file, range, disk))
        };
        if let Some(opened) =
            self.store.open_cached(&name, OFlags::RDONLY).filter(|opened| !opened.1.directory)
        {
            let (response, sending) = start(opened);
            return Ok(Transition(Some(response), State::Send(sending)));
        }
        let store = self.store.clone();
        let open = move || {
            let (response, mut sending) = start(store.open_file(&name)?);
            sending.load().map(|()| Transition(Some(response), State::Send(sending)))
        };
        Ok(Transition::work(self.disk.clone(), || {
            Ok(open().unwrap_or_else(|error| Transition::answer(Err(error))))
        }))
    }

    pub(super) fn load(&self, mut sending: Sending) -> Transition {
        Transition::work(self.disk.clone(), || {
            sending.load().map(|()| Transition(None, State::Send(sending)))
        })
    }

    fn stat(&self, name: &str) -> io::Result<Transition> {
        let name = Name::parse(name)?;
        if let Some((_, description)) = self.store.open_cached(&name, sys::OPEN_TO_INSPECT) {
            return Ok(Transition::answer(Ok(description)));
        }
        let store = self.store.clone();
        let stat = move || Ok(Transition::answer(store.stat(&name)));
        Ok(Transition::work(self.disk.urgent(), stat))
    }

    fn delete(&self, name: &str) -> io::Result<Transition> {
        let (name, store) = (Name::parse_entry(name)?, self.store.clone());
        let delete = move || Ok(Transition::answer(store.delete(&name).map(|()| Response::ok())));
        Ok(Transition::work(self.disk.clone(), delete))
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

fn read_only() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "this token cannot upload or delete")
}
