//! Compares overspill with its peers. `docs/benchmarks.md` has the method and the results.
//!
//! This one program is also each Rust server and each load generator, started with a role.

#[cfg(feature = "tls")]
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/common/certs.rs"]
mod certs;
mod chart;
mod clients;
#[path = "../../examples/common/descriptors.rs"]
mod descriptors;
mod file_wire;
mod heap;
mod load;
mod pools;
mod process;
mod report;
mod scenarios;
mod servers;
mod table;
#[path = "../common/tasks.rs"]
mod tasks;

use std::io;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
struct Args {
    /// Run only the scenarios whose names contain this, or one of these, between commas
    filter: Option<String>,
    /// Print the scenarios' names
    #[arg(long)]
    list: bool,
    /// Rounds per contestant, in place of each scenario's default
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Include the long scenarios, which a filter does too
    #[arg(long)]
    full: bool,
    /// Write the results and charts into docs/
    #[arg(long)]
    save: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true, num_args = 1..)]
    role: Vec<String>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let done = descriptors::make_room(None).and_then(|_| match &args.role[..] {
        [] => compare(&args),
        [role, rest @ ..] if role == "serve" => servers::serve(rest),
        [role, rest @ ..] if role == "load" => load::obey(rest),
        [role, rest @ ..] if role == "clients" => clients::obey(rest),
        [role, rest @ ..] if role == "pool" => pools::obey(rest),
        [role] if role == "spin" => process::spin(),
        _ => Err(io::Error::other("unknown role")),
    });
    done.map_or_else(
        |error| (eprintln!("error: {error}"), ExitCode::FAILURE).1,
        |()| ExitCode::SUCCESS,
    )
}

fn compare(args: &Args) -> io::Result<()> {
    let mut scenarios = scenarios::all();
    scenarios.retain(|scenario| match &args.filter {
        Some(filter) => filter.split(',').any(|part| scenario.name.contains(part)),
        None => !scenario.long || args.full || args.list,
    });
    // `cargo test --all-targets` runs this program too, without `--bench`.
    if args.list || !args.bench {
        scenarios.iter().for_each(|scenario| println!("{}", scenario.name));
        return Ok(());
    }
    if !cfg!(all(feature = "metrics", feature = "tls")) {
        eprintln!("the HTTP and TLS comparisons need `--all-features`");
    }
    if scenarios.is_empty() {
        eprintln!("no comparison matches the filter; `--bench compare -- --list` names them");
    }
    for (index, scenario) in scenarios.iter().enumerate() {
        eprint!("[{}/{}] {} ", index + 1, scenarios.len(), scenario.name);
        let table = (scenario.run)(args.rounds.unwrap_or(scenario.rounds));
        eprintln!();
        match table {
            Ok(table) => report::publish(&scenario.name, &table, args.save)?,
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                eprintln!("skipped: {error}")
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
