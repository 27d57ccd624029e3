//! The HTTP load generator: a process that requests `/`, alone or beside a crowd on another route.
//!
//! One thread drives both, and turns to `/` after every few of the crowd's answers. As two processes
//! on the load's one core, they would add their waits for it to the server's latency.

mod mix;
mod saturate;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Poll};
use serde_json::json;

pub use self::mix::Mix;
pub use self::saturate::{Saturate, Saturated};
use crate::load::dial;
use crate::process::{self, Core, Process};
use crate::smoke;

/// How long a refused client of the crowd waits before it asks again.
const RETRY: Duration = Duration::from_millis(100);
/// How many sockets of one group are read before the other gets a turn.
const BATCH: usize = 4;

/// Requests to `/` at a fixed rate, while a crowd of clients each repeat a request to `path`.
#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub rate: f64,
    pub path: &'a str,
    pub crowd: usize,
    /// Seconds for which the crowd runs alone.
    pub settle: f64,
    /// Seconds for which requests to `/` are sent.
    pub seconds: f64,
    /// Seconds for which answers are awaited after that.
    pub patience: f64,
}

pub struct Probed {
    /// Of `/`, in milliseconds. A request that got no 200 counts as infinitely slow.
    pub median: f64,
    pub p99: f64,
    /// The crowd's 200s per second, from its first request to its last answer. A shorter window would
    /// mislead: requests that share a core all end together.
    pub served: f64,
    /// The crowd's other answers and closed connections, per second.
    pub refused: f64,
}

/// The parent's side.
pub struct HttpLoad(Process);

impl HttpLoad {
    /// Returns once every connection has had one answer from `/`.
    pub fn connect(port: u16, connections: usize) -> io::Result<Self> {
        let mut command_line = process::role("http")?;
        command_line.extend([port.to_string(), smoke::count(connections).to_string()]);
        let mut process = Process::start(&command_line, Core::Load)?;
        process.read().map(|_| Self(process))
    }

    /// Requests `/` this many times, each connection sending again as soon as it is answered.
    pub fn flat_out(&mut self, requests: u64) -> io::Result<()> {
        self.0.ask(&requests.to_string()).map(drop)
    }

    pub fn probe(&mut self, probe: Probe) -> io::Result<Probed> {
        let times = [probe.settle, probe.seconds, probe.patience].map(smoke::seconds);
        let order = json!([probe.rate, probe.path, smoke::count(probe.crowd), times]);
        let answer = self.0.ask(&order.to_string())?;
        Ok(Probed { median: answer[0], p99: answer[1], served: answer[2], refused: answer[3] })
    }
}

/// The child's side: `PORT CONNECTIONS`. Each line of its input is a number of requests, an order to
/// saturate the server or to send a mix, or a probe.
pub fn obey(args: &[String]) -> io::Result<()> {
    let [port, connections] = [0, 1].map(|index| args[index].parse::<u16>().unwrap());
    let mut cheap = Group::connect(port, connections.into())?;
    let mut others = None;
    println!();
    for line in io::stdin().lines() {
        let line = line?;
        if let Ok(requests) = line.parse() {
            cheap.flat_out(requests)?;
            println!();
        } else if let Some(order) = line.strip_prefix(saturate::ORDER) {
            saturate::obey(&mut cheap, order)?;
        } else if let Some(order) = line.strip_prefix(mix::ORDER) {
            mix::obey(&mut cheap, &mut others, order)?;
        } else {
            let (rate, path, crowd, [settle, seconds, patience]) = serde_json::from_str(&line)?;
            let Probed { median, p99, served, refused } =
                probe(&mut cheap, Probe { rate, path, crowd, settle, seconds, patience })?;
            println!("{median} {p99} {served} {refused}");
        }
    }
    Ok(())
}

fn probe(cheap: &mut Group, probe: Probe) -> io::Result<Probed> {
    let mut crowd = Crowd::start(cheap.port, probe.crowd, probe.path)?;
    let start = crowd.start;
    let at = |seconds| start + Duration::from_secs_f64(probe.settle + seconds);
    let give_up = at(probe.seconds + probe.patience);
    let total = (probe.rate * probe.seconds) as usize;
    let (mut sent, mut latencies) = (0, Vec::with_capacity(total));

    // It spins, since a sleep would be too coarse to pace by.
    while latencies.len() < total && Instant::now() < give_up {
        let due = at(sent as f64 / probe.rate);
        if sent < total && due <= Instant::now() && cheap.send("/", due)? {
            sent += 1;
        }
        for Answer { ok, due } in cheap.answers()? {
            latencies.push(if ok { due.elapsed().as_secs_f64() * 1e3 } else { f64::INFINITY });
        }
        crowd.count_answers()?;
        crowd.ask_again()?;
    }
    while crowd.group.is_waiting() && Instant::now() < give_up {
        crowd.count_answers()?;
    }

    let seconds = start.elapsed().as_secs_f64();
    latencies.resize(total, f64::INFINITY);
    latencies.sort_by(f64::total_cmp);
    Ok(Probed {
        median: latencies[total / 2],
        p99: latencies[total * 99 / 100],
        served: f64::from(crowd.served) / seconds,
        refused: f64::from(crowd.refused) / seconds,
    })
}

