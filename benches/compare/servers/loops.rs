//! Hand-written mio loops: the floor, and two designs that overspill does not use.
//!
//! They keep no unsent output. One message at a time always fits, and the load would notice a loss.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::thread;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Registry, Token};
use slab::Slab;

use super::service::Work;

const LISTENER: Token = Token(usize::MAX);
const READ_SIZE: usize = 64 * 1024;

/// Calls `on_event` for each connection's events, and drops the connection when that fails.
fn event_loop<C>(
    listener: std::net::TcpListener,
    open: impl Fn(TcpStream) -> C,
    mut on_event: impl FnMut(&mut C, &Registry, Token) -> io::Result<()>,
) -> io::Result<()> {
    let (mut poll, mut events, mut connections) =
        (Poll::new()?, Events::with_capacity(1024), Slab::new());
    let mut listener = TcpListener::from_std(listener);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    loop {
        let _ = poll.poll(&mut events, None);
        for token in events.iter().map(|event| event.token()) {
            if token == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    let token = Token(connections.vacant_key());
                    poll.registry().register(&mut stream, token, Interest::READABLE)?;
                    stream.set_nodelay(true)?;
                    connections.insert(open(stream));
                }
            } else if let Some(connection) = connections.get_mut(token.0) {
                let result = on_event(connection, poll.registry(), token);
                if result.is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
                    connections.remove(token.0);
                }
            }
        }
    }
}

fn read<'a>(mut stream: &TcpStream, buf: &'a mut [u8], work: Work) -> io::Result<&'a [u8]> {
    match stream.read(buf)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        len => {
            work.on(&buf[..len]);
            Ok(&buf[..len])
        }
    }
}

fn echo(mut stream: &TcpStream, buf: &mut [u8], work: Work) -> io::Result<()> {
    stream.write_all(read(stream, buf, work)?)
}

/// One read and one write per event, and nothing else.
pub fn bare(listener: std::net::TcpListener, work: Work) -> io::Result<()> {
    let mut buf = vec![0; READ_SIZE];
    event_loop(listener, |stream| stream, |stream, _, _| echo(stream, &mut buf, work))
}

/// A reactor thread hands each event to a worker thread.
pub fn channel(listener: std::net::TcpListener, work: Work) -> io::Result<()> {
    let (sender, ready) = crossbeam_channel::unbounded::<Arc<TcpStream>>();
    thread::spawn(move || {
        let mut buf = vec![0; READ_SIZE];
        ready.iter().for_each(|stream| _ = echo(&stream, &mut buf, work));
    });
    event_loop(listener, Arc::new, |stream, _, _| {
        sender.send(stream.clone()).map_err(io::Error::other)
    })
}

/// Queues each reply, and asks to be told when it may write.
pub fn write_when_writable(listener: std::net::TcpListener, work: Work) -> io::Result<()> {
    let mut buf = vec![0; READ_SIZE];
    let open = |stream| (stream, Vec::new());
    event_loop(listener, open, |(stream, reply), registry, token| {
        if reply.is_empty() {
            reply.extend_from_slice(read(stream, &mut buf, work)?);
            return registry.reregister(stream, token, Interest::WRITABLE);
        }
        stream.write_all(reply)?;
        reply.clear();
        registry.reregister(stream, token, Interest::READABLE)
    })
}
