//! Serves a folder. `docs/files.md` has the protocol, and `docs/config.md` the settings.

#[path = "common/mod.rs"]
mod common;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use overspill::files::Disk;

/// Stores and serves files. A flag overrides the config file.
///
/// The token may also come from OVERSPILL_TOKEN. OVERSPILL_LOG=warn stops the log of each upload.
#[derive(Parser)]
struct Args {
    /// A JSON file of settings [default: config.json, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to listen [default: 127.0.0.1:9999]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The folder to serve [default: data]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    dir: Option<String>,
    /// How many workers to run [default: one per CPU]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    common::main(|await_signal| serve(args, await_signal))
}

fn serve(args: Args, await_signal: &mut dyn FnMut()) -> io::Result<()> {
    let mut config = common::settings::load(args.config)?;
    args.dir.map_or(Ok(()), |dir| config.set("DataDir", &dir))?;
    let open_files = common::settings::apply(&config)?;

    let bound = config.server()?.bind(args.listen.unwrap_or_else(|| config.listen_addr()))?;
    let service = config.file_service()?.open(config.data_dir())?;
    let runtime = common::runtime(args.workers)?;
    let server = service.serve(&runtime, bound)?;

    let mut details =
        format!("workers: {}\n{}", runtime.stats().workers, config.describe_file_server());
    details.extend(open_files.map(|limit| format!("MaxOpenFiles: {limit}\n")));
    if let Disk::Io(pool) = service.disk() {
        details.extend(pool.cores().iter().enumerate().map(|(thread, core)| match core {
            Some(core) => format!("IO thread {thread}: CPU {core}\n"),
            None => format!("IO thread {thread}: any CPU\n"),
        }));
    }
    #[cfg(feature = "metrics")]
    if let Some(addr) = config.metrics_addr() {
        let metrics = overspill::metrics::Metrics::new(&runtime);
        metrics.watch_server("files", &server);
        metrics.watch_files("files", &service);
        let listener = runtime.block_on(overspill::net::TcpListener::bind(addr))?;
        let endpoint =
            overspill::http::serve(listener, metrics).max_connections(64).start(&runtime)?;
        details += &format!("metrics: http://{}/metrics\n", endpoint.local_addr());
    }
    common::announce(server.local_addr(), &details)?;

    await_signal();
    common::note_unfinished(server.shutdown(common::DRAIN));
    // The temporary files of uploads that were cut are removed there.
    common::note_unfinished(match service.disk() {
        Disk::Io(pool) => pool.shutdown(common::STOP),
        Disk::Pool(pool) => pool.shutdown(common::STOP),
        _ => Ok(()),
    });
    common::note_unfinished(runtime.shutdown(common::STOP));
    Ok(())
}