/// Clients that each repeat one request.
struct Crowd<'a> {
    group: Group,
    path: &'a str,
    start: Instant,
    /// How many may ask again at once, and when each of the refused ones may.
    ready: usize,
    retries: VecDeque<Instant>,
    served: u32,
    refused: u32,
}

impl<'a> Crowd<'a> {
    fn start(port: u16, clients: usize, path: &'a str) -> io::Result<Self> {
        let (group, retries) = (Group::connect(port, clients)?, VecDeque::new());
        let start = Instant::now();
        Ok(Self { group, path, start, ready: clients, retries, served: 0, refused: 0 })
    }

    fn count_answers(&mut self) -> io::Result<()> {
        for answer in self.group.answers()? {
            if answer.ok {
                self.served += 1;
                self.ready += 1;
            } else {
                self.refused += 1;
                self.retries.push_back(Instant::now() + RETRY);
            }
        }
        Ok(())
    }

    fn ask_again(&mut self) -> io::Result<()> {
        let now = Instant::now();
        while self.retries.front().is_some_and(|&due| due <= now) {
            self.retries.pop_front();
            self.ready += 1;
        }
        for _ in 0..self.ready.min(BATCH) {
            self.group.send(self.path, now)?;
            self.ready -= 1;
        }
        Ok(())
    }
}

/// Kept connections, each with at most one request out.
struct Group {
    port: u16,
    poll: Poll,
    events: Events,
    connections: Vec<Connection>,
    /// The last one freed is used first, as in a client's pool.
    free: Vec<usize>,
}

struct Connection {
    /// `None` once the server has closed it. The next request dials again.
    stream: Option<TcpStream>,
    /// When the request that is out should have been sent.
    due: Option<Instant>,
    received: Vec<u8>,
}

struct Answer {
    /// Whether it was a 200.
    ok: bool,
    due: Instant,
}

impl Group {
    /// Returns once every connection has had one answer from `/`.
    fn connect(port: u16, count: usize) -> io::Result<Self> {
        let mut group = Self::unopened(port, count)?;
        group.flat_out(count as u64).map(|()| group)
    }

    /// Each connection is dialled for its first request.
    fn unopened(port: u16, count: usize) -> io::Result<Self> {
        let unopened = |_| Connection { stream: None, due: None, received: Vec::new() };
        Ok(Self {
            port,
            poll: Poll::new()?,
            events: Events::with_capacity(BATCH),
            connections: (0..count).map(unopened).collect(),
            free: (0..count).collect(),
        })
    }

    /// Closes the connections that have no request out.
    fn close_free(&mut self) {
        for &index in &self.free {
            self.connections[index].stream = None;
        }
    }

    fn flat_out(&mut self, mut requests: u64) -> io::Result<()> {
        while requests > 0 || self.is_waiting() {
            while requests > 0 && self.send("/", Instant::now())? {
                requests -= 1;
            }
            if self.answers()?.iter().any(|answer| !answer.ok) {
                return Err(io::Error::other("GET / was refused"));
            }
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.free.len() < self.connections.len()
    }

    /// Returns false if no connection is free.
    fn send(&mut self, path: &str, due: Instant) -> io::Result<bool> {
        let Some(index) = self.free.pop() else { return Ok(false) };
        let connection = &mut self.connections[index];
        let stream = match &mut connection.stream {
            Some(stream) => stream,
            closed => closed.insert(dial(self.port, &self.poll, index)?),
        };
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes())?;
        connection.due = Some(due);
        Ok(true)
    }

    /// Some of the answers that have come. It does not wait.
    fn answers(&mut self) -> io::Result<Vec<Answer>> {
        self.answers_within(Duration::ZERO)
    }

    fn answers_within(&mut self, wait: Duration) -> io::Result<Vec<Answer>> {
        self.poll.poll(&mut self.events, Some(wait))?;
        let mut answers = Vec::new();
        for index in self.events.iter().map(|event| event.token().0) {
            if let Some(answer) = self.connections[index].receive() {
                answers.push(answer);
                self.free.push(index);
            }
        }
        Ok(answers)
    }
}

impl Connection {
    fn receive(&mut self) -> Option<Answer> {
        let read = self.stream.as_mut()?.read_to_end(&mut self.received);
        let open = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let head = whole_response(&self.received);
        if !open || head.is_some_and(|head| head.contains("connection: close")) {
            self.stream = None;
        } else if head.is_none() {
            return None;
        }
        let ok = head.is_some_and(|head| head.starts_with("HTTP/1.1 200"));
        self.received.clear();
        Some(Answer { ok, due: self.due.take()? })
    }
}

/// The head of a response, once its body has come too.
fn whole_response(received: &[u8]) -> Option<&str> {
    let (head, body) = str::from_utf8(received).ok()?.split_once("\r\n\r\n")?;
    let mut fields = head.lines().filter_map(|line| line.split_once(": "));
    let (_, length) = fields.find(|(name, _)| name.eq_ignore_ascii_case("content-length"))?;
    (length.parse() == Ok(body.len())).then_some(head)
}
