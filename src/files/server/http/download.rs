//! GET and HEAD. A cached file is answered on the spot, with no trip to the pool.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};

use super::body::Rest;
use super::conditions::{etag, last_modified};
use super::{Answer, Exchange, HttpBody, Refusal, bazel, empty};
use crate::files::server::sending::{Piece, Sending};
use crate::files::store::{Check, Found, Name, Need};
use crate::files::{CHUNK, Disk};
use crate::http::FileQueue;
use crate::server::file_range::FileRange;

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
        let name = Name::parse(&self.path()?)?;
        let mut found = self.find(&name, self.head.method == Method::GET).await;
        if self.shared.store.is_bounded()
            && let Some(outputs) = bazel::outputs_of(&name)
        {
            found = Box::pin(self.with_outputs(found, outputs)).await;
        }
        self.shared.count_lookup(&found);
        match found? {
            found if !found.description.is_folder => self.send(found).await,
            _ if self.ends_in_slash() => Box::pin(self.list_as_page(name)).await,
            // A client that wants a file must not be given a page.
            _ => {
                let mut response = empty(StatusCode::MOVED_PERMANENTLY);
                response.headers_mut().insert(header::LOCATION, value(self.href(&name, true)));
                Ok(response)
            }
        }
    }

    pub(super) async fn find(&self, name: &Name, contents: bool) -> io::Result<Found> {
        let need = Need { contents, for_cache: true };
        match self.shared.store.find_cached(name, need) {
            Some(found) => Ok(found),
            None => Box::pin(self.shared.find_on_disk(name.clone(), need)).await,
        }
    }

    async fn with_outputs(&self, result: io::Result<Found>, outputs: String) -> io::Result<Found> {
        let (result, service) = (result?, self.shared.clone());
        let used =
            async move { bazel::use_outputs(&service, &result, &outputs).await.map(|()| result) };
        self.shared.disk.clone().drive(used).await
    }

    async fn send(&self, found: Found) -> Answer {
        let size = found.description.size;
        let (tag, date) = (value(etag(found.description.version)), last_modified(&found));
        if !self.is_wanted(&found)? {
            let mut response = empty(StatusCode::NOT_MODIFIED);
            response.headers_mut().insert(header::ETAG, tag);
            return Ok(response);
        }
        let is_get = self.head.method == Method::GET;
        let asked = self.header(header::RANGE).filter(|_| is_get && self.is_same_file(&found));
        let part = asked.and_then(|asked| parse_range(asked, size));
        if part.as_ref().is_some_and(Range::is_empty) {
            let why = format!("the file has {size} bytes");
            let refusal = Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
            return Err(refusal.with(header::CONTENT_RANGE, value(format!("bytes */{size}"))));
        }
        let range = part.clone().unwrap_or(0..size);
        let len = range.end - range.start;
        let body = if is_get { self.body(found, range).await? } else { HttpBody::default() };

        // Whatever its name, so that no browser shows it as a page.
        let mut response = body.respond("application/octet-stream");
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_LENGTH, len.into());
        headers.insert(header::ETAG, tag);
        headers.insert(header::LAST_MODIFIED, date);
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        if let Some(Range { start, end }) = part {
            let part = format!("bytes {start}-{}/{size}", end - 1);
            headers.insert(header::CONTENT_RANGE, value(part));
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        Ok(response)
    }

    /// The whole of a file is checked as it is sent. The first chunk is read now, so that damage to a small
    /// file has a status. A larger one's response is cut short.
    async fn body(&self, found: Found, range: Range<u64>) -> io::Result<HttpBody> {
        let (len, disk) = (range.end - range.start, self.shared.disk.clone());
        let is_whole = len == found.description.size;
        let check = if is_whole { Check::new(&self.shared.store, &found) } else { None };
        let mut sending = Sending::new(self.shared, found.into_file()?.0, range)?;
        if let Some(check) = check {
            sending = sending.checked_by(check);
            if !sending.load_cached()? {
                sending = Box::pin(sending.load(disk.clone())).await?;
            }
        }
        self.shared.count_download(len);
        let files = self.connection().and_then(|connection| connection.files.clone());
        Ok(HttpBody::new(Download { sending, disk, files }.rest(), Some(len)))
    }
}

impl Download {
    /// The next bytes, or none if they must come from the disk, and what follows them.
    pub(super) fn next(mut self) -> io::Result<(Bytes, Rest)> {
        Ok(match self.sending.next(self.files.is_some())? {
            Some(Piece::Bytes(bytes)) => (bytes, self.rest()),
            Some(Piece::Range(offset, len)) => {
                let range = FileRange { file: Box::new(self.sending.file()), offset, len };
                (self.files.as_ref().expect("it asked for a range").push(range), self.rest())
            }
            None => {
                let load = async move {
                    let sending = self.sending.load(self.disk.clone()).await?;
                    Ok((Bytes::new(), Self { sending, ..self }.rest()))
                };
                (Bytes::new(), Rest::Later(Box::pin(load)))
            }
        })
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
