//! Serves a folder. `docs/files/` has the manual, and `docs/config.md` the settings.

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
/// SIGHUP reloads the TLS certificate.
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

    let (listen, builder) = (args.listen.unwrap_or_else(|| config.listen_addr()), config.server()?);
    // One acceptor for both ports, so that a reload reaches both.
    #[cfg(feature = "tls")]
    let tls = config.tls_acceptor()?;
    #[cfg(feature = "tls")]
    let builder = tls.iter().cloned().fold(builder, overspill::server::Builder::tls);
    #[cfg(feature = "tls")]
    let certificate = tls.clone();
    // Caught even with no certificate, so that a service manager's reload ends nothing.
    common::reload_on_hangup(move || {
        #[cfg(feature = "tls")]
        certificate.iter().try_for_each(overspill::tls::Acceptor::reload)?;
        Ok(())
    })?;
    let bound = builder.bind(&listen)?;
    // Even if there is no such file yet: the next start would read it.
    let service = config.file_service()?.secret_file("config.json").open(config.data_dir())?;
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
    #[cfg(feature = "http")]
    let http = config.http_port().map(|port| {
        let mut addr = server.local_addr();
        addr.set_port(port);
        let listener = runtime.block_on(overspill::net::TcpListener::bind(addr));
        let listener = listener.map_err(|error| io::Error::other(format!("HttpPort: {error}")))?;
        let host = listen.rsplit_once(':').map_or(&*listen, |(host, _)| host);
        let (http, scheme) = (service.http().allow_host(host).serve(listener)?, "http");
        #[cfg(feature = "tls")]
        let (http, scheme) = match tls {
            Some(tls) => (http.tls(tls), "https"),
            None => (http, scheme),
        };
        let http = http.start(&runtime)?;
        details += &format!("HTTP: {scheme}://{}/\n", http.local_addr());
        io::Result::Ok(http)
    });
    #[cfg(feature = "http")]
    let http = http.transpose()?;
    #[cfg(feature = "metrics")]
    if let Some(addr) = config.metrics_addr() {
        let listener = runtime.block_on(overspill::net::TcpListener::bind(&*addr))?;
        // Beyond loopback it is meant for the whole network, which may know it by any name.
        let own_name = addr.rsplit_once(':').map_or(&*addr, |(host, _)| host);
        let host = if listener.local_addr()?.ip().is_loopback() { own_name } else { "*" };
        let metrics = overspill::metrics::Metrics::new(&runtime).allow_host(host);
        metrics.watch_server("files", &server);
        http.iter().for_each(|http| metrics.watch_server("files-http", http));
        metrics.watch_files("files", &service);
        let endpoint =
            overspill::http::serve(listener, metrics).max_connections(64).start(&runtime)?;
        details += &format!("metrics: http://{}/metrics\n", endpoint.local_addr());
    }
    common::announce(server.local_addr(), &details)?;

    await_signal();
    // Both drain at once.
    #[cfg(feature = "http")]
    let draining = http.map(|http| http.shutdown_async(common::DRAIN));
    common::note_unfinished(server.shutdown(common::DRAIN));
    #[cfg(feature = "http")]
    common::note_unfinished(draining.map_or(Ok(()), |draining| runtime.block_on(draining)));
    // The temporary files of uploads that were cut are removed there.
    common::note_unfinished(match service.disk() {
        Disk::Io(pool) => pool.shutdown(common::STOP),
        Disk::Pool(pool) => pool.shutdown(common::STOP),
        _ => Ok(()),
    });
    common::note_unfinished(runtime.shutdown(common::STOP));
    Ok(())
}
