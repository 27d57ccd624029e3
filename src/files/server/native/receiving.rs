//! An upload's body: gathered into chunks, each of which is one job for the disk's pool.

use std::io;

use super::operations::{State, Transition, invalid, is_partial, read_only};
use crate::files::CHUNK;
use crate::files::disk::DropOnPool;
use crate::files::server::Shared;
use crate::files::server::buffers::Share;
use crate::files::store::{Condition, Incoming, Name, Resume, Upload};
use crate::files::wire::{Request, Response, Status};

pub(super) struct Receiving {
    incoming: DropOnPool<Incoming>,
    chunk: Vec<u8>,
    /// Not yet received.
    left: u64,
    _share: Share,
}

impl Shared {
    pub(super) fn upload(&self, request: &Request, may_write: bool) -> Transition {
        let size = request.size.saturating_add(if request.part { request.offset } else { 0 });
        if let Err(error) = self.store.check_size(size) {
            return Transition::last(Status::TooLarge, error.to_string());
        }
        let begun = if may_write { self.begin_upload(request, size) } else { Err(read_only()) };
        match begun {
            Ok(body) => self.receive(Box::new(body), &[]).1,
            Err(error) => refuse(&error, request.size),
        }
    }

    /// `size` is the whole file's.
    fn begin_upload(&self, request: &Request, size: u64) -> io::Result<Receiving> {
        if is_partial(request) && !request.part {
            return Err(invalid("an upload replaces the whole file, so a range needs `part`"));
        }
        let &Request { offset: len, part_crc32: crc32, part_version: version, .. } = request;
        let upload = Upload {
            name: Name::parse_file(&request.name)?,
            condition: if request.if_absent { Condition::absent() } else { Condition::default() },
            announced: size,
            crc32: request.crc32,
            mode: request.mode,
            modified: None,
            resume: request.part.then_some(Resume { len, crc32, version }),
        };
        Ok(Receiving {
            _share: self.buffers.for_upload(request.size)?,
            incoming: DropOnPool::new(Incoming::new(self.store.clone(), upload), self.disk.clone()),
            chunk: Vec::new(),
            left: request.size,
        })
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
        let written = self.disk.clone().drive(async { Ok(body.write().await) });
        (taken, Transition(None, State::AwaitDisk(Box::pin(written))))
    }
}

impl Receiving {
    async fn write(mut self: Box<Self>) -> Transition {
        if self.left == 0 {
            let stored = self.incoming.into_inner().finish(&self.chunk).await;
            return Transition::answer(
                stored.map(|it| Response { size: it.size, ..Response::ok() }),
            );
        }
        if let Err(error) = self.incoming.write(&self.chunk).await {
            drop(self.incoming.into_inner());
            return refuse(&error, self.left);
        }
        self.chunk.clear();
        Transition(None, State::Receive(self))
    }
}

fn refuse(error: &io::Error, unread: u64) -> Transition {
    let next = if unread > 0 { State::Discard(unread) } else { State::Idle };
    Transition(Some(Response::failure(error)), next)
}
