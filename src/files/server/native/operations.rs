//! Each request as an operation of the store's, and its outcome as a response.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use super::receiving::Receiving;
use crate::files::server::Shared;
use crate::files::server::sending::Sending;
use crate::files::store::{
    self, Condition, Cursor, Description, Found, Name, Need, Page, Parents, Reach, Replace,
    Transfer, checksum,
};
use crate::files::wire::{
    Entry, LONGEST_RESPONSE, Operation, REVISION, Request, Response, Status, Usage,
};
use crate::files::{digest, mode};

const CONTENTS: Need = Need { contents: true, for_cache: false };
const DESCRIPTION: Need = Need { contents: false, for_cache: false };

/// The most that an entry takes in JSON besides its name. Each byte of the name can take six, escaped.
const ENTRY_OVERHEAD: usize = 128;
const _: () =
    assert!(6 * Page::MOST_BYTES + (Page::MOST_ENTRIES + 1) * ENTRY_OVERHEAD <= LONGEST_RESPONSE);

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
    /// An error ends the connection.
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

    /// Goes on as `work` says. Its error is the answer.
    pub(super) fn after(work: impl Future<Output = io::Result<Self>> + Send + 'static) -> Self {
        let work = async { Ok(work.await.unwrap_or_else(|error| Self::answer(Err(error)))) };
        Self(None, State::AwaitDisk(Box::pin(work)))
    }

    /// Answers `OK` once `work` is done.
    fn ok_after<T>(work: impl Future<Output = io::Result<T>> + Send + 'static) -> Self {
        Self::after(async { work.await.map(|_| Self::answer(Ok(Response::ok()))) })
    }

    /// Refuses the request, and closes the connection.
    pub(super) fn last(status: Status, message: impl Into<String>) -> Self {
        Self(Some(Response::refusal(status, message)), State::Close)
    }
}

