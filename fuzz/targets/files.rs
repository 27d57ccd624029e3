//! Any bytes, and any name, sent to a real file service: it answers and closes, it does not panic, and it
//! touches nothing outside its folder.
#![no_main]

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::Duration;

use overspill::Runtime;
use overspill::files::Service;
use overspill::server::Server;
use tempfile::TempDir;

/// With a NUL, so that a fuzzer which learns it cannot make it a name, and have it listed.
const SECRET: &[u8] = b"a secret\0outside the folder";

static SITE: LazyLock<(TempDir, Runtime)> = LazyLock::new(|| {
    let (site, runtime) = (TempDir::new().unwrap(), Runtime::builder().workers(1).build().unwrap());
    let options = Service::builder().sync_writes(false).max_file_size(1 << 20);
    let service = options.open(site.path().join("data")).unwrap();
    fs::write(site.path().join("s"), SECRET).unwrap();
    std::os::unix::fs::symlink("..", site.path().join("data/u")).unwrap();
    let bound = Server::builder().read_size(97).bind_unix(site.path().join("socket")).unwrap();
    service.serve(&runtime, bound).unwrap();
    (site, runtime)
});

/// Every operation on one name, in protobuf.
fn requests(name: &[u8]) -> Vec<u8> {
    let length = [name.len() as u8 | 0x80, (name.len() >> 7) as u8];
    let request = |operation| {
        let header = [&[8, operation, 18], &length[..], name].concat();
        [&(header.len() as u32).to_be_bytes(), &header[..]].concat()
    };
    [3, 2, 3, 4, 6, 5].map(request).concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let sent = match input {
        [kind, name @ ..] if kind % 3 == 0 => requests(name),
        [kind, header @ ..] if kind % 3 == 1 => {
            [&(header.len() as u32).to_be_bytes(), header].concat()
        }
        [_, bytes @ ..] => bytes.to_vec(),
        [] => return,
    };
    let site = SITE.0.path();
    let (mut stream, mut answer) = (UnixStream::connect(site.join("socket")).unwrap(), Vec::new());
    stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    stream.write_all(&sent).and(stream.shutdown(std::net::Shutdown::Write)).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let has_secret = |bytes: &[u8]| bytes.windows(SECRET.len()).any(|part| part == SECRET);
    assert!(has_secret(&sent) || !has_secret(&answer));
    assert!(
        fs::read_dir(site).unwrap().count() == 3 && fs::read(site.join("s")).unwrap() == SECRET
    );
});
