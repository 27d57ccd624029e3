//! A WebSocket client that sends one fixed frame, so that it costs less than any server.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Exchange, check, letters};

const UPGRADE: &[u8] =
    b"GET /ws HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
const MASK: [u8; 4] = [1, 2, 3, 4];

pub struct WebSocket {
    stream: TcpStream,
    frame: Vec<u8>,
    echo: Vec<u8>,
}

pub async fn open(mut stream: TcpStream) -> io::Result<WebSocket> {
    stream.write_all(UPGRADE).await?;
    let mut head = Vec::with_capacity(512);
    while !head.ends_with(b"\r\n\r\n") {
        check(stream.read_buf(&mut head).await? > 0)?;
    }
    // A whole binary message, with a 16-bit length of 1,024.
    let message = letters(1024);
    let masked = message.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    let frame = [0x82, 0xfe, 4, 0].into_iter().chain(MASK).chain(masked).collect();
    Ok(WebSocket { stream, frame, echo: [&[0x82, 0x7e, 4, 0], &message[..]].concat() })
}

impl Exchange for WebSocket {
    async fn once(&mut self) -> io::Result<()> {
        let (mut received, mut len) = ([0; 1029], 0);
        self.stream.write_all(&self.frame).await?;
        while len < self.echo.len() {
            let more = self.stream.read(&mut received[len..]).await?;
            len += check(more > 0).map(|()| more)?;
        }
        check(received[..len] == self.echo)
    }
}
