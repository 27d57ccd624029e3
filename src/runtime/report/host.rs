//! What a stalled thread was running, and what that means for its report.

use super::StallCause;
use crate::stacks::{Frame, Stack};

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

    /// Whether a thread with this stack is not stalled after all.
    pub(super) fn excuses(self, stack: &Stack, cause: StallCause) -> bool {
        let is_announced =
            || stack.frames.iter().any(|it| it.function().contains("block_in_place"));
        match self {
            Self::Worker | Self::TokioWorker => false,
            Self::BlockOn => is_announced(),
            Self::EventLoop => is_announced() || cause != StallCause::Running && is_idle(stack),
        }
    }

    pub(super) fn note(self) -> Option<&'static str> {
        (self == Self::TokioWorker).then_some(LIFO_NOTE)
    }
}

/// An executor that has no work sleeps on a futex, with none of the user's code running inside it.
/// Where there is no stack, it is given the benefit of the doubt.
fn is_idle(stack: &Stack) -> bool {
    if !matches!(stack.call, Some("futex") | None if !stack.is_waiter()) {
        return false;
    }
    let Some(users) = stack.frames.iter().position(Frame::is_user_code) else { return true };
    let has_executor =
        |frames: &[Frame]| frames.iter().any(|it| it.function().contains("block_on"));
    let (callees, callers) = stack.frames.split_at(users);
    has_executor(callees) && !has_executor(callers)
}
