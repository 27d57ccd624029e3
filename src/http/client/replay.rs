//! A request's body that can be sent again, while little of it has been read.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};

use super::dial::Outgoing;
use crate::http::BoxError;
use crate::sync::Mutex;

/// A frame that is read when more than this is kept ends the recording. So a body of one frame, such as
/// a `String`, can be sent again whatever its size.
const MOST_KEPT: usize = 256 * 1024;

/// Gives each attempt the body from its start. Dropping it ends the recording.
pub(super) struct Replay(Option<Arc<Shared>>);

struct Shared {
    /// The source is polled under this lock, which another thread takes only for a new attempt.
    tape: Mutex<Tape>,
    /// There will be no other attempt. Relaxed: it only frees memory.
    settled: AtomicBool,
}

struct Tape {
    source: Outgoing,
    source_ended: bool,
    /// The frames that were read from the source, while the recording lasts.
    frames: Vec<Frame<Bytes>>,
    kept: usize,
    recording: bool,
    attempt: usize,
}

/// One attempt's body.
struct Reader {
    shared: Arc<Shared>,
    attempt: usize,
    /// The next of the tape's frames.
    position: usize,
    /// hyper polls a body first in its connection's task. One that is made as it is sent may block, so
    /// it yields once, and is given a task of its own.
    must_yield: bool,
}

impl Replay {
    pub(super) fn new(source: Outgoing) -> Self {
        Self((!source.is_end_stream()).then(|| {
            let (source_ended, frames, kept, attempt) = Default::default();
            let tape = Tape { source, source_ended, frames, kept, recording: true, attempt };
            Arc::new(Shared { tape: Mutex::new(tape), settled: AtomicBool::new(false) })
        }))
    }

    /// The body for a new attempt, which cuts the last one off. `None` if too much has been read.
    pub(super) fn rewind(&self) -> Option<Outgoing> {
        let Some(shared) = &self.0 else { return Some(Outgoing::default()) };
        let mut tape = shared.tape.lock();
        tape.attempt += 1;
        let (attempt, must_yield) = (tape.attempt, tape.source.size_hint().exact().is_none());
        let reader = Reader { shared: shared.clone(), attempt, position: 0, must_yield };
        tape.recording.then(|| reader.boxed_unsync())
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.0.iter().for_each(|shared| shared.settled.store(true, Relaxed));
    }
}

impl Body for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { shared, attempt, position, must_yield } = self.get_mut();
        if std::mem::take(must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut tape = shared.tape.lock();
        if tape.attempt != *attempt {
            return Poll::Ready(Some(Err("the request has gone to another stream".into())));
        }
        if let Some(frame) = tape.frames.get(*position) {
            *position += 1;
            return Poll::Ready(Some(Ok(copy(frame))));
        }
        if tape.source_ended {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut tape.source).poll_frame(cx));
        match &frame {
            None => tape.source_ended = true,
            Some(Ok(frame))
                if tape.recording && tape.kept <= MOST_KEPT && !shared.settled.load(Relaxed) =>
            {
                tape.kept += size_of_val(frame) + frame.data_ref().map_or(0, Bytes::len);
                tape.frames.push(copy(frame));
                *position += 1;
            }
            Some(_) => (tape.recording, tape.frames) = (false, Vec::new()),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let tape = self.shared.tape.lock();
        tape.attempt == self.attempt
            && self.position >= tape.frames.len()
            && (tape.source_ended || tape.source.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        let tape = self.shared.tape.lock();
        let kept = tape.frames.iter().skip(self.position).filter_map(Frame::data_ref);
        let (kept, rest) = (kept.map(|it| it.len() as u64).sum::<u64>(), tape.source.size_hint());
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(kept));
        rest.upper().inspect(|upper| hint.set_upper(upper.saturating_add(kept)));
        hint
    }
}

fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.trailers_ref() {
        Some(trailers) => Frame::trailers(trailers.clone()),
        None => Frame::data(frame.data_ref().cloned().unwrap_or_default()),
    }
}
