//! Takes one app, on one way, through a calm spell, an outage, the recovery and its exit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::app::{App, Kind};
use crate::client::Client;
use crate::common::MS;
use crate::generate::FEW_VICTIMS;
use crate::server::Server;
use crate::way::Way;
use crate::world::World;

/// How many requests or jobs of each part are started together.
const COPIES: usize = 2;
/// Enough for a part that blocks to be known for it before the outage.
const CALM_ROUNDS: usize = 3;
/// A crowd counts as settled once no more of it has hung for this long. If that is too early, the
/// trial is only easier.
const SETTLED: Duration = Duration::from_millis(20);

/// The different answers that each part gave.
pub type Answers = Vec<BTreeSet<String>>;
/// The error says what went wrong.
type Outcome<T = ()> = Result<T, String>;

pub fn run(app: &App, way: Way, patience: Duration) -> Outcome<Answers> {
    let world = Arc::new(World::new(way));
    let server = Server::start(app, &world);
    let answers = vec![BTreeSet::new(); app.parts.len()];
    let mut trial = Trial { app, world, server, patience, idle: Vec::new(), answers };

    let lived = trial.live();
    trial.world.outage.end();
    let exited = trial.exit();
    lived.and(exited)
}

struct Trial<'a> {
    app: &'a App,
    world: Arc<World>,
    server: Server,
    patience: Duration,
    /// Connections that have had their answer, and are used again.
    idle: Vec<Client>,
    answers: Answers,
}

/// A request or a job that has been started.
struct Started {
    part: usize,
    reply: Reply,
}

enum Reply {
    Route(Client),
    Job(mpsc::Receiver<String>),
}

