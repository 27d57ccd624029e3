//! A bulkhead for any future.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::runtime::isolation::Isolation;
use crate::runtime::{Applicant, Bulkhead, Handle};

/// Puts a future in the [bulkhead](crate::runtime#bulkheads) of this name, on our runtime or on guarded
/// tokio. Anywhere else it does nothing.
///
/// The future is polled where it is awaited, so it can borrow, and keeps its task-locals. While the
/// bulkhead holds its share of threads, the future waits before its first poll. It is never refused.
///
/// ```
/// # fn query(_: &str) -> u32 { 7 }
/// overspill::block_on(async {
///     let sql = String::from("SELECT count(*) FROM orders");
///     // If the database hangs, its callers from all routes together take one share of the threads.
///     let orders = overspill::bulkhead("orders database", async { query(&sql) }).await;
///     assert_eq!(orders, 7);
/// });
/// ```
///
/// A name has 1 to 256 bytes, and 4,096 can be in use. Otherwise the future stays in its caller's
/// bulkhead.
#[track_caller]
pub fn bulkhead<F: IntoFuture>(name: impl AsRef<str>, future: F) -> InBulkhead<F::IntoFuture> {
    InBulkhead {
        future: Some(future.into_future()),
        name: Some((name.as_ref().into(), Location::caller())),
        bulkhead: None,
        isolation: Isolation::default(),
    }
}

pin_project_lite::pin_project! {
    /// The future of [`bulkhead`].
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct InBulkhead<F> {
        // `None` once it has ended.
        #[pin]
        future: Option<F>,
        // It is looked up at the first poll, since the future may be made outside its runtime.
        name: Option<(Box<str>, &'static Location<'static>)>,
        bulkhead: Option<Arc<Bulkhead>>,
        isolation: Isolation,
    }

    impl<F> PinnedDrop for InBulkhead<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if let Some(bulkhead) = this.bulkhead.as_ref().filter(|_| this.future.is_some()) {
                this.isolation.cancel(bulkhead, || this.future.set(None));
            }
        }
    }
}

impl<F: Future> Future for InBulkhead<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some((name, location)) = this.name.take() {
            *this.bulkhead = Handle::with_current(|it| it.named(&name, location)).flatten();
        }
        let mut poll = |cx: &mut Context<'_>| {
            let future = this.future.as_mut().as_pin_mut().expect("it is not polled after its end");
            let output = ready!(future.poll(cx));
            this.future.set(None);
            Poll::Ready(output)
        };
        let Some(bulkhead) = this.bulkhead else { return poll(cx) };
        match ready!(this.isolation.poll(bulkhead, Applicant::default(), cx, poll)) {
            Ok(output) => Poll::Ready(output),
            Err(_) => unreachable!("only a request may be refused"),
        }
    }
}

impl<F> fmt::Debug for InBulkhead<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InBulkhead").finish_non_exhaustive()
    }
}
