//! Thread pools.

mod crew;
mod thread;

pub(crate) use crew::{Crew, Job};
pub(crate) use thread::ThreadOptions;
