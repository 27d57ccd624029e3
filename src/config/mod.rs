//! JSON config files.
//!
//! ```json
//! {
//!   "Host": "127.0.0.1",
//!   "Port": 9999,
//!   "servers": [{ "use_netpoll_mode": true }], // true: the reactor; false: a thread each
//! }
//! ```
//!
//! Every key is optional, and `""`, 0 and `null` mean the default. Comments, trailing commas, a
//! byte-order mark, keys in any letter case, and numbers or booleans in quotes are accepted. An
//! unknown key, a repeated key or a wrong value is an error that names it.

mod json;

use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;
use std::{fs, io};

use self::json::{Field, Problem};
use crate::error::context;
use crate::server::{self, Mode, Server};

/// The settings in a config file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    host: Option<String>,
    port: Option<u16>,
    mode: Option<Mode>,
}

impl Config {
    /// Reads a file, in UTF-8 or, with a byte-order mark, UTF-16.
    ///
    /// # Errors
    /// If it cannot be read or is invalid. The error names the file and the cause.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let config = fs::read(path).and_then(|bytes| encoding_rs::UTF_8.decode(&bytes).0.parse());
        config.map_err(|error| context(path.display(), error))
    }

    /// `Host` and `Port`, ready to bind. The default is `127.0.0.1:9999`.
    pub fn listen_addr(&self) -> String {
        let (host, port) = (self.host.as_deref().unwrap_or("127.0.0.1"), self.port.unwrap_or(9999));
        match host.parse::<Ipv6Addr>() {
            Ok(_) => format!("[{host}]:{port}"),
            Err(_) => format!("{host}:{port}"),
        }
    }

    /// `use_netpoll_mode`, at the top or in `servers`. The default is the reactor.
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    /// A server's builder with these settings.
    pub fn server(&self) -> server::Builder {
        Server::builder().mode(self.mode())
    }

    fn read(&mut self, field: &Field<'_>) -> Result<(), Problem> {
        match field.key().as_str() {
            "host" => self.host = field.text()?,
            "port" => self.port = field.number("a port number, up to 65535")?,
            "use_netpoll_mode" => self.read_mode(field)?,
            "servers" => {
                for field in field.objects()?.iter().flatten() {
                    match field.key().as_str() {
                        "use_netpoll_mode" => self.read_mode(field)?,
                        _ => return Err(field.unknown("use_netpoll_mode")),
                    }
                }
            }
            _ => return Err(field.unknown("Host, Port, servers, use_netpoll_mode")),
        }
        Ok(())
    }

    fn read_mode(&mut self, field: &Field<'_>) -> Result<(), Problem> {
        let Some(reactor) = field.boolean()? else { return Ok(()) };
        let mode = if reactor { Mode::Reactor } else { Mode::ThreadPerConnection };
        if self.mode.replace(mode).is_some_and(|earlier| earlier != mode) {
            return Err(
                field.problem("disagrees with an earlier one, and there is only one server")
            );
        }
        Ok(())
    }
}

impl FromStr for Config {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let mut config = Self::default();
        json::for_each_field(text, |field| config.read(field))
            .map_err(|Problem(message)| io::Error::new(io::ErrorKind::InvalidData, message))?;
        Ok(config)
    }
}
