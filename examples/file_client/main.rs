//! A client for `file_server`, and load tests for it.

mod batch;
#[path = "../common/mod.rs"]
mod common;
mod get;
mod load;
mod put;
mod remove;
mod status;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::{Parser, Subcommand};
use overspill::files::{Client, Usage};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::batch::{Batch, Jobs};
use self::load::{Load, Test};

/// Stores and fetches files. The token comes from the config file or from OVERSPILL_TOKEN.
#[derive(Parser)]
#[command(
    after_help = "Exit status: 0 done; 1 not found, refused or failed; 2 a wrong command line; \
    3 cannot connect, or the connection was lost."
)]
struct Args {
    /// A JSON file of settings [default: config.json, if there is one]
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The server [default: 127.0.0.1:9999]
    #[arg(long, value_name = "ADDR", global = true)]
    server: Option<String>,
    /// The exit status when the store does not have the name
    #[arg(long, value_name = "N", global = true, default_value_t = 1)]
    not_found_status: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Upload a file, a folder's contents, or for `-` standard input. Run it again to resume
    Put {
        local: PathBuf,
        name: String,
        /// For a folder: upload what its symbolic links lead to
        #[arg(short = 'L', long)]
        follow_links: bool,
        #[command(flatten)]
        jobs: Jobs,
    },
    /// Download a file or a folder's contents; to `-`, standard output. Run it again to resume
    Get {
        name: String,
        local: PathBuf,
        #[command(flatten)]
        jobs: Jobs,
    },
    /// Show a file's size and time
    Stat { name: String },
    /// Remove a file or an empty folder; with -r, any folder
    Rm {
        name: String,
        /// Remove a folder with all that is in it
        #[arg(short, long)]
        recursive: bool,
        #[command(flatten)]
        jobs: Jobs,
    },
    /// Move a file or a folder
    Mv { name: String, to: String },
    /// Show the store's use, hits, misses and evictions
    Usage,
    /// List a directory
    Ls { dir: Option<String> },
    /// Remove the load tests' folder
    Clean {
        #[arg(default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        concurrency: u32,
        /// Accepted as the other load tests' COUNT and SIZE are, and unused
        #[arg(num_args = 0..=2)]
        unused: Vec<u64>,
    },
    /// Load test: pings, which touch no disk
    Bench(Load),
    /// Load test: store COUNT files of SIZE bytes
    Upload(Load),
    /// Load test: fetch those files, and check every byte
    Download(Load),
    /// Load test: stat those files
    Exist(Load),
    /// Load test: remove those files
    Delete(Load),
}

impl Command {
    /// The name that the store must have.
    fn subject(&self) -> Option<String> {
        match self {
            Self::Get { name, .. }
            | Self::Stat { name }
            | Self::Rm { name, .. }
            | Self::Mv { name, .. } => Some(name.clone()),
            Self::Ls { dir } => dir.clone(),
            _ => None,
        }
    }
}

fn main() -> ExitCode {
    let (args, mut status) = (Args::parse(), None);
    let usual = common::main(|_| {
        let config = common::settings::load(args.config)?;
        let (options, server) =
            (config.file_client()?, args.server.unwrap_or_else(|| config.server_addr()));
        common::make_room(None);
        // The load tests limit themselves.
        let pool = overspill::client::Pool::builder().max_open_per_destination(usize::MAX);
        let options = options.pool(pool.max_idle(usize::MAX).max_idle_per_destination(usize::MAX));
        // Its tasks wait for the local disk and the terminal, and a report of that would be noise.
        overspill::Runtime::builder().spill_over(false).build()?.block_on(async {
            let client = options.build(server)?;
            let subject = args.command.subject().filter(|_| args.not_found_status != 1);
            let run = async {
                let Err(error) = obey(&client, args.command).await else { return Ok(()) };
                if status::is_unreachable(&error) {
                    status = Some(status::UNREACHABLE);
                } else if let Some(name) = subject
                    && status::is_missing(&error, &client, &name).await
                {
                    status = Some(args.not_found_status);
                }
                Err(error)
            };
            futures_lite::future::or(interruption(), run).await
        })
    });
    status.map_or(usual, ExitCode::from)
}

