//! A publisher and its subscribers, of which one in a hundred never reads.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::{Exchange, Target, check, letters};
use crate::servers::broadcast::{FLOOD, MESSAGE};

/// Messages sent at a time in the flood. They fit in a queue, so the publisher gets every one back.
const BURST: usize = 32;

pub struct Audience {
    /// The first is the publisher.
    readers: Vec<TcpStream>,
    _deaf: Vec<TcpStream>,
}

pub async fn join(target: Target, subscribers: usize) -> io::Result<Audience> {
    let mut deaf = Vec::new();
    for _ in 0..subscribers / 100 {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4096)?;
        deaf.push(socket.connect((Ipv4Addr::LOCALHOST, target.port).into()).await?);
        deaf.last_mut().unwrap().read_u8().await?;
    }
    let mut audience = Audience { readers: Vec::new(), _deaf: deaf };
    // The publisher reads its own messages, or the server would stop reading from it. It floods
    // before the others join, so that every round is measured with the deaf ones' queues full.
    audience.add_reader(target).await?;
    let (publisher, mut burst) = (&mut audience.readers[0], letters(BURST * MESSAGE));
    for _ in 0..FLOOD / BURST {
        publisher.write_all(&burst).await?;
        publisher.read_exact(&mut burst).await?;
    }
    for _ in subscribers / 100 + 1..subscribers {
        audience.add_reader(target).await?;
    }
    Ok(audience)
}

impl Audience {
    async fn add_reader(&mut self, target: Target) -> io::Result<()> {
        let mut reader = target.dial().await?;
        reader.read_u8().await?;
        self.readers.push(reader);
        Ok(())
    }
}

impl Exchange for Audience {
    async fn once(&mut self) -> io::Result<()> {
        let (message, mut received) = (letters(MESSAGE), [0; MESSAGE]);
        self.readers[0].write_all(&message).await?;
        for reader in &mut self.readers {
            reader.read_exact(&mut received).await?;
            check(received[..] == message)?;
        }
        Ok(())
    }
}
