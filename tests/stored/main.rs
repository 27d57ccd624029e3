//! Data directories and config files that users have on their disks, opened by today's code. A fixture is
//! never changed: a new format gets a new one.
//!
//! | Fixture | Is |
//! |---|---|
//! | `data-1` | A folder that `file_server` (20f1e4b) filled until it was killed in an upload, whose remains are shortened |
//! | `data-2` | One that `file_server` (5974d30) filled, with checksums, permissions and the part of a resumable upload |
//! | `data-2.jsonl` | What git does not keep of `data-2`: folders, modes, times and extended attributes |
//! | `config-1.json` | Every key that 20f1e4b took |
//! | `config-2.json` | Every key that 5974d30 took, which adds HTTP and the bound |

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the examples' own tests use more of it")]
#[path = "../examples/support.rs"]
mod support;

mod config;
mod data;

use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stored").join(name)
}
