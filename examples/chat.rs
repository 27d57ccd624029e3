//! A chat room, and the shape of a push gateway: a login, heartbeats, and broadcast.
//!
//! Try it with `nc 127.0.0.1 9999`. The first line is your name; answer `PING` with `PONG`.

#[path = "common/mod.rs"]
mod common;

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::{Arc, RwLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use clap::Parser;
use overspill::server::framing::{Delimiter, FrameHandler, Framed, Framing};
use overspill::server::{CloseReason, Conn, ConnHandle, ConnId, Server};
use overspill::time::{self, Interval};
use overspill::{JoinHandle, Runtime};

const LINES: Delimiter = Delimiter::lines();
const MOST_MISSED_BEATS: u8 = 3;

/// Sends each member's lines to all the members.
#[derive(Parser)]
struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9999")]
    listen: String,
    /// The time between heartbeats. A member that is silent through three is dropped
    #[arg(long, value_name = "N", default_value_t = 60_000, value_parser = 1..)]
    heartbeat_ms: i64,
}

type Room = Arc<RwLock<HashMap<ConnId, ConnHandle>>>;

struct Member {
    room: Room,
    name: Option<String>,
    login: Option<JoinHandle<Result<String, &'static str>>>,
    heartbeat: Interval,
    missed_beats: u8,
}

/// Stands for a call to a directory service.
async fn check_login(name: String) -> Result<String, &'static str> {
    time::sleep(Duration::from_millis(5)).await;
    let fits = (1..=32).contains(&name.chars().count()) && name.chars().all(char::is_alphanumeric);
    if fits { Ok(name) } else { Err("a name is 1 to 32 letters or digits") }
}

impl FrameHandler for Member {
    fn on_frame(&mut self, _: &mut Conn, line: &[u8]) -> io::Result<()> {
        self.missed_beats = 0;
        // Without control characters, which would drive the readers' terminals.
        let line = String::from_utf8_lossy(line).replace(char::is_control, " ");
        match &self.name {
            None => self.login = Some(overspill::spawn(check_login(line.trim().to_owned()))),
            Some(_) if line == "PONG" => {}
            Some(name) => {
                let frame = LINES.frame(format!("{name}: {line}").as_bytes())?;
                for member in self.room.read().unwrap().values() {
                    // A member whose queue is full has stopped reading, and is not waited for.
                    if member.try_send(frame.clone()).is_err_and(|refused| refused.is_full()) {
                        member.abort();
                    }
                }
            }
        }
        Ok(())
    }

    fn poll_ready(&mut self, conn: &mut Conn, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.heartbeat.poll_tick(cx).is_ready() {
            if self.missed_beats == MOST_MISSED_BEATS {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.missed_beats += 1;
            LINES.send(conn, b"PING")?;
        }
        if let Some(login) = &mut self.login {
            // Lines that follow the name wait here, unread.
            match ready!(Pin::new(login).poll(cx))? {
                Ok(name) => {
                    LINES.send(conn, format!("welcome, {name}").as_bytes())?;
                    self.room.write().unwrap().insert(conn.id(), conn.handle());
                    self.name = Some(name);
                }
                Err(why) => LINES.send(conn, why.as_bytes()).map(|()| conn.close())?,
            }
            self.login = None;
        }
        Poll::Ready(Ok(()))
    }

    fn on_close(&mut self, conn: &Conn, _: CloseReason) {
        self.room.write().unwrap().remove(&conn.id());
    }
}

fn main() -> ExitCode {
    let (args, room) = (Args::parse(), Room::default());
    let member = move || {
        let mut heartbeat = time::interval(Duration::from_millis(args.heartbeat_ms as u64));
        heartbeat.reset();
        let member =
            Member { room: room.clone(), name: None, login: None, heartbeat, missed_beats: 0 };
        Framed::new(LINES, member).max_len(4096)
    };
    // Small reads keep a talker's turn short, so that the members' queues can drain between turns.
    let options = Server::builder().read_size(256).high_water_mark(4 << 20);
    common::main(|await_signal| {
        common::make_room(None);
        let runtime = Runtime::new()?;
        let server = options.bind(&args.listen)?.serve(&runtime, member)?;
        common::run(runtime, server, await_signal)
    })
}
