//! `file_client` and rclone put one tree on the same kind of server.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use super::file_service::{HTTP, Site};
use crate::clients::files::block;
use crate::process::{self, Core, Process, cpu_time};
use crate::smoke;
use crate::table::Bound::AtLeast;
use crate::table::Table;

const OURS: &str = "file_client put";
const RCLONE: &str = "rclone copy, 16 transfers";
const RCLONE_WIDE: &str = "rclone copy, 64 transfers";
const FILES: usize = 10_000;

pub fn put(rounds: u32) -> io::Result<Table> {
    let title =
        "A tree of 10,000 files of up to 8 KB in 100 folders goes to an empty store, not synced";
    let mut table = Table::new(title, &["files/s", "seconds", "server's CPU µs per file"], RCLONE);
    let (source, count) = (tempfile::tempdir()?, smoke::count(FILES));
    let (name, contents) =
        (|file| format!("{}/{file}", file % 100), |file| block(1 + file * 37 % 8000));
    for file in 0..count {
        fs::create_dir_all(source.path().join((file % 100).to_string()))?;
        fs::write(source.path().join(name(file)), contents(file))?;
    }
    // Kept to the end, so that no round meets the inodes that another has freed.
    let mut folders = Vec::new();
    table.measure_afresh(&[OURS, RCLONE, RCLONE_WIDE], rounds, |client, _| {
        let site = Site::start(HTTP, false)?;
        rustix::fs::syncfs(File::open(site.folder.path())?)?;
        let server = site.server.as_ref().expect("it has a server").0.id();
        let command_line = command_line(client, source.path(), &site)?;
        let (start, cpu) = (Instant::now(), cpu_time(server));
        Process::start(&command_line, Core::Load)?.finish()?;
        let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_time(server) - cpu);
        let stored = |file| fs::read(site.folder.path().join("tree").join(name(file))).ok();
        if !(0..count).all(|file| stored(file) == Some(contents(file))) {
            return Err(io::Error::other("the tree did not arrive"));
        }
        folders.push(site.folder);
        Ok(vec![count as f64 / seconds, seconds, cpu.as_secs_f64() * 1e6 / count as f64])
    })?;
    table.target(&[OURS], 0, AtLeast(2.0), &[RCLONE, RCLONE_WIDE]);
    Ok(table)
}

fn command_line(client: &str, source: &Path, site: &Site) -> io::Result<Vec<String>> {
    let source = source.display().to_string();
    if client == OURS {
        let (program, port) = (file_client()?, site.server.as_ref().expect("it has a server").1);
        let (program, server) =
            (program.display().to_string(), format!("--server=127.0.0.1:{port}"));
        return Ok(vec![program, server, "put".into(), source, "tree".into()]);
    }
    require_rclone()?;
    let (transfers, port) = (if client == RCLONE { 16 } else { 64 }, site.http_port.unwrap());
    let options = format!(
        "env RCLONE_WEBDAV_PACER_MIN_SLEEP=0 rclone copy --config=/dev/null --quiet --no-check-dest \
         --transfers={transfers} --checkers={transfers} --webdav-url=http://127.0.0.1:{port}"
    );
    Ok(options.split(' ').map(str::to_owned).chain([source, ":webdav:tree".into()]).collect())
}

/// The example, as built beside this program.
fn file_client() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?.ancestors().nth(2).unwrap().join("examples/file_client");
    let missing = "run `cargo build --profile bench --all-features --example file_client` first";
    if path.exists() { Ok(path) } else { Err(process::unsupported(missing)) }
}

/// An old rclone waits 10 ms between requests, and would be no fair peer.
fn require_rclone() -> io::Result<()> {
    process::require_program("rclone", "version")?;
    let flags = Command::new("rclone").args(["help", "flags"]).output()?.stdout;
    if smoke::is_on() || String::from_utf8_lossy(&flags).contains("--webdav-pacer-min-sleep") {
        return Ok(());
    }
    Err(process::unsupported("this rclone has no `--webdav-pacer-min-sleep`"))
}
