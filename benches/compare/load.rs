//! The load generator: a process that holds connections to one server, and checks every byte.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use serde_json::json;

use crate::process::{self, Core, Process};
use crate::smoke;
use crate::table::Spread;

const MESSAGE: usize = 1024;
/// How many consecutive requests give one sample of `Outcome::usual_p99`.
const BATCH: usize = 1000;

/// How requests at a fixed rate are spaced.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Arrivals {
    #[default]
    Even,
    /// A Poisson process, as from many independent clients.
    Random,
}

impl Arrivals {
    /// The time to the next request, as a multiple of the mean.
    pub fn gap(self, rng: &mut fastrand::Rng) -> f64 {
        match self {
            Self::Even => 1.0,
            Self::Random => -(1.0 - rng.f64()).ln(),
        }
    }
}

impl fmt::Display for Arrivals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Even => "evenly spaced",
            Self::Random => "at random",
        })
    }
}

/// One round of load.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    /// Requests per second. At 0, each connection sends again as soon as it is answered.
    pub rate: f64,
    pub arrivals: Arrivals,
    /// The share of requests that start with `B`.
    pub blocking: f64,
    /// A new connection for each request.
    pub fresh: bool,
    /// Seconds before measuring begins.
    pub warm_up: f64,
    /// Measuring ends after this many seconds, or this many requests if that is not 0.
    pub seconds: f64,
    pub requests: u64,
}

pub struct Outcome {
    pub per_second: f64,
    /// The server's, in microseconds per request.
    pub cpu: f64,
    /// In microseconds, of the requests that do not block.
    pub p99: f64,
    /// The median of each batch's p99. One pause of a virtual machine does not decide it.
    pub usual_p99: f64,
    pub p999: f64,
}

impl Outcome {
    /// From a child's answer.
    pub fn of(answer: Vec<f64>) -> Self {
        let [usual_p99, p999] = [3, 4].map(|at| answer.get(at).copied().unwrap_or(f64::NAN));
        Self { per_second: answer[0], cpu: answer[1], p99: answer[2], usual_p99, p999 }
    }
}

/// The parent's side of a load generator.
pub struct Load(Process);

impl Load {
    /// Returns once every connection has had one echo.
    pub fn connect(server: &Process, port: u16, connections: usize) -> io::Result<Self> {
        let connections = smoke::count(connections);
        let mut command_line = process::role("load")?;
        command_line
            .extend([server.id() as usize, port.into(), connections].map(|n| n.to_string()));
        let mut load = Self(Process::start(&command_line, Core::Load)?);
        load.run(Plan { requests: connections as u64, ..Plan::default() }, 0)?;
        Ok(load)
    }

    /// Servers that get the same `seed` get the same requests.
    pub fn run(&mut self, plan: Plan, seed: u32) -> io::Result<Outcome> {
        let Plan { rate, arrivals, blocking, fresh, warm_up, seconds, requests } = plan;
        let [warm_up, seconds] = [warm_up, seconds].map(smoke::seconds);
        let random = arrivals == Arrivals::Random;
        let plan = json!([rate, random, blocking, fresh, warm_up, seconds, requests, seed]);
        self.0.ask(&plan.to_string()).map(Outcome::of)
    }
}

/// The child's side: runs each plan that arrives on standard input.
pub fn obey(args: &[String]) -> io::Result<()> {
    let [server, port, connections] = [0, 1, 2].map(|index| args[index].parse::<u32>().unwrap());
    let mut generator = Generator::connect(server, port as u16, connections)?;
    for line in io::stdin().lines() {
        let (rate, random, blocking, fresh, warm_up, seconds, requests, seed) =
            serde_json::from_str(&line?)?;
        let arrivals = if random { Arrivals::Random } else { Arrivals::Even };
        let plan = Plan { rate, arrivals, blocking, fresh, warm_up, seconds, requests };
        let Outcome { per_second, cpu, p99, usual_p99, p999 } = generator.run(plan, seed)?;
        println!("{per_second} {cpu} {p99} {usual_p99} {p999}");
    }
    Ok(())
}

/// Connects, and registers the socket with `index` as its token.
pub fn dial(port: u16, poll: &Poll, index: usize) -> io::Result<TcpStream> {
    let stream = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_nodelay(true).and(stream.set_nonblocking(true))?;
    // Closing resets, so that no port is left in TIME_WAIT.
    socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    let mut stream = TcpStream::from_std(stream);
    poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
    Ok(stream)
}

/// In microseconds.
fn quantile(latencies: &mut [Duration], per_mille: usize) -> f64 {
    latencies.sort_unstable();
    latencies.get(latencies.len() * per_mille / 1000).map_or(f64::NAN, |it| it.as_secs_f64() * 1e6)
}

struct Generator {
    server: u32,
    port: u16,
    poll: Poll,
    clients: Vec<Client>,
    /// Clients with no request out, longest idle first.
    free: VecDeque<usize>,
    /// Messages are windows on these, so that a reply to the wrong request shows.
    plain: Vec<u8>,
    blocking: Vec<u8>,
}

