//! An HTTP/1.1 client that sends now and reads later, so that one thread can be a crowd.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::SockRef;

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(addr: SocketAddr, patience: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&addr, patience)?;
        stream.set_read_timeout(Some(patience))?;
        // It closes with a reset, or a thousand seeds would leave every port in TIME_WAIT.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, path: &str) -> io::Result<()> {
        self.0.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nhost: app\r\n\r\n").as_bytes())
    }

    /// The body of the response. Any status but 200 is an error.
    pub fn receive(&mut self) -> io::Result<String> {
        let status = self.line()?;
        if status != "HTTP/1.1 200 OK" {
            return Err(io::Error::other(format!("it was answered with {status}")));
        }
        let mut length = 0;
        loop {
            let header = self.line()?;
            if header.is_empty() {
                break;
            }
            if let Some(value) = header.strip_prefix("content-length: ") {
                length = value.parse().map_err(io::Error::other)?;
            }
        }
        let mut body = vec![0; length];
        self.0.read_exact(&mut body)?;
        String::from_utf8(body).map_err(io::Error::other)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Ok(0) => Err(io::Error::other("its connection was closed")),
            Ok(_) => Ok(line.trim_end().to_owned()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::Error::other("no answer came"))
            }
            Err(error) => Err(error),
        }
    }
}
