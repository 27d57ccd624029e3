//! Shows what one blocking handler does to the other clients, with spill-over off and on.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use overspill::Runtime;
use overspill::runtime::Stall;
use overspill::server::{Conn, Handler, Server};

const QUERY_TIME: Duration = Duration::from_millis(200);
const QUERIES: u32 = 6;
const PING_EVERY: Duration = Duration::from_millis(2);
const PINGS: u32 = 750;

/// One client makes slow queries, and another pings the same one-worker server. Takes 3 s.
#[derive(Parser)]
struct Args {}

struct Shop;

impl Handler for Shop {
    fn on_data(&mut self, conn: &mut Conn, data: &[u8]) -> io::Result<usize> {
        if data[0] == b'Q' {
            overspill::task::set_label("slow query");
            save_order();
        }
        conn.send(&data[..1]);
        Ok(1)
    }
}

#[inline(never)]
fn save_order() {
    thread::sleep(QUERY_TIME); // as a synchronous database driver would
    std::hint::black_box("saved");
}

fn main() -> io::Result<()> {
    Args::parse();
    println!("One worker. One client's requests block it for {QUERY_TIME:?}; another pings.\n");
    println!("{:<12}{:>12}{:>12}{:>12}", "spill-over", "median ping", "p99", "worst");
    let (reporter, reports) = mpsc::channel();
    for (name, spill_over) in [("off", false), ("on", true)] {
        let mut pings = measure(spill_over, reporter.clone())?;
        pings.sort();
        let at = |percent: usize| format!("{:.2?}", pings[(pings.len() - 1) * percent / 100]);
        println!("{name:<12}{:>12}{:>12}{:>12}", at(50), at(99), at(100));
    }
    let ended = reports.try_iter().filter(Stall::is_over);
    if let Some(stall) = ended.max_by_key(Stall::duration) {
        println!("\nThe longest stall, as reported:\n\n{stall:#}");
    }
    Ok(())
}

fn measure(spill_over: bool, reporter: Sender<Stall>) -> io::Result<Vec<Duration>> {
    let builder = Runtime::builder().workers(1).spill_over(spill_over);
    let runtime = builder.on_stall(move |stall| _ = reporter.send(stall.clone())).build()?;
    let addr = Server::builder().bind("127.0.0.1:0")?.serve(&runtime, || Shop)?.local_addr();
    thread::scope(|scope| {
        scope.spawn(|| ask(addr, b'Q', QUERIES, PING_EVERY * PINGS / QUERIES));
        ask(addr, b'P', PINGS, PING_EVERY)
    })
}

/// Times each request from when it was due, so that a frozen server is charged for all it delays.
fn ask(addr: SocketAddr, request: u8, count: u32, period: Duration) -> io::Result<Vec<Duration>> {
    let mut stream = TcpStream::connect(addr)?;
    let start = Instant::now();
    let timed = |index| {
        let due = start + period * index;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        stream.write_all(&[request])?;
        stream.read_exact(&mut [0])?;
        Ok(due.elapsed())
    };
    (0..count).map(timed).collect()
}
