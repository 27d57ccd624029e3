//! Stands in for `capture` without the `stacks` feature, and on other platforms. It finds nothing.

use std::time::{Duration, Instant};

use super::Stack;
use crate::sys::ThreadId;

#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub(crate) id: ThreadId,
}
#[derive(Debug)]
pub(crate) enum Sampler {}
#[derive(Debug)]
pub(crate) enum Probe {}
#[derive(Debug)]
pub(crate) enum Pending {}
#[derive(Debug)]
pub(crate) enum Sample {}

impl Thread {
    pub(crate) fn current() -> Self {
        Self { id: ThreadId::current() }
    }

    pub(crate) fn probe(&self) -> Option<Probe> {
        None
    }
}

impl Probe {
    pub(crate) fn is_polling(&self) -> bool {
        match *self {}
    }

    pub(crate) fn is_waiting_outside(&self) -> bool {
        match *self {}
    }
}

impl Sampler {
    pub(crate) fn new() -> Option<Self> {
        None
    }

    pub(crate) fn asleep(&self, _: &Thread, _: Option<&Probe>) -> Option<Sample> {
        match *self {}
    }
}

impl Pending {
    pub(crate) fn request(_: &Thread, _: Duration) -> Option<Self> {
        None
    }

    pub(crate) fn sample(&self) -> Option<Sample> {
        match *self {}
    }
}

impl Sample {
    pub(crate) fn clock(&self) -> Option<Duration> {
        match *self {}
    }

    pub(crate) fn call(&self) -> Option<&'static str> {
        match *self {}
    }

    pub(crate) fn resolve(self) -> Stack {
        match self {}
    }
}

pub(crate) fn build_id() -> Option<&'static str> {
    None
}

pub(crate) fn prepare_for_tests() -> bool {
    false
}

pub(crate) fn expire_symbols() -> Option<Instant> {
    None
}