struct Client {
    stream: TcpStream,
    request: Option<Request>,
}

struct Request {
    /// When it should have been sent.
    due: Instant,
    blocks: bool,
    offset: usize,
    received: usize,
}

impl Generator {
    fn connect(server: u32, port: u16, connections: u32) -> io::Result<Self> {
        let mut rng = fastrand::Rng::with_seed(0);
        let plain: Vec<u8> = (0..8 * MESSAGE).map(|_| rng.u8(b'a'..=b'z')).collect();
        // Every eighth byte can start a blocking message.
        let blocking =
            (0..).zip(&plain).map(|(at, &byte)| if at % 8 == 0 { b'B' } else { byte }).collect();
        let (poll, free) = (Poll::new()?, (0..connections as usize).collect());
        let mut generator = Self { server, port, poll, clients: Vec::new(), free, plain, blocking };
        for index in 0..connections as usize {
            let stream = dial(port, &generator.poll, index)?;
            generator.clients.push(Client { stream, request: None });
        }
        Ok(generator)
    }

    fn run(&mut self, plan: Plan, seed: u64) -> io::Result<Outcome> {
        let (mut rng, mut events) = (fastrand::Rng::with_seed(seed), Events::with_capacity(1024));
        let mut latencies = Vec::with_capacity((2.0 * plan.rate * plan.seconds) as usize);
        let start = Instant::now();
        let from = start + Duration::from_secs_f64(plan.warm_up);
        let until = from + Duration::from_secs_f64(plan.seconds);
        let (mut sent, mut answered) = (0, 0);
        // When the next request is due, in mean gaps from the start.
        let mut next = 0.0;
        let (mut first, mut last, server) = (None, None, self.server);
        loop {
            let now = Instant::now();
            let mark = || (now, answered, process::cpu_time(server));
            if now >= from {
                first.get_or_insert_with(mark);
            }
            if now >= until && answered >= plan.requests {
                last.get_or_insert_with(mark);
            }
            let due = |next: f64| match plan.rate {
                0.0 => now,
                rate => start + Duration::from_secs_f64(next / rate),
            };
            let wanted = |next, sent| due(next) < until || sent < plan.requests;
            while wanted(next, sent) && due(next) <= now && !self.free.is_empty() {
                let (blocks, offset) =
                    (rng.f64() < plan.blocking, 8 * rng.usize(..7 * MESSAGE / 8));
                self.send(Request { due: due(next), blocks, offset, received: 0 }, plan.fresh)?;
                (next, sent) = (next + plan.arrivals.gap(&mut rng), sent + 1);
            }
            if let (Some(first), Some(last), true) =
                (first, last, answered == sent && !wanted(next, sent))
            {
                let batches = latencies.chunks_mut(BATCH).map(|batch| quantile(batch, 990));
                let requests = (last.1 - first.1) as f64;
                return Ok(Outcome {
                    per_second: requests / (last.0 - first.0).as_secs_f64(),
                    cpu: (last.2 - first.2).as_secs_f64() * 1e6 / requests,
                    usual_p99: Spread::of(batches.collect()).map_or(f64::NAN, |it| it.median),
                    p99: quantile(&mut latencies, 990),
                    p999: quantile(&mut latencies, 999),
                });
            }
            // It spins: a sleep would be too coarse to pace by, and would bill the server for wake-ups.
            self.poll.poll(&mut events, Some(Duration::ZERO))?;
            for event in &events {
                let Some(request) = self.receive(event.token().0)? else { continue };
                answered += 1;
                if plan.rate > 0.0 && !request.blocks && request.due >= from {
                    latencies.push(request.due.elapsed());
                }
            }
        }
    }

    fn message(&self, request: &Request) -> &[u8] {
        &(if request.blocks { &self.blocking } else { &self.plain })[request.offset..][..MESSAGE]
    }

    fn send(&mut self, request: Request, fresh: bool) -> io::Result<()> {
        let index = self.free.pop_front().expect("the caller checked");
        if fresh {
            self.clients[index].stream = dial(self.port, &self.poll, index)?;
        }
        (&self.clients[index].stream).write_all(self.message(&request))?;
        self.clients[index].request = Some(request);
        Ok(())
    }

    /// The request, if this completes its echo.
    fn receive(&mut self, index: usize) -> io::Result<Option<Request>> {
        let mut buf = [0; MESSAGE + 1];
        let len = match self.clients[index].stream.read(&mut buf) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            read => read?,
        };
        let request = self.clients[index].request.take();
        let fits = |request: &Request| {
            len > 0 && self.message(request)[request.received..].starts_with(&buf[..len])
        };
        let mut request =
            request.filter(fits).ok_or_else(|| io::Error::other("the echo was wrong"))?;
        request.received += len;
        if request.received < MESSAGE {
            self.clients[index].request = Some(request);
            return Ok(None);
        }
        self.free.push_back(index);
        Ok(Some(request))
    }
}
