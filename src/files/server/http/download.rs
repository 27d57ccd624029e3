//! GET and HEAD. A cached file is answered on the spot, with no trip to the pool.

use std::fs::File;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};
use rustix::fs::OFlags;

use super::body::Rest;
use super::conditions::{Conditions, etag, http_date};
use super::{Answer, Count, Exchange, HttpBody, Refusal, empty};
use crate::files::server::sending::{Piece, Sending};
use crate::files::store::Name;
use crate::files::wire::Response as Description;
use crate::files::{CHUNK, Disk};
use crate::http::FileQueue;
use crate::server::file_range::FileRange;
use crate::sys;

const _: () = assert!(CHUNK <= FileQueue::LONGEST);

/// The part of a file that has yet to be sent.
pub(super) struct Download {
    sending: Sending,
    disk: Disk,
    /// `None` if the file must be copied.
    files: Option<FileQueue>,
}

impl Exchange<'_> {
    pub(super) async fn download(&self) -> Answer {
        let (name, store) = (Name::parse(&self.path()?)?, &self.shared.store);
        let opened = match self.head.method {
            Method::HEAD => self.stat(&name).await.map(|found| (None, found)),
            _ => self.open(&name).await.map(|(file, found)| (Some(file), found)),
        };
        match opened {
            Ok((file, found)) if !found.directory => {
                store.hit(&name);
                self.send(file, &found)
            }
            Err(error) if error.kind() != io::ErrorKind::IsADirectory => {
                if error.kind() == io::ErrorKind::NotFound {
                    store.miss();
                }
                Err(error.into())
            }
            _ => Box::pin(self.list_as_page(name)).await,
        }
    }

    pub(super) async fn stat(&self, name: &Name) -> io::Result<Description> {
        if let Some((_, found)) = self.shared.store.open_cached(name, sys::OPEN_TO_INSPECT) {
            return Ok(found);
        }
        let (store, name) = (self.shared.store.clone(), name.clone());
        Box::pin(self.shared.disk.urgent().run(move || store.stat(&name))).await?
    }

    async fn open(&self, name: &Name) -> io::Result<(File, Description)> {
        if let Some(opened) = self.shared.store.open_cached(name, OFlags::RDONLY) {
            return Ok(opened);
        }
        let (store, name) = (self.shared.store.clone(), name.clone());
        Box::pin(self.shared.disk.clone().run_despite_leases(move || store.open_file(&name))).await
    }

    /// For HEAD there is no `file`.
    fn send(&self, file: Option<File>, found: &Description) -> Answer {
        let (tag, date) = (value(etag(found.version)), http_date(found.modified_unix_ms));
        if !Conditions::of(&self.head.headers).check_read(found)? {
            let mut response = empty(StatusCode::NOT_MODIFIED);
            response.headers_mut().insert(header::ETAG, tag);
            return Ok(response);
        }
        let is_same_file =
            || self.head.headers.get(header::IF_RANGE).is_none_or(|it| it == tag || it == date);
        let asked = self.header(header::RANGE).filter(|_| file.is_some() && is_same_file());
        let part = asked.and_then(|asked| parse_range(asked, found.size));
        if part.as_ref().is_some_and(Range::is_empty) {
            let why = format!("the file has {} bytes", found.size);
            let refusal = Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
            return Err(
                refusal.with(header::CONTENT_RANGE, value(format!("bytes */{}", found.size)))
            );
        }
        let range = part.clone().unwrap_or(0..found.size);
        let len = range.end - range.start;
        let body = file.map_or_else(HttpBody::default, |file| {
            self.count(Count::Downloads, 1);
            self.count(Count::SentBytes, len);
            let disk = self.shared.disk.clone();
            let files = self.connection().and_then(|connection| connection.files.clone());
            let download =
                Download { sending: Sending::new(file, range, disk.clone()), disk, files };
            HttpBody::new(download.rest(), Some(len))
        });

        // Whatever its name, so that no browser shows it as a page.
        let mut response = body.respond("application/octet-stream");
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_LENGTH, len.into());
        headers.insert(header::ETAG, tag);
        headers.insert(header::LAST_MODIFIED, date);
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        if let Some(Range { start, end }) = part {
            let part = format!("bytes {start}-{}/{}", end - 1, found.size);
            headers.insert(header::CONTENT_RANGE, value(part));
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        Ok(response)
    }
}

impl Download {
    /// The next bytes, or none if they must come from the disk, and what follows them.
    pub(super) fn next(mut self) -> (Bytes, Rest) {
        match self.sending.next(self.files.is_some()) {
            Some(Piece::Bytes(bytes)) => (bytes.into(), self.rest()),
            Some(Piece::Range(offset, len)) => {
                let range = FileRange { file: Box::new(self.sending.file()), offset, len };
                (self.files.as_ref().expect("it asked for a range").push(range), self.rest())
            }
            None => {
                let disk = self.disk.clone();
                let load = move || self.sending.load().map(|()| (Bytes::new(), self.rest()));
                (Bytes::new(), Rest::Later(Box::pin(async { disk.run(load).await? })))
            }
        }
    }

    fn rest(self) -> Rest {
        if self.sending.remaining() == 0 { Rest::Nothing } else { Rest::File(self) }
    }
}

/// The bytes that a `Range` header asks for, which are none if they lie past the end. `None` means
/// that the whole file is sent: the header is malformed, or asks for several ranges.
///
/// Not `headers`' own, which refuses a suffix that is longer than the file.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    let (first, last) = header.strip_prefix("bytes=")?.trim().split_once('-')?;
    if first.is_empty() {
        return (size > 0).then_some(size.saturating_sub(last.parse().ok()?)..size);
    }
    let first = first.parse::<u64>().ok()?;
    let last = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
    (first <= last).then(|| first..last.saturating_add(1).min(size))
}

fn value(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("it is printable ASCII")
}
