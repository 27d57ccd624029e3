//! PUT, and the reading of any request's body.

use std::error::Error;
use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Body;
use hyper::header::EXPECT;

use super::digests::Digests;
use super::{Answer, Exchange, Refusal, stored};
use crate::files::disk::DropOnPool;
use crate::files::server::MIN_PROGRESS;
use crate::files::store::{Incoming, Name, Stored, Upload};
use crate::files::{CHUNK, LOG};
use crate::runtime::Handle;
use crate::{clock, time};

/// What the service asks of a request's body, under one name.
pub(super) trait RequestBody:
    Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send
{
}

impl<B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send> RequestBody for B {}

struct Receiving {
    incoming: DropOnPool<Incoming>,
    digests: Digests,
}

/// These run on the pool.
impl Receiving {
    async fn write(mut self, chunk: Bytes) -> io::Result<Self> {
        self.digests.update(&chunk);
        self.incoming.write(&chunk).await.map(|()| self)
    }

    async fn finish(mut self, last: Bytes) -> io::Result<Stored> {
        let incoming = self.incoming.into_inner();
        self.digests.update(&last);
        self.digests.check()?;
        incoming.finish(&last).await
    }
}

impl Exchange<'_> {
    /// A body of up to one chunk is a single trip to the pool.
    pub(super) async fn upload(&self, body: impl RequestBody) -> Answer {
        let (shared, mut body) = (self.shared, pin!(body));
        let announced = body.size_hint().lower();
        let upload = Upload {
            name: Name::parse_file(&self.path()?)?,
            condition: self.condition()?,
            announced,
            crc32: None,
            mode: None,
            modified: self.stated_time()?,
            resume: None,
        };
        shared.store.check_size(announced)?;
        let _share = shared.buffers.for_upload(body.size_hint().upper().unwrap_or(u64::MAX))?;
        let mut receiving = Receiving {
            digests: Digests::of(&self.head.headers)?,
            incoming: DropOnPool::new(
                Incoming::new(shared.store.clone(), upload),
                shared.disk.clone(),
            ),
        };

        // The client waits to be told to go on, which the first read does. So it is spared the
        // sending of a body that would be refused.
        if self.header(EXPECT).is_some() {
            receiving = shared.disk.clone().drive(receiving.write(Bytes::new())).await?;
        }
        let mut size = 0;
        let last = loop {
            let (chunk, is_last) = self.read(body.as_mut(), CHUNK).await?;
            size += chunk.len() as u64;
            shared.store.check_size(size)?;
            if is_last {
                break chunk;
            }
            receiving = shared.disk.clone().drive(receiving.write(chunk)).await?;
        };
        if size < announced {
            return Err(Refusal::invalid(format!(
                "the body ended after {size} of {announced} bytes"
            )));
        }
        let outcome = shared.disk.clone().drive(receiving.finish(last)).await?;
        shared.count_upload(size);
        tracing::info!(target: LOG, "{self}: {size} bytes");
        Ok(stored(&outcome))
    }

    /// Reads until it has `wanted` bytes or more, and says whether the body has ended.
    pub(super) async fn read(
        &self,
        mut body: Pin<&mut impl RequestBody>,
        wanted: usize,
    ) -> Result<(Bytes, bool), Refusal> {
        let timeout = self.shared.stall_timeout;
        let (mut chunk, mut progress) = (Vec::new(), 0);
        let mut deadline = clock::deadline_in(timeout);
        while !body.is_end_stream() && chunk.len() < wanted {
            let next = next_data(body.as_mut());
            // Away from our runtime there is no timer, and stalls are left to the server.
            let data = match Handle::try_current() {
                Ok(_) => time::timeout_at(deadline, next).await.map_err(|_| stalled(timeout))?,
                Err(_) => next.await,
            };
            let Some(data) = data? else { return Ok((chunk.into(), true)) };
            // With no copy.
            if chunk.is_empty() && (body.is_end_stream() || data.len() >= wanted) {
                return Ok((data, body.is_end_stream()));
            }
            progress += data.len();
            if progress >= MIN_PROGRESS {
                (deadline, progress) = (clock::deadline_in(timeout), 0);
            }
            if chunk.is_empty() {
                chunk.reserve(data.len() + body.size_hint().lower().min(wanted as u64) as usize);
            }
            chunk.put(data);
        }
        Ok((chunk.into(), body.is_end_stream()))
    }
}

/// `None` at the end. Trailers count as no bytes.
async fn next_data(mut body: Pin<&mut impl RequestBody>) -> Result<Option<Bytes>, Refusal> {
    let frame = body.frame().await.transpose();
    let frame = frame
        .map_err(|error| Refusal::invalid(format!("cannot read the body: {}", error.into())))?;
    Ok(frame.map(|frame| {
        frame.into_data().map_or(Bytes::new(), |mut data| data.copy_to_bytes(data.remaining()))
    }))
}

fn stalled(timeout: Duration) -> Refusal {
    Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the request stalled for {timeout:?}"))
}
