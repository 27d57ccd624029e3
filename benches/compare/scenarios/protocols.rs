//! Frames, broadcast, proxies and TLS.

use std::io;

use super::{Scenario, scenario};
use crate::clients::Clients;
use crate::process::{Core, status};
use crate::servers::{self, *};
use crate::smoke;
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Table;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("frames", 11, frames),
        scenario("broadcast", 3, broadcast),
        scenario("proxy-small", 11, |rounds| proxy(100, 256, rounds)),
        scenario("proxy-bulk", 7, |rounds| proxy(4, smoke::limit(4 << 20, 64 << 10), rounds)),
        #[cfg(feature = "tls")]
        scenario("tls-busy", 11, tls::busy),
        #[cfg(feature = "tls")]
        scenario("tls-idle", 1, tls::idle),
    ]
}

fn frames(rounds: u32) -> io::Result<Table> {
    let title = "100 connections echo 64-byte frames, 32 at a time";
    let mut table = Table::new(title, &["frames per CPU second"], TOKIO_FRAMED);
    table.measure_afresh(&[FRAMED, TOKIO_FRAMED], rounds, |name, _| {
        let (server, port) = servers::start(name, "", &[])?;
        let mut clients = Clients::connect(&server, port, 100, "frames", "")?;
        Ok(vec![32e6 / clients.measure(0.1)?.cpu])
    })?;
    table.target(&[FRAMED], 0, AtLeast(1.2), &[TOKIO_FRAMED]);
    Ok(table)
}

fn broadcast(rounds: u32) -> io::Result<Table> {
    let title = "1 KiB goes to 10,000 connections, of which 100 have stopped reading";
    let metrics = ["CPU ms per broadcast", "broadcasts/s", "resident MB"];
    let mut table = Table::new(title, &metrics, TOKIO_CHANNELS);
    table.measure_afresh(&[HANDLES, TOKIO_CHANNELS], rounds, |name, _| {
        let (server, port) = servers::start(name, "", &[])?;
        let mut clients =
            Clients::connect(&server, port, 1, "broadcast", smoke::limit(10_000, 100))?;
        let outcome = clients.measure(0.3)?;
        Ok(vec![outcome.cpu / 1e3, outcome.per_second, status(server.id(), "RssAnon")? / 1e3])
    })?;
    table.target(&[HANDLES], 0, AtMost(1.0), &[TOKIO_CHANNELS]);
    table.target(&[HANDLES], 2, AtMost(1.0), &[TOKIO_CHANNELS]);
    Ok(table)
}

fn proxy(connections: usize, len: usize, rounds: u32) -> io::Result<Table> {
    let size = if len < 1 << 20 { format!("{len} bytes") } else { format!("{} MiB", len >> 20) };
    let title = format!("{connections} connections echo {size} through a proxy");
    let mut table =
        Table::new(title, &["proxy's CPU µs per echo", "echoes/s", "resident MB"], TOKIO_PROXY);
    table.measure_afresh(
        &[PROXY, SPLICING_PROXY, TOKIO_PROXY, TOKIO_PROXY_LARGE],
        rounds,
        |name, _| {
            let (_upstream, upstream) = servers::start_on(Core::Load, HANDLER, 1, 0, &[])?;
            let (server, port) = servers::start(name, upstream, &[])?;
            let mut clients = Clients::connect(&server, port, connections, "echo", len)?;
            let outcome = clients.measure(0.15)?;
            Ok(vec![outcome.cpu, outcome.per_second, status(server.id(), "RssAnon")? / 1e3])
        },
    )?;
    let (ours, share) = if len < 1 << 20 { (PROXY, 1.0) } else { (SPLICING_PROXY, 0.6) };
    table.target(&[ours], 0, AtMost(share), &[TOKIO_PROXY, TOKIO_PROXY_LARGE]);
    Ok(table)
}

#[cfg(feature = "tls")]
mod tls {
    use super::*;
    use crate::certs::Certs;

    const SERVERS: [&str; 3] = [TLS_HANDLER, TLS_ASYNC, TOKIO_RUSTLS];

    pub fn busy(rounds: u32) -> io::Result<Table> {
        let (certs, title) = (Certs::new(), "100 connections echo 1 KiB under TLS 1.3");
        let authority = certs.path("ca").display().to_string();
        let mut table = Table::new(title, &["CPU µs per request"], TOKIO_RUSTLS);
        table.measure_afresh(&SERVERS, rounds, |name, _| {
            let (server, port) = servers::start(name, &authority, &[])?;
            let mut clients = Clients::connect(&server, port, 100, "tls", &authority)?;
            Ok(vec![clients.measure(0.1)?.cpu])
        })?;
        table.target(&SERVERS[..2], 0, AtMost(1.0), &[TOKIO_RUSTLS]);
        Ok(table)
    }

    pub fn idle(rounds: u32) -> io::Result<Table> {
        const CONNECTIONS: usize = 3_000;
        let (certs, title) = (Certs::new(), "3,000 TLS connections are idle after one echo each");
        let authority = certs.path("ca").display().to_string();
        let mut table = Table::new(title, &["bytes per connection"], TOKIO_RUSTLS);
        table.measure_afresh(&SERVERS, rounds, |name, _| {
            let (server, port) = servers::start(name, &authority, &[])?;
            // Enough to fill the session cache.
            let _first = Clients::connect(&server, port, 200, "tls", &authority)?;
            let before = status(server.id(), "RssAnon")?;
            let _rest = Clients::connect(&server, port, CONNECTIONS, "tls", &authority)?;
            Ok(vec![(status(server.id(), "RssAnon")? - before) * 1024.0 / CONNECTIONS as f64])
        })?;
        table.target(&SERVERS[..2], 0, AtMost(1.0), &[TOKIO_RUSTLS]);
        Ok(table)
    }
}