impl Trial<'_> {
    fn live(&mut self) -> Outcome {
        let all = Vec::from_iter(0..self.app.parts.len());
        let (healthy, mut dead): (Vec<usize>, Vec<usize>) =
            all.iter().partition(|&&part| self.app.parts[part].is_healthy());

        for _ in 0..CALM_ROUNDS {
            let parts = if self.app.warms_up { &all } else { &healthy };
            let round = self.start_round(parts)?;
            self.collect(round, "before the outage")?;
        }

        // A kept connection may be in tokio's LIFO slot just as a job hangs, as the docs say.
        if self.world.way == Way::GuardedTokio {
            self.idle.clear();
        }
        // Jobs go first: on guarded tokio, one that hangs may strand a request that has just yielded.
        dead.sort_by_key(|&part| self.app.parts[part].kind == Kind::Route);
        self.world.outage.begin();
        let mut waiting = Vec::new();
        for part in dead {
            waiting.extend(self.start_victims(part)?);
        }
        for _ in 0..2 {
            let round = self.start_round(&healthy)?;
            if self.world.way == Way::PlainTokio {
                // It promises no isolation.
                waiting.extend(round);
            } else {
                self.collect(round, "during the outage")?;
            }
        }

        self.world.outage.end();
        self.collect(waiting, "as the outage ended")?;
        let round = self.start_round(&all)?;
        self.collect(round, "after the outage")?;

        if !self.world.ledger.is_balanced() {
            return Err(format!("work began and did not finish: {:?}", self.world.ledger));
        }
        self.wait_for_threads()
    }

    fn start(&mut self, part: usize) -> Outcome<Started> {
        let reply = match self.app.parts[part].kind {
            Kind::Job => Reply::Job(self.server.spawn_job(self.app, &self.world, part)),
            Kind::Route => {
                let failed = |error| format!("cannot send to {}: {error}", self.app.name(part));
                let mut client = match self.idle.pop() {
                    Some(client) => client,
                    None => Client::connect(self.server.addr, self.patience).map_err(failed)?,
                };
                client.send(&format!("/{part}")).map_err(failed)?;
                Reply::Route(client)
            }
        };
        Ok(Started { part, reply })
    }

    fn start_round(&mut self, parts: &[usize]) -> Outcome<Vec<Started>> {
        parts.repeat(COPIES).into_iter().map(|part| self.start(part)).collect()
    }

    /// Returns once as many hang as are going to, except on plain tokio.
    fn start_victims(&mut self, part: usize) -> Outcome<Vec<Started>> {
        let (way, mut count) = (self.world.way, self.app.parts[part].victims);
        // tokio's own tasks have no bulkhead. Each that hangs takes a spare, and none is held back.
        let takes_spares =
            self.app.parts[part].kind == Kind::Job && !matches!(way, Way::Ours | Way::Renamed);
        if takes_spares {
            count = count.min(FEW_VICTIMS);
        }
        let started = (0..count).map(|_| self.start(part)).collect::<Outcome<_>>()?;
        if way == Way::PlainTokio {
            return Ok(started);
        }

        let hung = || self.world.outage.victims(part);
        // On guarded tokio, a victim that came late could strand a job that has just yielded, as the docs say.
        let least =
            if takes_spares || way == Way::GuardedTokio { count.min(FEW_VICTIMS) } else { 1 };
        if !self.soon(|| hung() >= least) {
            let name = self.app.name(part);
            return Err(format!("{name}, during the outage: only {} came to its hang", hung()));
        }
        let mut before = 0;
        while before < hung() && hung() < count {
            before = hung();
            thread::sleep(SETTLED);
        }
        Ok(started)
    }

    fn collect(&mut self, started: Vec<Started>, when: &str) -> Outcome {
        for Started { part, reply } in started {
            match self.receive(reply) {
                Ok(answer) => self.answers[part].insert(answer),
                Err(why) => {
                    return Err(format!("{}, {when}: {why}{}", self.app.name(part), self.load()));
                }
            };
        }
        Ok(())
    }

    fn receive(&mut self, reply: Reply) -> Outcome<String> {
        match reply {
            Reply::Route(mut client) => {
                let answer = client.receive().map_err(|error| error.to_string())?;
                self.idle.push(client);
                Ok(answer)
            }
            Reply::Job(receiver) => match receiver.recv_timeout(self.patience) {
                Ok(answer) => Ok(answer),
                Err(RecvTimeoutError::Timeout) => Err("no answer came".to_owned()),
                Err(RecvTimeoutError::Disconnected) => Err("it was dropped".to_owned()),
            },
        }
    }

    fn wait_for_threads(&self) -> Outcome {
        let Some(overspill) = self.server.overspill() else { return Ok(()) };
        if !self.soon(|| self.load().is_empty()) {
            return Err(format!("the bulkheads never emptied{}", self.load()));
        }
        let temporary_threads = || overspill.stats().temporary_threads;
        if !self.soon(|| temporary_threads() == 0) {
            return Err(format!("{} temporary thread(s) never expired", temporary_threads()));
        }
        Ok(())
    }

    /// A clause for each bulkhead that has threads or waiters.
    fn load(&self) -> String {
        let Some(overspill) = self.server.overspill() else { return String::new() };
        let mut load = String::new();
        for bulkhead in overspill.bulkheads() {
            let (name, threads, waiting) = (&bulkhead.name, bulkhead.threads, bulkhead.waiting);
            if threads > 0 || waiting > 0 {
                load += &format!("; `{name}` has {threads} thread(s) and {waiting} waiting");
            }
        }
        load
    }

    /// Drops the runtime while a `spawn_blocking` closure runs.
    fn exit(self) -> Outcome<Answers> {
        let Self { app, world, server, patience, answers, .. } = self;
        let (began, has_begun) = mpsc::channel();
        let (ended, has_ended) = mpsc::channel();
        let time = app.work_at_exit;
        let closure = move || {
            _ = began.send(());
            thread::sleep(time);
            _ = ended.send(());
            String::new()
        };
        // On a thread of its own, so that a drop that hangs is a failure like any other.
        let (verdict, has_verdict) = mpsc::channel();
        thread::spawn(move || {
            server.enter(|| drop(world.way.spawn_blocking(0, Box::new(closure))));
            has_begun.recv().unwrap();
            server.exit();
            _ = verdict.send(has_ended.try_recv().is_ok());
        });
        match has_verdict.recv_timeout(time + patience) {
            Ok(true) => Ok(answers),
            Ok(false) => Err("the runtime's drop did not wait for `spawn_blocking`".to_owned()),
            Err(error) => Err(format!("the runtime did not exit: {error}")),
        }
    }

    /// Whether it comes to hold before the patience runs out.
    fn soon(&self, holds: impl Fn() -> bool) -> bool {
        let start = Instant::now();
        while !holds() {
            if start.elapsed() > self.patience {
                return false;
            }
            thread::sleep(MS);
        }
        true
    }
}
