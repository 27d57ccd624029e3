//! A publisher and its subscribers, of which one in a hundred never reads.

use std::io;
use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::{Exchange, Target, check, letters};
use crate::servers::broadcast::{FLOOD, MESSAGE};

pub struct Audience {
    readers: Vec<TcpStream>,
    _deaf: Vec<TcpStream>,
}

pub async fn join(target: Target, subscribers: usize) -> io::Result<Audience> {
    let (mut readers, mut deaf) = (Vec::new(), Vec::new());
    for _ in 0..subscribers / 100 {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(4096)?;
        deaf.push(socket.connect((Ipv4Addr::LOCALHOST, target.port).into()).await?);
        deaf.last_mut().unwrap().read_u8().await?;
    }
    // Before the others join, so that every round is measured with the deaf ones' queues full.
    deaf[0].write_all(&letters(FLOOD * MESSAGE)).await?;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    for _ in deaf.len()..subscribers {
        readers.push(target.dial().await?);
        readers.last_mut().unwrap().read_u8().await?;
    }
    Ok(Audience { readers, _deaf: deaf })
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
