//! Waiting for descriptors that are not sockets: see [`unix::AsyncFd`].
//!
//! The traits for reading and writing are futures-io's, and their helpers are in futures-lite or futures.

pub mod unix;

use std::ops::{BitOr, BitOrAssign};

/// What to wait for: a descriptor's being readable, writable, or either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest(mio::Interest);

impl Interest {
    /// There is input, or its end.
    pub const READABLE: Self = Self(mio::Interest::READABLE);
    /// There is room for output.
    pub const WRITABLE: Self = Self(mio::Interest::WRITABLE);

    /// Both interests. Unlike `|`, it works in a constant.
    #[must_use]
    pub const fn add(self, other: Self) -> Self {
        Self(self.0.add(other.0))
    }

    /// Whether it includes [`READABLE`](Self::READABLE).
    pub const fn is_readable(self) -> bool {
        self.0.is_readable()
    }

    /// Whether it includes [`WRITABLE`](Self::WRITABLE).
    pub const fn is_writable(self) -> bool {
        self.0.is_writable()
    }
}

impl BitOr for Interest {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.add(other)
    }
}

impl BitOrAssign for Interest {
    fn bitor_assign(&mut self, other: Self) {
        *self = self.add(other);
    }
}
