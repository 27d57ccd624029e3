//! A client for `file_server`, and load tests for it.

#[path = "../common/mod.rs"]
mod common;
mod load;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::{Parser, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use overspill::files::Client;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::load::{Load, Test};

/// Stores and fetches files. The token comes from the config file or from OVERSPILL_TOKEN.
#[derive(Parser)]
struct Args {
    /// A JSON file of settings [default: config.json, if there is one]
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The server [default: 127.0.0.1:9999]
    #[arg(long, value_name = "ADDR", global = true)]
    server: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Upload a local file
    Put { local: PathBuf, name: String },
    /// Download into a local file or folder
    Get { name: String, local: PathBuf },
    /// Show a file's size and time
    Stat { name: String },
    /// Remove a file, or an empty directory
    Rm { name: String },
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

fn main() -> ExitCode {
    let args = Args::parse();
    common::main(|_| {
        let config = common::settings::load(args.config)?;
        let (options, server) =
            (config.file_client()?, args.server.unwrap_or_else(|| config.server_addr()));
        common::make_room(None);
        // The load tests limit themselves.
        let pool = overspill::client::Pool::builder().max_open_per_destination(usize::MAX);
        let options = options.pool(pool.max_idle(usize::MAX).max_idle_per_destination(usize::MAX));
        overspill::block_on(async {
            let client = options.build(server)?;
            futures_lite::future::or(interruption(), obey(&client, args.command)).await
        })
    })
}

/// Ends the command by dropping it, which removes a download's temporary file.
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
        Command::Put { local, name } => client.upload(&name).on_progress(bar()).file(local).await,
        Command::Get { name, mut local } => {
            if local.is_dir() {
                local.push(name.rsplit('/').next().unwrap_or_default());
            }
            client.download(&name).on_progress(bar()).file(local).await.map(drop)
        }
        Command::Stat { name } => {
            let found = client.stat(&name).await?;
            show(&name, found.is_dir(), found.size(), found.modified())
        }
        Command::Rm { name } => client.delete(&name).await,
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

/// Drawn only on a terminal.
fn bar() -> impl FnMut(u64, u64) + Send {
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let bar = bar.with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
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
