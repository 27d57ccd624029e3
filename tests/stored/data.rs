//! The stored data directories.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use overspill::files::Client;
use rustix::fs::{XattrFlags, fsetxattr};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::raw::{temporaries, tree};
use crate::common::*;
use crate::fixture;
use crate::support::*;

const PARTS: &str = ".overspill-tmp-parts/";
/// The upload that was cut in `data-2`: its name, its length, and how much of it the part has.
const UNFINISHED: &str = "builds/2/image.bin";
const UNFINISHED_LEN: usize = 1 << 20;
const PART_LEN: u64 = 256 << 10;

fn copy_data_1(to: &Path) {
    let from = fixture("data-1");
    fs::create_dir(to).unwrap();
    for name in tree(&from) {
        if from.join(&name).is_dir() {
            fs::create_dir(to.join(name)).unwrap();
        } else {
            fs::copy(from.join(&name), to.join(name)).unwrap();
        }
    }
}

/// A line of `data-2.jsonl`. A folder's path ends in a slash.
struct Entry {
    path: String,
    mode: u32,
    modified: Option<SystemTime>,
    attributes: Vec<(String, Vec<u8>)>,
}

fn entries_of_data_2() -> Vec<Entry> {
    let parse = |line: &str| {
        let entry: Value = serde_json::from_str(line).unwrap();
        let mut attributes = Vec::new();
        for (name, hex) in entry["xattrs"].as_object().into_iter().flatten() {
            let hex = hex.as_str().unwrap();
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            attributes.push((name.clone(), (0..hex.len()).step_by(2).map(byte).collect()));
        }
        let time = |nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
        Entry {
            path: entry["path"].as_str().unwrap().to_owned(),
            mode: u32::from_str_radix(entry["mode"].as_str().unwrap(), 8).unwrap(),
            modified: entry["modified_ns"].as_u64().map(time),
            attributes,
        }
    };
    fs::read_to_string(fixture("data-2.jsonl")).unwrap().lines().map(parse).collect()
}

/// Makes `data-2` as its server left it, except that the part is new: an old one would expire.
pub fn restore_data_2(to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in entries_of_data_2() {
        let path = to.join(&entry.path);
        if entry.path.ends_with('/') {
            fs::create_dir(&path).unwrap();
        } else {
            fs::write(&path, fs::read(fixture("data-2").join(&entry.path)).unwrap()).unwrap();
        }
        let file = File::open(&path).unwrap();
        file.set_permissions(Permissions::from_mode(entry.mode)).unwrap();
        for (name, value) in &entry.attributes {
            fsetxattr(&file, name, value, XattrFlags::empty())
                .expect("this test needs a file system with extended attributes");
        }
        if let Some(modified) = entry.modified
            && !entry.path.starts_with(PARTS)
        {
            file.set_modified(modified).unwrap();
        }
    }
}

/// Not in the system's temporary folder, which may keep no extended attributes.
pub fn new_site() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Runs `file_server` on the folder `data` of `site`.
fn serve(site: &Path) -> Running {
    let mut server = example("file_server");
    server.args(["--listen", "127.0.0.1:0"]).current_dir(site).env_remove("OVERSPILL_TOKEN");
    Running::of(server.stderr(std::process::Stdio::null()))
}

/// Serves a copy of `data-2` under a bound, and gives `test` a client and that copy's path.
#[track_caller]
fn with_data_2(test: impl AsyncFnOnce(Client, &Path) -> io::Result<()>) {
    let site = new_site();
    let data = site.path().join("data");
    restore_data_2(&data);
    fs::write(site.path().join("config.json"), r#"{"MaxStoreSize": "1 GiB"}"#).unwrap();
    let server = serve(site.path());
    let test = async { test(Client::builder().build(&server.addr)?, &data).await };
    runtime(1).block_on(overspill::time::timeout(PATIENCE, test)).unwrap().unwrap();
}

fn files_of_data_2() -> Vec<Entry> {
    let mut files = entries_of_data_2();
    files.retain(|entry| !entry.path.ends_with('/') && !entry.path.starts_with(PARTS));
    assert_eq!(files.len(), 5);
    files
}

#[test]
fn data_1_is_served_whole_and_its_cut_upload_is_swept() {
    let site = new_site();
    let data = site.path().join("data");
    copy_data_1(&data);
    assert_eq!(temporaries(&data), 1);
    let server = serve(site.path());
    eventually("the sweep", || temporaries(&data) == 0);

    let mut client = raw::Raw::connect(&server.addr);
    let files = Vec::from_iter(tree(&data).into_iter().filter(|name| data.join(name).is_file()));
    assert_eq!(files.len(), 5);
    for name in files {
        let served = client.send(&raw::request("DOWNLOAD", name.to_str().unwrap())).expect_body();
        assert_eq!(served, fs::read(fixture("data-1").join(name)).unwrap());
    }
}

#[test]
fn data_2_is_served_whole_with_its_modes_and_empty_folders() {
    with_data_2(async |client, _| {
        for Entry { path, mode, .. } in files_of_data_2() {
            let stored = fs::read(fixture("data-2").join(&path))?;
            assert_eq!(client.download(&path).bytes().await?, stored, "{path}");
            assert_eq!(client.stat(&path).await?.mode(), mode, "{path}");
        }
        assert!(client.stat("builds/1/nothing").await?.is_dir());
        assert_eq!(client.stat("builds/1/private").await?.mode(), 0o700);
        Ok(())
    });
}

#[test]
fn the_checksums_of_data_2_find_damage() {
    with_data_2(async |client, data| {
        for Entry { path, modified, .. } in files_of_data_2() {
            // As a failing disk would, this leaves the time as it was.
            let file = File::options().write(true).open(data.join(&path))?;
            file.write_all_at(b"?", 0)?;
            file.set_modified(modified.unwrap())?;
            let error = client.download(&path).bytes().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData, "{path}: {error}");
        }
        Ok(())
    });
}

#[test]
fn the_unfinished_upload_of_data_2_resumes_from_its_part() {
    with_data_2(async |client, data| {
        let contents = Vec::from_iter((0..UNFINISHED_LEN).map(|at| (at % 251) as u8));
        let local = data.with_file_name("local");
        fs::write(&local, &contents)?;
        let mut reports = Vec::new();
        let upload = client.upload(UNFINISHED).resume();
        upload.on_progress(|sent, _| reports.push(sent)).file(&local).await?;

        // Each report follows a chunk as long as the part, so an upload from the start reports that first.
        assert!(reports[0] > PART_LEN, "it began again: {reports:?}");
        assert!(client.download(UNFINISHED).bytes().await? == contents);
        assert!(tree(&data.join(PARTS)).is_empty());
        Ok(())
    });
}
