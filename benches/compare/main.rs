//! Compares overspill with its peers. `benches/README.md` has the method.
//!
//! This one program is also each scenario, each Rust server and each load generator.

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
#[cfg(feature = "http")]
mod http_load;
mod load;
mod pools;
mod process;
mod report;
mod scenarios;
mod servers;
mod smoke;
mod supervisor;
mod table;
#[path = "../common/tasks.rs"]
mod tasks;
#[path = "../common/tokio_echo.rs"]
mod tokio_echo;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;

use self::scenarios::{HEADLINES, Scenario};
use self::supervisor::Verdict;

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
    /// Run only the contestants whose names contain this, or one of these, between commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with_all = ["save", "smoke"])]
    only: Vec<String>,
    /// Run every scenario, and not only the headlines
    #[arg(long)]
    full: bool,
    /// Write the results into benches/results.md, and the README's chart
    #[arg(long)]
    save: bool,
    /// Run every scenario once at a tiny size, with no targets. A missing peer is a failure
    #[arg(long, conflicts_with = "save")]
    smoke: bool,
    /// Fail a scenario when one of its steps takes longer than this
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    deadline: u64,
    /// This program as built from an earlier commit. Its servers join `counted-*`, `route-*` and some of `files-*`
    #[arg(long, value_name = "PROGRAM")]
    earlier: Option<PathBuf>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true)]
    scenario: Option<String>,
    #[arg(long, hide = true, num_args = 1..)]
    role: Vec<String>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let done = descriptors::make_room(None).and_then(|_| match (&args.role[..], &args.scenario) {
        ([role, rest @ ..], _) => play(role, rest),
        ([], Some(name)) => supervisor::obey(|| run_one(name, &args)),
        ([], None) => run_all(&args),
    });
    let Err(error) = done else { return ExitCode::SUCCESS };
    if args.role.is_empty() {
        eprintln!("error: {error}");
    } else {
        // In place of the answer that the scenario is waiting for.
        println!("{error}");
    }
    ExitCode::FAILURE
}

fn play(role: &str, args: &[String]) -> io::Result<()> {
    match role {
        "serve" => servers::serve(args),
        "load" => load::obey(args),
        #[cfg(feature = "http")]
        "http" => http_load::obey(args),
        "clients" => clients::obey(args),
        "pool" => pools::obey(args),
        "spin" => process::spin(),
        _ => Err(io::Error::other(format!("unknown role {role}"))),
    }
}

fn run_all(args: &Args) -> io::Result<()> {
    let mut scenarios = scenarios::all();
    scenarios.retain(|scenario| match &args.filter {
        Some(filter) => filter.split(',').any(|part| scenario.name.contains(part)),
        None => HEADLINES.contains(&scenario.name.as_str()) || args.full || args.smoke || args.list,
    });
    // `cargo test --all-targets` runs this program too, without `--bench`.
    if args.list || !(args.bench || args.smoke) {
        scenarios.iter().for_each(|scenario| println!("{}", scenario.name));
        return Ok(());
    }
    if !cfg!(all(feature = "metrics", feature = "tls")) {
        eprintln!("the HTTP and TLS comparisons need `--all-features`");
    }
    if scenarios.is_empty() {
        eprintln!("no comparison matches the filter; `--bench compare -- --list` names them");
        return Ok(());
    }
    std::fs::write(process::log(), "")?;
    let mut summary = report::Summary::default();
    for (index, Scenario { name, .. }) in scenarios.iter().enumerate() {
        eprint!("[{}/{}] {name} ", index + 1, scenarios.len());
        let start = Instant::now();
        let verdict = supervisor::run(name, Duration::from_secs(args.deadline))?;
        if !matches!(verdict, Verdict::Ran(_)) {
            eprintln!("{verdict}");
        }
        summary.add(name, start.elapsed(), verdict);
    }
    summary.print()
}

fn run_one(name: &str, args: &Args) -> Verdict {
    smoke::set(args.smoke);
    servers::set_only(&args.only);
    if let Some(program) = &args.earlier {
        servers::set_earlier_build(program);
    }
    let run = || {
        let scenario = scenarios::all().into_iter().find(|scenario| scenario.name == name);
        let scenario = scenario.ok_or_else(|| io::Error::other("no such scenario"))?;
        let mut table = (scenario.run)(smoke::limit(args.rounds.unwrap_or(scenario.rounds), 1))?;
        eprintln!();
        if args.smoke {
            table.targets.clear();
        }
        supervisor::step("reporting")?;
        report::publish(name, &table, args.save).map(|()| report::score(&table))
    };
    match run() {
        Ok(score) => Verdict::Ran(score),
        Err(error) if process::may_skip(&error) => Verdict::Skipped(error.to_string()),
        Err(error) => Verdict::Failed(error.to_string()),
    }
}
