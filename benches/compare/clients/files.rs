//! Clients of a file server, in its own protocol or in HTTP.

use std::io::{self, IoSlice};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{Exchange, check};
use crate::file_wire::{self, Operation, Request, Response, Status};

/// Larger files repeat this much.
pub const BLOCK: usize = 1 << 20;

pub fn block(size: usize) -> Vec<u8> {
    (0..size.min(BLOCK)).map(|at| (at % 251) as u8).collect()
}

/// Each client reads its file 0. Uploads and deletes go through its files from 0 up.
pub fn name(client: usize, file: usize) -> String {
    format!("{}/{client}-{file}", client % 64)
}

/// `PROTOCOL OPERATION SIZE`, where the protocol is `protobuf`, `json`, `http`, or `paced` for
/// protobuf with pauses.
pub struct Plan {
    protocol: String,
    operation: Operation,
    size: usize,
    block: Vec<u8>,
    /// Shared, since a client has it only between two waits.
    received: std::cell::RefCell<Vec<u8>>,
}

pub struct Client {
    stream: BufReader<TcpStream>,
    plan: Rc<Plan>,
    index: usize,
    next: usize,
}

impl Plan {
    pub fn parse(setting: &str) -> Rc<Self> {
        let [protocol, operation, size] = setting.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{setting}")
        };
        let (operation, size) =
            (Operation::from_str_name(operation).unwrap(), size.parse().unwrap());
        Rc::new(Self {
            protocol: protocol.into(),
            operation,
            size,
            block: block(size),
            received: block(size).into(),
        })
    }
}

impl Client {
    pub fn new(stream: TcpStream, plan: &Rc<Plan>, index: usize) -> Self {
        Self { stream: BufReader::with_capacity(512, stream), plan: plan.clone(), index, next: 0 }
    }

    /// Returns the length of the body that follows.
    async fn read_head(&mut self) -> io::Result<usize> {
        if self.plan.protocol != "http" {
            let (response, _) = file_wire::read::<Response>(&mut self.stream).await?;
            return check(response.status() == Status::Ok).map(|()| response.size as usize);
        }
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            check(self.stream.read_line(&mut head).await? > 0)?;
        }
        check(head.starts_with("HTTP/1.1 2"))?;
        head.make_ascii_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        Ok(length.map_or(0, |length| length.parse().unwrap()))
    }

    async fn read_body(&mut self) -> io::Result<()> {
        let (plan, mut done) = (&self.plan, self.stream.buffer().len());
        check(plan.block.starts_with(self.stream.buffer()))?;
        self.stream.consume(done);
        while done < plan.size {
            self.stream.get_ref().readable().await?;
            let (expected, mut received) =
                (&plan.block[done % BLOCK..], plan.received.borrow_mut());
            match self.stream.get_ref().try_read(&mut received[..expected.len()]) {
                Ok(len) => {
                    check(len > 0 && received[..len] == expected[..len]).map(|()| done += len)?
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Exchange for Client {
    async fn once(&mut self) -> io::Result<()> {
        let (plan, name) = (self.plan.clone(), name(self.index, self.next));
        let operation = plan.operation;
        self.next += usize::from(matches!(operation, Operation::Upload | Operation::Delete));
        let size = if operation == Operation::Upload { plan.size } else { 0 };
        let head = match (plan.protocol.as_str(), operation) {
            ("http", Operation::Upload) => {
                format!("PUT /{name} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n")
                    .into()
            }
            ("http", _) => {
                let method = match operation {
                    Operation::Download => "GET",
                    Operation::Delete => "DELETE",
                    _ => "HEAD",
                };
                format!("{method} /{name} HTTP/1.1\r\nHost: localhost\r\n\r\n").into()
            }
            (protocol, _) => {
                let request = Request {
                    operation: operation.into(),
                    name,
                    size: size as u64,
                    ..Request::default()
                };
                file_wire::frame(&request, protocol == "json")
            }
        };
        let mut pieces = vec![IoSlice::new(&head)];
        pieces.extend((0..size).step_by(BLOCK).map(|_| IoSlice::new(&plan.block)));
        let mut pieces = &mut pieces[..];
        while !pieces.is_empty() {
            let len = self.stream.write_vectored(pieces).await?;
            IoSlice::advance_slices(&mut pieces, len);
        }
        let len = self.read_head().await?;
        if operation == Operation::Download {
            check(len == plan.size)?;
            self.read_body().await?;
        }
        Ok(())
    }

    fn pause(&self) -> Option<Duration> {
        (self.plan.protocol == "paced").then_some(Duration::from_millis(1))
    }
}
