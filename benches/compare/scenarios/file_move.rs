//! One folder is moved over another.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::file_service::{EARLIER_HTTP, HTTP, HTTP_ROOMY, Site};
use crate::smoke;
use crate::table::Bound::AtMost;
use crate::table::Table;

const FEW: usize = 10;
const MANY: usize = 100_000;
/// The links to one file, of which ext4 allows 65,000.
const LINKS: usize = 10_000;

pub fn over_another(rounds: u32) -> io::Result<Table> {
    let title = "A folder is moved over another of the same size, to a longer name, synced";
    let metrics = ["ms with 100,000 files", "ms with 10", "the first over the second"];
    let mut table = Table::new(title, &metrics, HTTP);
    table.measure_afresh(&[HTTP, HTTP_ROOMY, EARLIER_HTTP], rounds, |name, round| {
        let mut times = [0.0; 2];
        for turn in 0..2 {
            let which = (turn + round as usize) % 2;
            times[which] = time_move(name, [smoke::count(MANY), FEW][which])?;
        }
        Ok(vec![times[0], times[1], times[0] / times[1]])
    })?;
    table.target(&[HTTP, HTTP_ROOMY], 2, AtMost(1.1), &[]);
    Ok(table)
}

/// In milliseconds, on a new server.
fn time_move(name: &'static str, files: usize) -> io::Result<f64> {
    let site = Site::start_with(name, true, |folder| {
        ["new", "release"].iter().try_for_each(|name| fill(&folder.join(name), files))?;
        ["a", "b"].iter().try_for_each(|name| fill(&folder.join(name), 1))?;
        Ok(rustix::fs::syncfs(File::open(folder)?)?)
    })?;
    site.await_idle();
    let mut client = BufReader::new(TcpStream::connect(("127.0.0.1", site.http_port.unwrap()))?);
    // The first warms the server up. The pause lets it clear away what that replaced.
    send_move(&mut client, "a", "b")?;
    thread::sleep(Duration::from_millis(50));
    let start = Instant::now();
    send_move(&mut client, "new", "release")?;
    let time = start.elapsed().as_secs_f64() * 1e3;
    if fs::read_dir(site.folder.path().join("release"))?.count() != files {
        return Err(io::Error::other("the folder did not arrive"));
    }
    // The server stops first, so that it does not clear its folder while that is removed.
    drop(site.server);
    Ok(time)
}

fn fill(folder: &Path, files: usize) -> io::Result<()> {
    fs::create_dir(folder)?;
    let path = |number: usize| folder.join(number.to_string());
    (0..files).try_for_each(|number| match number % LINKS {
        0 => fs::write(path(number), "x"),
        since => fs::hard_link(path(number - since), path(number)),
    })
}

fn send_move(client: &mut BufReader<TcpStream>, from: &str, to: &str) -> io::Result<()> {
    let request = format!("MOVE /{from} HTTP/1.1\r\nHost: localhost\r\nDestination: /{to}\r\n\r\n");
    client.get_mut().write_all(request.as_bytes())?;
    let head = Vec::from_iter(client.lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
    match head.first() {
        Some(status) if status.contains(" 204 ") => Ok(()),
        other => Err(io::Error::other(format!("the move was answered with {other:?}"))),
    }
}
