//! What a stalled thread was running, and what that means for its report.

use super::StallCause;
use crate::stacks::Stack;

const LIFO_NOTE: &str =
    "if this task spawned or woke another just before, that one may be stuck with it";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Host {
    /// Any other worker, or a thread of a pool.
    #[default]
    Worker,
    /// A worker of a multi-threaded tokio.
    TokioWorker,
    /// The future of a `block_on`, such as the body of `main`.
    BlockOn,
    /// An event loop of which nothing is known.
    EventLoop,
}

impl Host {
    /// Whether only the stack can tell a stall from a wait that is in order.
    pub(crate) fn needs_stack(self) -> bool {
        matches!(self, Self::BlockOn | Self::EventLoop)
    }

    /// Whether a thread with this whole stack is not stalled after all.
    pub(super) fn excuses(self, stack: &Stack) -> bool {
        match self {
            Self::Worker | Self::TokioWorker => false,
            Self::BlockOn => stack.is_announced(),
            Self::EventLoop => stack.is_announced() || stack.is_idle(),
        }
    }

    /// The same, for one that has no stack. An event loop that sleeps gets the benefit of the doubt.
    pub(super) fn excuses_unseen(self, cause: StallCause) -> bool {
        self == Self::EventLoop && cause != StallCause::Running
    }

    pub(super) fn note(self) -> Option<&'static str> {
        (self == Self::TokioWorker).then_some(LIFO_NOTE)
    }
}