/// Ends the command by dropping it, which removes a download's temporary file, or keeps its part.
async fn interruption() -> io::Result<()> {
    let (heard, speaker) = std::os::unix::net::UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, speaker.try_clone()?)?;
    }
    overspill::net::UnixStream::from_std(heard)?.readable().await?;
    Err(io::Error::new(io::ErrorKind::Interrupted, "interrupted"))
}

async fn obey(client: &Client, command: Command) -> io::Result<()> {
    match command {
        Command::Put { local, name, follow_links, jobs } => {
            put::put(Batch::new(client, jobs, Batch::BYTES), local, name, follow_links).await
        }
        Command::Get { name, local, jobs } => {
            get::get(Batch::new(client, jobs, Batch::BYTES), name, local).await
        }
        Command::Stat { name } => {
            let found = client.stat(&name).await?;
            show(&name, found.is_dir(), found.size(), found.modified())
        }
        Command::Rm { name, recursive: false, .. } => {
            client.delete(&name).await.map_err(suggest_recursion)
        }
        Command::Rm { name, jobs, .. } => {
            remove::remove_all(Batch::new(client, jobs, Batch::NAMES), name).await
        }
        Command::Mv { name, to } => client.rename(&name, &to).await,
        Command::Usage => show_usage(client.usage().await?),
        Command::Ls { dir } => {
            let mut listing = client.list(&dir.unwrap_or_default());
            while let Some(entry) = listing.next_entry().await? {
                show(entry.name(), entry.is_dir(), entry.size(), entry.modified())?;
            }
            Ok(())
        }
        Command::Clean { concurrency, .. } => load::clean(client, concurrency).await,
        Command::Bench(load) => load.run(client, Test::Ping).await,
        Command::Upload(load) => load.run(client, Test::Upload).await,
        Command::Download(load) => load.run(client, Test::Download).await,
        Command::Exist(load) => load.run(client, Test::Exist).await,
        Command::Delete(load) => load.run(client, Test::Delete).await,
    }
}

fn suggest_recursion(error: io::Error) -> io::Error {
    match error.to_string() {
        said if said.contains("not empty") => {
            io::Error::new(error.kind(), format!("{said}; `rm -r` removes all that is in it"))
        }
        _ => error,
    }
}

fn show_usage(usage: Usage) -> io::Result<()> {
    let Usage { hits, misses, evictions, evicted_bytes, .. } = usage;
    let or = |count: Option<u64>, absent: &str| count.map_or(absent.into(), |it| it.to_string());
    let uncounted = "unknown (a server counts them if it has MaxStoreSize or MaxAge)";
    writeln!(
        io::stdout(),
        "files: {}\nbytes: {}\nmax bytes: {}\nhits: {hits}\nmisses: {misses}\n\
         evictions: {evictions}\nevicted bytes: {evicted_bytes}",
        or(usage.stored_files, uncounted),
        or(usage.stored_bytes, "unknown"),
        or(usage.max_store_size, "none"),
    )
}

fn show(name: &str, is_dir: bool, size: u64, modified: SystemTime) -> io::Result<()> {
    let year_10000 = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_800);
    let time = if (SystemTime::UNIX_EPOCH..year_10000).contains(&modified) {
        humantime::format_rfc3339_seconds(modified).to_string()
    } else {
        "?".into()
    };
    // A name is someone else's text, and must not drive this terminal.
    let plain =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    let (name, slash) =
        (name.chars().map(plain).collect::<String>(), if is_dir { "/" } else { "" });
    writeln!(io::stdout(), "{size:>14}  {time}  {name}{slash}")
}