impl Shared {
    pub(super) fn begin(
        self: &Arc<Self>,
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
            Operation::Delete | Operation::Move if is_partial(request) => {
                Err(invalid("a whole file is removed or moved, so no range or part can be given"))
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

    fn download(self: &Arc<Self>, request: &Request) -> io::Result<Transition> {
        let name = Name::parse(&request.name)?;
        let (offset, length) = (request.offset, request.length.unwrap_or(u64::MAX));
        let start = move |service: &Self, found: io::Result<Found>| {
            service.count_lookup(&found);
            let (file, whole) = found?.into_file()?;
            let range = cut(offset, length, whole.size);
            let (size, crc32) = (range.end - range.start, checksum::read(&file));
            let sending = Sending::new(service, file, range)?;
            Ok(Transition(Some(Response { size, crc32, ..describe(whole) }), State::Send(sending)))
        };
        if let Some(found) = self.store.find_cached(&name, CONTENTS) {
            return start(self, Ok(found));
        }
        let service = self.clone();
        Ok(Transition::after(async move {
            let found = service.find_on_disk(name, CONTENTS).await;
            start(&service, found)
        }))
    }

    pub(super) fn load(&self, sending: Sending) -> Transition {
        let loaded = sending.load(self.disk.clone());
        let next = async { Ok(Transition(None, State::Send(loaded.await?))) };
        Transition(None, State::AwaitDisk(Box::pin(next)))
    }

    fn stat(&self, name: &str) -> io::Result<Transition> {
        let name = Name::parse(name)?;
        let answer = |found: Found| {
            let crc32 = found.file.as_ref().and_then(checksum::read);
            Transition::answer(Ok(Response { crc32, ..describe(found.description) }))
        };
        if let Some(found) = self.store.find_cached(&name, DESCRIPTION) {
            return Ok(answer(found));
        }
        let found = self.find_on_disk(name, DESCRIPTION);
        Ok(Transition::after(async move { found.await.map(answer) }))
    }

    fn digest(self: &Arc<Self>, request: &Request) -> io::Result<Transition> {
        let (name, service) = (Name::parse(&request.name)?, self.clone());
        let &Request { offset, length, key, part, .. } = request;
        let length = length.unwrap_or(u64::MAX).min(digest::LONGEST);
        let hash = move |file: &File, whole: Description| {
            let digest = digest::of_range(file, cut(offset, length, whole.size), key, |_| ())?;
            Ok(Transition::answer(Ok(Response { digest, ..describe(whole) })))
        };
        Ok(Transition::after(async move {
            let (store, disk) = (service.store.clone(), service.disk.clone());
            if part {
                let hash = move || store.open_part(&name).and_then(|it| hash(it.0.file(), it.1));
                return disk.run(hash).await?;
            }
            let found = match store.find_cached(&name, CONTENTS) {
                Some(found) => found,
                None => service.find_on_disk(name, CONTENTS).await?,
            };
            disk.run(move || found.into_file().and_then(|(file, whole)| hash(&file, whole))).await?
        }))
    }

    fn usage(&self) -> Response {
        let stats = self.stats();
        let usage = Usage {
            stored_bytes: stats.stored_bytes,
            stored_files: stats.stored_files,
            max_store_size: stats.max_store_size,
            hits: stats.hits,
            misses: stats.misses,
            evictions: stats.evictions,
            evicted_bytes: stats.evicted_bytes,
        };
        Response { usage: Some(usage), ..Response::ok() }
    }

    fn delete(&self, name: &str) -> io::Result<Transition> {
        let name = Name::parse_entry(name)?;
        Ok(Transition::ok_after(self.run(async move |store| {
            store.remove(&name, Reach::Itself, &Condition::default()).await
        })))
    }

    fn rename(&self, request: &Request) -> io::Result<Transition> {
        let transfer = Transfer {
            from: Name::parse_entry(&request.name)?,
            to: Name::parse_file(&request.to)?,
            condition: Condition::default(),
            reach: Reach::Everything,
            replace: if request.if_absent { Replace::Nothing } else { Replace::File },
            parents: Parents::Make,
        };
        Ok(Transition::ok_after(self.run(async move |store| store.rename(&transfer).await)))
    }

    fn make_directory(&self, request: &Request) -> io::Result<Transition> {
        let name = Name::parse(&request.name)?;
        let mode = mode::to_system(request.mode.unwrap_or(0o777) | 0o700);
        Ok(Transition::ok_after(self.run(async move |store| {
            match store.make_folder(&name, mode, Parents::Make, &Condition::default()).await? {
                Some(other) if !other.is_folder => Err(invalid("a file has the name")),
                _ => Ok(()),
            }
        })))
    }

    fn list(&self, request: &Request, cursor: Option<Box<Cursor>>) -> io::Result<Transition> {
        let (name, after, store) =
            (Name::parse(&request.name)?, request.after.clone(), self.store.clone());
        Ok(Transition::after(self.disk.urgent().drive(async move {
            let Page { entries, rest } = store.list(name, &after, cursor).await?;
            let entries = Vec::from_iter(entries.into_iter().map(entry));
            let page = Response { entries, more: rest.is_some(), ..Response::ok() };
            Ok(Transition(Some(page), rest.map_or(State::Idle, State::KeepCursor)))
        })))
    }
}

fn describe(found: Description) -> Response {
    let Description { size, version, modified_unix_ms, is_folder: directory, mode } = found;
    Response { size, version, modified_unix_ms, directory, mode: Some(mode), ..Response::ok() }
}

fn entry(store::Entry { name, description }: store::Entry) -> Entry {
    let Description { size, modified_unix_ms, is_folder: directory, mode, .. } = description;
    Entry { name, size, directory, modified_unix_ms, mode: Some(mode) }
}

/// The part of a requested range that a file of `size` bytes has.
fn cut(offset: u64, length: u64, size: u64) -> Range<u64> {
    offset.min(size)..offset.saturating_add(length).min(size)
}

/// Whether it speaks of less than the whole file.
pub(super) fn is_partial(request: &Request) -> bool {
    request.offset > 0 || request.length.is_some() || request.part
}

pub(super) fn read_only() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "this token cannot upload or delete")
}

pub(super) fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
