//! An upload's body: gathered into chunks, each of which is one job for the disk's pool.

use super::Shared;
use super::operations::{State, Transition, read_only};
use crate::files::CHUNK;
use crate::files::disk::DropOnPool;
use crate::files::store::{Incoming, Name, Resume};
use crate::files::wire::{Request, Response, Status, mode};

pub(super) struct Receiving {
    incoming: DropOnPool<Incoming>,
    chunk: Vec<u8>,
    /// Not yet received.
    left: u64,
}

impl Shared {
    pub(super) fn upload(&self, request: &Request, may_write: bool) -> Transition {
        let &Request { size, offset, part_crc32, part_version, .. } = request;
        let resume = request.part.then_some(Resume {
            len: offset,
            crc32: part_crc32,
            version: part_version,
        });
        if let Err(error) = self.check_size(size.saturating_add(resume.map_or(0, |it| it.len))) {
            return Transition::last(Status::TooLarge, error.to_string());
        }
        let name = if may_write { Name::parse_file(&request.name) } else { Err(read_only()) };
        let name = match name {
            Ok(name) => name,
            Err(error) => return refuse(Response::failure(&error), size),
        };
        let incoming = Incoming::new(self.store.clone(), name, request.crc32, request.if_absent)
            .mode(request.mode.unwrap_or(mode::DEFAULT));
        let incoming = resume.into_iter().fold(incoming, Incoming::resume);
        let incoming = DropOnPool::new(incoming, self.disk.clone());
        self.receive(Box::new(Receiving { incoming, chunk: Vec::new(), left: size }), &[]).1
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
                    stored.map(|stored| Response { size: stored.size, ..Response::ok() }),
                ));
            }
            if let Err(error) = body.incoming.write(&body.chunk) {
                drop(body.incoming.into_inner());
                return Ok(refuse(Response::failure(&error), body.left));
            }
            body.chunk.clear();
            Ok(Transition(None, State::Receive(body)))
        };
        (taken, Transition::work(self.disk.clone(), write))
    }
}

fn refuse(response: Response, unread: u64) -> Transition {
    Transition(Some(response), if unread > 0 { State::Discard(unread) } else { State::Idle })
}
