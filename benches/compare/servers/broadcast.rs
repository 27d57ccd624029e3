//! Servers that greet with one byte, and send each message to everyone whose queue has room.

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use overspill::server::framing::{FixedSize, FrameHandler, Framed};
use overspill::server::{Bytes, Conn, ConnHandle, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::runtimes::{self, Running};

pub const MESSAGE: usize = 1024;
/// Messages that are enough to fill a subscriber's socket, and then its queue.
pub const FLOOD: usize = 4096;
/// As much as overspill's default high-water mark.
const QUEUE: usize = 64;

/// Small, so that queues fill soon.
fn shrink(listener: &TcpListener) -> io::Result<()> {
    socket2::SockRef::from(listener).set_send_buffer_size(16 * 1024)
}

struct Subscriber(Arc<Mutex<Vec<ConnHandle>>>);

impl FrameHandler for Subscriber {
    fn on_open(&mut self, conn: &mut Conn) -> io::Result<()> {
        self.0.lock().unwrap().push(conn.handle());
        conn.send(b"!");
        Ok(())
    }

    fn on_frame(&mut self, _: &mut Conn, message: &[u8]) -> io::Result<()> {
        let message = Bytes::copy_from_slice(message);
        self.0.lock().unwrap().iter().for_each(|other| _ = other.try_send(message.clone()));
        Ok(())
    }
}

pub fn overspill(listener: TcpListener) -> io::Result<Running> {
    shrink(&listener)?;
    let all = Arc::<Mutex<_>>::default();
    let subscriber = move || Framed::new(FixedSize::new(MESSAGE), Subscriber(all.clone()));
    // Those that never read must last through every round.
    let options = Server::builder().write_timeout(std::time::Duration::from_secs(3600));
    runtimes::serve(options, listener, subscriber)
}

pub fn tokio(listener: TcpListener) -> io::Result<Running> {
    shrink(&listener)?;
    let all = Arc::<Mutex<Vec<mpsc::Sender<Bytes>>>>::default();
    runtimes::tokio_each(listener, move |mut stream| {
        let ((sender, mut queue), all) = (mpsc::channel(QUEUE), all.clone());
        all.lock().unwrap().push(sender);
        async move {
            stream.write_u8(b'!').await?;
            let (mut reader, mut writer) = stream.into_split();
            tokio::spawn(async move {
                while let Some(message) = queue.recv().await {
                    writer.write_all(&message).await?;
                }
                io::Result::Ok(())
            });
            loop {
                // No buffer until there is input.
                reader.peek(&mut [0]).await?;
                let mut message = vec![0; MESSAGE];
                reader.read_exact(&mut message).await?;
                let message = Bytes::from(message);
                all.lock().unwrap().iter().for_each(|other| _ = other.try_send(message.clone()));
            }
        }
    })
}
