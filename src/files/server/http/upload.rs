//! PUT, and the reading of any request's body.

use std::error::Error;
use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Body;
use hyper::header::{CONTENT_RANGE, EXPECT};

use super::conditions::Conditions;
use super::{Answer, Count, Exchange, LOG, Refusal, stored};
use crate::files::CHUNK;
use crate::files::disk::DropOnPool;
use crate::files::store::{Incoming, Name};
use crate::runtime::Handle;
use crate::{clock, time};

/// The stall timeout starts again each time that this much of a body has arrived.
const MIN_PROGRESS: usize = 64 * 1024;

/// What the service asks of a request's body, under one name.
pub(super) trait RequestBody:
    Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send
{
}

impl<B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send> RequestBody for B {}

impl Exchange<'_> {
    /// A body of up to one chunk is a single trip to the pool.
    pub(super) async fn upload(&self, body: impl RequestBody) -> Answer {
        let (name, mut body) = (Name::parse_file(&self.path()?)?, pin!(body));
        if self.header(CONTENT_RANGE).is_some() {
            return Err(Refusal::invalid(
                "a PUT stores a whole file, so it takes no `Content-Range`",
            ));
        }
        let announced = body.size_hint().lower();
        self.shared.check_size(announced)?;
        let (store, disk) = (self.shared.store.clone(), &self.shared.disk);
        let mut conditions = Conditions::of(&self.head.headers);
        let incoming =
            Incoming::new(store.clone(), name.clone(), None, conditions.take_if_absent());
        let mut incoming = DropOnPool::new(incoming, disk.clone());

        // The client waits to be told to go on, which the first read does. So it is spared the
        // sending of a body that would be refused.
        if self.header(EXPECT).is_some() {
            let (store, name) = (store.clone(), name.clone());
            let begin = move || {
                conditions.check_change(&store, &name)?;
                incoming.write(&[])?;
                Ok::<_, Refusal>((incoming, conditions))
            };
            (incoming, conditions) = disk.clone().run(begin).await??;
        }
        let mut size = 0;
        let last = loop {
            let (chunk, is_last) = self.read(body.as_mut(), CHUNK).await?;
            size += chunk.len() as u64;
            self.shared.check_size(size)?;
            if is_last {
                break chunk;
            }
            incoming =
                disk.clone().run(move || incoming.write(&chunk).map(|()| incoming)).await??;
        };
        if size < announced {
            return Err(Refusal::invalid(format!(
                "the body ended after {size} of {announced} bytes"
            )));
        }
        let finish =
            move || conditions.change(&store, &name, || incoming.into_inner().finish(&last));
        let replaced = disk.clone().run(finish).await??.replaced;
        self.count(Count::Uploads, 1);
        self.count(Count::StoredBytes, size);
        tracing::info!(target: LOG, "{self}: {size} bytes");
        Ok(stored(replaced))
    }

    /// Reads until it has `wanted` bytes or more, and says whether the body has ended.
    pub(super) async fn read(
        &self,
        mut body: Pin<&mut impl RequestBody>,
        wanted: usize,
    ) -> Result<(Bytes, bool), Refusal> {
        let timeout = self.shared.options.stall_timeout;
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
