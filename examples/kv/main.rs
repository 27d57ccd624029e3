//! A key-value store in memory, for `redis-cli` and `redis-benchmark -t ping,set,get`.

#[path = "../common/mod.rs"]
mod common;
mod resp;

use std::collections::HashMap;
use std::io;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use clap::Parser;
use overspill::Runtime;
use overspill::server::framing::{FrameHandler, Framed, Framing};
use overspill::server::{Bytes, Conn, Server};
use resp::Resp;

const MOST_STORED: usize = 1 << 30;
/// Counted for each entry on top of its key and value.
const OVERHEAD: usize = 128;

/// Speaks enough of the Redis protocol for PING, ECHO, SET, GET, DEL, EXISTS and QUIT. A command
/// may have 8 MiB, and the store 1 GiB.
#[derive(Parser)]
struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:6379")]
    listen: String,
}

#[derive(Default)]
struct Store {
    values: HashMap<Box<[u8]>, Bytes>,
    size: usize,
}

impl Store {
    fn set(&mut self, key: &[u8], value: &[u8]) -> bool {
        let size = key.len() + value.len() + OVERHEAD;
        let fits = self.size + size <= MOST_STORED;
        if fits {
            self.remove(key);
            self.values.insert(key.into(), Bytes::copy_from_slice(value));
            self.size += size;
        }
        fits
    }

    fn remove(&mut self, key: &[u8]) -> bool {
        let removed = self.values.remove(key);
        removed.map(|value| self.size -= key.len() + value.len() + OVERHEAD).is_some()
    }
}

struct Client(Arc<Mutex<Store>>);

impl FrameHandler for Client {
    fn on_frame(&mut self, conn: &mut Conn, command: &[u8]) -> io::Result<()> {
        let words = resp::arguments(command);
        let Some((name, arguments)) = words.split_first() else { return Ok(()) };
        let (mut store, strings) = (self.0.lock().unwrap(), Resp::default());
        let count = |count: usize| format!(":{count}\r\n");
        match (&name.to_ascii_uppercase()[..], arguments) {
            (b"PING", []) => conn.send(b"+PONG\r\n"),
            (b"PING" | b"ECHO", [text]) => strings.send(conn, text)?,
            (b"SET", [key, value]) if store.set(key, value) => conn.send(b"+OK\r\n"),
            (b"SET", [_, _]) => conn.send(b"-OOM the store is full\r\n"),
            (b"GET", [key]) => match store.values.get(*key) {
                Some(value) => {
                    conn.send(format!("${}\r\n", value.len()).as_bytes());
                    conn.send_bytes(value.clone());
                    conn.send(b"\r\n");
                }
                None => conn.send(b"$-1\r\n"),
            },
            (b"DEL", [_, ..]) => {
                conn.send_bytes(count(arguments.iter().filter(|key| store.remove(key)).count()));
            }
            (b"EXISTS", [_, ..]) => {
                let present = arguments.iter().filter(|key| store.values.contains_key(**key));
                conn.send_bytes(count(present.count()));
            }
            // The tools ask these as they start. No setting has a value, and no command has docs.
            (b"CONFIG", [verb, setting]) if verb.eq_ignore_ascii_case(b"GET") => {
                conn.send(b"*2\r\n");
                strings.send(conn, setting).and(strings.send(conn, b""))?;
            }
            (b"COMMAND", _) => conn.send(b"*0\r\n"),
            (b"QUIT", []) => {
                conn.send(b"+OK\r\n");
                conn.close();
            }
            _ => {
                let name = name[..name.len().min(32)].escape_ascii();
                conn.send_bytes(format!("-ERR unknown command '{name}', or wrong arguments\r\n"));
            }
        }
        Ok(())
    }

    fn on_bad_frame(&mut self, conn: &mut Conn, error: &io::Error) {
        conn.send_bytes(format!("-ERR {error}\r\n"));
    }
}

fn main() -> ExitCode {
    let (args, store) = (Args::parse(), Arc::<Mutex<Store>>::default());
    let client = move || Framed::new(Resp::default(), Client(store.clone()));
    common::main(|await_signal| {
        common::make_room(None);
        let runtime = Runtime::new()?;
        let server = Server::builder().bind(&args.listen)?.serve(&runtime, client)?;
        common::run(runtime, server, await_signal)
    })
}
