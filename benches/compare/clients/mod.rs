//! The load generator for real protocols: a process whose clients each repeat one exchange.
//!
//! It runs on tokio, so that no contestant is measured by a client of its own kind.

mod broadcast;
mod echo;
pub mod files;
mod websocket;

use std::cell::RefCell;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::net::TcpStream;

use crate::load::Outcome;
use crate::process::{self, Core, Process};
use crate::smoke;

/// The histogram counts a longer latency as this.
const LONGEST: Duration = Duration::from_secs(120);

/// The parent's side.
pub struct Clients {
    process: Process,
    /// How each client's first exchange went.
    pub first: Outcome,
}

impl Clients {
    /// Returns once every client has had one exchange. `kind` and `setting` are as `obey` reads them.
    pub fn connect(
        server: &Process,
        port: u16,
        count: usize,
        kind: &str,
        setting: impl ToString,
    ) -> io::Result<Self> {
        let count = smoke::count(count);
        let mut command_line = process::role("clients")?;
        command_line.extend([server.id() as usize, port.into(), count].map(|n| n.to_string()));
        command_line.extend([kind.to_owned(), setting.to_string()]);
        let mut process = Process::start(&command_line, Core::Load)?;
        Ok(Self { first: Outcome::of(process.ask("0")?), process })
    }

    /// Every client makes one exchange, and more until the time is up.
    pub fn run(&mut self, seconds: f64) -> io::Result<Outcome> {
        self.process.ask(&smoke::seconds(seconds).to_string()).map(Outcome::of)
    }

    /// Like `run`, after a warm-up a third as long.
    pub fn measure(&mut self, seconds: f64) -> io::Result<Outcome> {
        self.run(seconds / 3.0).and_then(|_| self.run(seconds))
    }
}

trait Exchange: 'static {
    /// One request, whose answer is checked.
    async fn once(&mut self) -> io::Result<()>;

    /// Between exchanges.
    fn pause(&self) -> Option<Duration> {
        None
    }
}

#[derive(Clone, Copy)]
struct Target {
    server: u32,
    port: u16,
    count: usize,
}

/// The child's side: `SERVER_PID PORT COUNT KIND SETTING`.
pub fn obey(args: &[String]) -> io::Result<()> {
    let [server, port, count] = [0, 1, 2].map(|index| args[index].parse::<u32>().unwrap());
    let (target, setting) = (Target { server, port: port as u16, count: count as usize }, &args[4]);
    let number = || setting.parse::<usize>().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        match args[3].as_str() {
            "echo" => target.serve(async |_| Ok(echo::plain(target.dial().await?, number()))).await,
            "frames" => target.serve(async |_| Ok(echo::frames(target.dial().await?))).await,
            #[cfg(feature = "tls")]
            "tls" => {
                let connector = echo::connector(setting)?;
                target.serve(async |_| echo::tls(&connector, target.dial().await?).await).await
            }
            "broadcast" => target.serve(async |_| broadcast::join(target, number()).await).await,
            "files" => {
                let plan = files::Plan::parse(setting);
                // Left to itself, the window settles by chance above or below what one segment needs.
                let buffer = (target.count > 1).then_some(200_000);
                target
                    .serve(async |index| {
                        Ok(files::Client::new(target.dial_with(buffer).await?, &plan, index))
                    })
                    .await
            }
            "websocket" => {
                target.serve(async |_| websocket::open(target.dial().await?).await).await
            }
            kind => Err(io::Error::other(format!("unknown kind of client {kind}"))),
        }
    })
}

impl Target {
    async fn dial(self) -> io::Result<TcpStream> {
        self.dial_with(None).await
    }

    async fn dial_with(self, receive_buffer: Option<u32>) -> io::Result<TcpStream> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        receive_buffer.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))?;
        let stream = socket.connect((Ipv4Addr::LOCALHOST, self.port).into()).await?;
        // Closing resets, so that no port is left in TIME_WAIT.
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        stream.set_nodelay(true).map(|()| stream)
    }

    /// Runs a round for each number of seconds on standard input.
    async fn serve<E: Exchange>(
        self,
        make: impl AsyncFn(usize) -> io::Result<E>,
    ) -> io::Result<()> {
        let mut clients = Vec::new();
        for index in 0..self.count {
            clients.push(make(index).await?);
        }
        for line in io::stdin().lines() {
            let length = Duration::from_secs_f64(line?.parse().map_err(io::Error::other)?);
            clients = self.round(clients, length).await?;
        }
        Ok(())
    }

    async fn round<E: Exchange>(self, clients: Vec<E>, length: Duration) -> io::Result<Vec<E>> {
        let latencies = Histogram::<u64>::new_with_max(LONGEST.as_nanos() as u64, 3).unwrap();
        let latencies = Rc::new(RefCell::new(latencies));
        let (start, cpu) = (Instant::now(), process::cpu_time(self.server));
        let repeat = |mut client: E| {
            let latencies = latencies.clone();
            tokio::task::spawn_local(async move {
                loop {
                    let sent = Instant::now();
                    client.once().await?;
                    latencies.borrow_mut().saturating_record(sent.elapsed().as_nanos() as u64);
                    if start.elapsed() >= length {
                        return io::Result::Ok(client);
                    }
                    if let Some(pause) = client.pause() {
                        tokio::time::sleep(pause).await;
                    }
                }
            })
        };
        let mut finished = Vec::new();
        for task in Vec::from_iter(clients.into_iter().map(repeat)) {
            finished.push(task.await??);
        }
        let (cpu, latencies) = (process::cpu_time(self.server) - cpu, latencies.borrow());
        let (count, p99) = (latencies.len() as f64, latencies.value_at_quantile(0.99) as f64 / 1e3);
        println!(
            "{} {} {p99}",
            count / start.elapsed().as_secs_f64(),
            cpu.as_secs_f64() * 1e6 / count
        );
        Ok(finished)
    }
}

fn check(holds: bool) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other("the answer was wrong")) }
}

fn letters(len: usize) -> Vec<u8> {
    (0..len).map(|_| fastrand::u8(b'a'..=b'z')).collect()
}
