//! An example's process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};

use crate::common::*;

/// `cargo test` builds the examples beside the tests; `--test examples` alone does not.
/// `OVERSPILL_INSTALLED` names a folder to take them from instead.
pub fn example(name: &str) -> Command {
    let built = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples");
    let path = env::var_os("OVERSPILL_INSTALLED").map_or(built, Into::into).join(name);
    assert!(path.exists(), "run `cargo build --examples` first");
    Command::new(path)
}

/// A script in `tests/python`, under `$PYTHON` or else Debian's own, which sees Debian's packages.
pub fn python(script: &str) -> Command {
    let mut command = Command::new(env::var_os("PYTHON").unwrap_or("/usr/bin/python3".into()));
    command.arg("-B").arg(format!("{}/python/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

/// A loopback address of this process's own, so that its fixed ports are free.
#[cfg(feature = "http")]
pub fn own_host() -> String {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}", high + 1)
}

/// A server, which is killed when this is dropped.
pub struct Running {
    pub child: Child,
    pub addr: String,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(name: &str, flags: &str) -> Self {
        let mut command = example(name);
        command.args(["--listen", "127.0.0.1:0"]).args(flags.split_whitespace());
        Self::of(command.stderr(Stdio::null()))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        let Some(addr) = line.trim_end().strip_prefix("listening on ") else {
            panic!("it ended with {:?}", child.wait());
        };
        Self { child, addr: addr.to_owned(), output }
    }

    /// Stops it, and gives what it printed after its address.
    pub fn details(&mut self) -> String {
        self.stop(Signal::TERM);
        std::io::read_to_string(&mut self.output).unwrap()
    }

    pub fn port(&self) -> &str {
        self.addr.rsplit_once(':').unwrap().1
    }

    pub fn send(&self, message: &[u8]) -> TcpStream {
        let mut client = TcpStream::connect(&self.addr).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.write_all(message).unwrap();
        client
    }

    /// Sends, ends its output, and reads to the end.
    pub fn exchange(&self, message: &[u8]) -> String {
        let (mut client, mut answer) = (self.send(message), String::new());
        client.shutdown(std::net::Shutdown::Write).unwrap();
        client.read_to_string(&mut answer).unwrap();
        answer
    }

    /// A number from its `/proc` status.
    pub fn status(&self, field: &str) -> u64 {
        status_field(
            &fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap(),
            field,
        )
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
