//! What the first release (20f1e4b) wrote, read by today's code. The fixtures are never renewed.
//!
//! | Fixture | Is |
//! |---|---|
//! | `data` | A folder that its `file_server` filled until it was killed in an upload, whose remains are shortened |
//! | `json.jsonl`, `protobuf.jsonl` | Exchanges with its `file_server`, in order, on a copy of `data` |
//! | `config.json` | Every key that it took |
//! | `api.txt` | Its public items, which `.ci/api` checks |
//! | `commands.txt` | The Cargo commands in its docs, which `.ci/commands` checks |

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the examples' own tests use more of it")]
#[path = "../examples/support.rs"]
mod support;

mod config;
mod old_server;
mod unlisted;
mod wire;

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::raw::{temporaries, tree};
use crate::common::*;
use crate::support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("release").join(name)
}

fn copy_data(to: &Path) {
    let from = fixture("data");
    fs::create_dir(to).unwrap();
    for name in tree(&from) {
        if from.join(&name).is_dir() {
            fs::create_dir(to.join(name)).unwrap();
        } else {
            fs::copy(from.join(&name), to.join(name)).unwrap();
        }
    }
}

#[test]
fn its_data_is_served_whole_and_its_cut_upload_is_swept() {
    let site = tempfile::tempdir().unwrap();
    let data = site.path().join("data");
    copy_data(&data);
    assert_eq!(temporaries(&data), 1);
    let server =
        Running::of(example("file_server").args(["--listen", "127.0.0.1:0"]).current_dir(&site));
    eventually("the sweep", || temporaries(&data) == 0);

    let mut client = raw::Raw::connect(&server.addr);
    let files = Vec::from_iter(tree(&data).into_iter().filter(|name| data.join(name).is_file()));
    assert_eq!(files.len(), 5);
    for name in files {
        let served = client.send(&raw::request("DOWNLOAD", name.to_str().unwrap())).expect_body();
        assert_eq!(served, fs::read(fixture("data").join(name)).unwrap());
    }
}
