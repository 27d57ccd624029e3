//! A TCP proxy. A half-close and backpressure both pass through it.

#[path = "common/mod.rs"]
mod common;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use overspill::Runtime;
use overspill::net::{TcpListener, TcpStream, copy_bidirectional};
use overspill::task::TaskPool;
use overspill::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(2 * 60 * 60);
const MAX_CONNECTIONS: usize = 100_000;

/// Relays each connection to another server.
#[derive(Parser)]
struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9998")]
    listen: String,
    /// Where to connect
    #[arg(long, value_name = "ADDR")]
    upstream: String,
    /// On Linux, pass bulk data on without copying it. On loopback that lowers the rate
    #[arg(long)]
    splice: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    common::main(|await_signal| {
        common::make_room(None);
        let runtime = Runtime::new()?;
        let relays =
            runtime.block_on(async { TaskPool::builder().capacity(MAX_CONNECTIONS).build() })?;
        let listener = runtime.block_on(TcpListener::bind(&args.listen))?;
        common::announce(listener.local_addr()?, "")?;
        let accepting = runtime.spawn(accept(listener, Arc::new(args), relays.clone()));
        await_signal();
        accepting.abort();
        common::note_unfinished(runtime.block_on(timeout(common::DRAIN, relays.wait_idle())));
        common::note_unfinished(runtime.shutdown(common::STOP));
        Ok(())
    })
}

async fn accept(listener: TcpListener, args: Arc<Args>, relays: TaskPool) -> io::Result<()> {
    loop {
        let ((client, peer), args) = (listener.accept().await?, args.clone());
        // Past the limit the relay is dropped, which disconnects its client.
        let _ = relays.try_submit(async move {
            if let Err(error) = relay(client, &args).await {
                tracing::info!("{peer}: {error}");
            }
        });
    }
}

async fn relay(mut client: TcpStream, args: &Args) -> io::Result<()> {
    // Until both directions have ended, a close is a reset: a cut stream must not look complete.
    let linger = |stream: &TcpStream, time| socket2::SockRef::from(stream).set_linger(time);
    let prepare = |stream: &_| linger(stream, Some(Duration::ZERO)).and(stream.set_nodelay(true));
    prepare(&client)?;
    let mut upstream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&args.upstream)).await??;
    prepare(&upstream)?;
    let mut relay = copy_bidirectional(&mut client, &mut upstream).idle_timeout(IDLE_TIMEOUT);
    if args.splice {
        relay = relay.splice();
    }
    relay.await?;
    linger(&client, None).and(linger(&upstream, None))
}
