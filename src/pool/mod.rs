//! Thread pools.

mod crew;
mod thread;

pub(crate) use crew::Crew;
pub(crate) use thread::ThreadOptions;
