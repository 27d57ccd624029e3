//! Guarded tokio against plain tokio, with as many workers.

use std::io;

use super::http::{load, peak_megabytes, start};
use super::stalls::{behind_first_stall, beside_blockers};
use super::{Scenario, scenario};
use crate::load::{Arrivals, Load, Plan};
use crate::process::{Core, Process};
use crate::servers::http::*;
use crate::servers::{self, GUARDED, TOKIO, TOKIO_16_WORKERS, TOKIO_EAGER};
use crate::table::Bound::{AtLeast, AtMost};
use crate::table::Table;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario("guarded-echo", 9, echo),
        scenario("guarded-axum", 3, axum),
        scenario("guarded-gateway", 3, gateway),
        scenario("guarded-blocking", 3, blocking),
        scenario("guarded-first-stall", 3, first_stall),
    ]
}

/// `round` starts a server of its own, and gives its rate and its CPU per request. The first name is
/// guarded, and the second plain.
fn nothing_blocks(
    what: &str,
    names: &[&'static str],
    rounds: u32,
    round: impl Fn(&str) -> io::Result<(Process, f64, f64)>,
) -> io::Result<Table> {
    let metrics = ["requests/s", "CPU µs per request", "peak MB", "MB over plain tokio"];
    let mut table = Table::new(format!("{what} on 100 connections"), &metrics, names[1]);
    let plain = peak_megabytes(&round(names[1])?.0)?;
    table.measure_afresh(names, rounds, |name, _| {
        let (server, rate, cpu) = round(name)?;
        peak_megabytes(&server).map(|peak| vec![rate, cpu, peak, peak - plain])
    })?;
    table.target(&names[..1], 0, AtLeast(0.97), &names[1..2]);
    table.target(&names[..1], 3, AtMost(3.0), &[]);
    Ok(table)
}

fn echo(rounds: u32) -> io::Result<Table> {
    nothing_blocks("Echo of 1 KiB flat out", &[GUARDED, TOKIO], rounds, |name| {
        let (server, port) = servers::start(name, 0, &[])?;
        let plan = Plan { warm_up: 0.1, seconds: 0.4, ..Plan::default() };
        let outcome = Load::connect(&server, port, 100)?.run(plan, 0)?;
        Ok((server, outcome.per_second, outcome.cpu))
    })
}

fn under_wrk(name: &str, upstream: u16) -> io::Result<(Process, f64, f64)> {
    let server = start(name, 1, upstream)?;
    load(&server, 100, 1).map(|[rate, cpu, _]| (server.0, rate, cpu))
}

fn axum(rounds: u32) -> io::Result<Table> {
    let names = [GUARDED_ROUTES, TOKIO_AXUM, GUARDED_AXUM, GUARDED_OFF, TOKIO_EMPTY_LAYER];
    let mut table = nothing_blocks("GET /", &names, rounds, |name| under_wrk(name, 0))?;
    table.target(&[GUARDED_AXUM, GUARDED_OFF], 0, AtLeast(0.97), &[TOKIO_AXUM]);
    Ok(table)
}

fn gateway(rounds: u32) -> io::Result<Table> {
    let names = [GUARDED_GATEWAY, TOKIO_GATEWAY, GUARDED_BARE_GATEWAY, EMPTY_LAYER_GATEWAY];
    nothing_blocks("A gateway forwards GET /", &names, rounds, |name| {
        let (_upstream, port) = servers::start_on(Core::Load, UPSTREAM, 1, 0, &[])?;
        under_wrk(name, port)
    })
}

fn blocking(rounds: u32) -> io::Result<Table> {
    let names = [GUARDED, TOKIO, TOKIO_16_WORKERS, TOKIO_EAGER, servers::TOKIO_BLOCKING];
    let mut table = beside_blockers(0.2, Arrivals::Random, &names, TOKIO_16_WORKERS, rounds)?;
    table.target(&[GUARDED], 0, AtMost(0.05), &[TOKIO_16_WORKERS]);
    Ok(table)
}

fn first_stall(rounds: u32) -> io::Result<Table> {
    let names = [GUARDED, TOKIO, TOKIO_16_WORKERS, TOKIO_EAGER];
    let mut table = behind_first_stall(&names, TOKIO_16_WORKERS, rounds)?;
    table.target(&[GUARDED], 0, AtMost(10.0), &[]);
    Ok(table)
}
