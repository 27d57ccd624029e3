//! File servers. Each takes a config file's text as its setting.

use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use overspill::config::Config;
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use super::runtimes::Running;
use crate::file_wire::{self, Operation, Request, Response, Status};
use crate::process;

/// As overspill's chunk: a file up to this is read or written whole, in one trip.
const CHUNK: usize = 256 * 1024;

pub fn overspill(listener: TcpListener, config: &str) -> io::Result<Running> {
    let (config, runtime) =
        (config.parse::<Config>()?, overspill::Runtime::builder().workers(1).build()?);
    let service = config.file_service()?.open(config.data_dir())?;
    #[cfg(feature = "http")]
    if let Some(port) = config.http_port() {
        let listener = runtime.block_on(overspill::net::TcpListener::bind(("127.0.0.1", port)))?;
        service.http().serve(listener)?.start(&runtime)?;
    }
    service.serve(&runtime, config.server()?.listener(listener)?)?;
    Ok(Box::new(runtime))
}

/// It reads `DataDir`, `SyncWrites`, `IoThreads` and `OneHop`. It neither confines names nor locks its
/// temporary files.
pub fn tokio(listener: TcpListener, config: &str) -> io::Result<Running> {
    let config: serde_json::Value = serde_json::from_str(config)?;
    let (root, sync) =
        (PathBuf::from(config["DataDir"].as_str().unwrap()), config["SyncWrites"] == true);
    let one_hop = config["OneHop"] == true;
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .max_blocking_threads(config["IoThreads"].as_u64().unwrap_or(512) as usize);
    let runtime = builder.enable_all().build()?;
    runtime.spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(stream), root.clone(), sync, one_hop));
        }
    });
    Ok(Box::new(runtime))
}

async fn serve(
    mut stream: BufReader<TcpStream>,
    root: PathBuf,
    sync: bool,
    one_hop: bool,
) -> io::Result<()> {
    stream.get_ref().set_nodelay(true)?;
    loop {
        let (request, json) = file_wire::read::<Request>(&mut stream).await?;
        let path = root.join(&request.name);
        let mut whole = None;
        let size = match request.operation() {
            Operation::Download if one_hop => {
                let path = path.clone();
                let (size, contents) = spawn_blocking(move || read_if_small(&path)).await??;
                whole = contents;
                size
            }
            Operation::Upload => store(&mut stream, &path, request.size, sync).await?,
            Operation::Download | Operation::Stat => fs::metadata(&path).await?.len(),
            Operation::Delete => fs::remove_file(&path).await.map(|()| 0)?,
            _ => 0,
        };
        let head = file_wire::frame(
            &Response { status: Status::Ok.into(), size, ..Response::default() },
            json,
        );
        if request.operation() != Operation::Download {
            stream.write_all(&head).await?;
        } else if size <= CHUNK as u64 {
            let contents = match whole {
                Some(contents) => contents,
                None => fs::read(&path).await?,
            };
            stream.write_all_buf(&mut bytes::Buf::chain(&head[..], &contents[..])).await?;
        } else {
            stream.write_all(&head).await?;
            let mut file = BufReader::with_capacity(CHUNK, File::open(&path).await?);
            tokio::io::copy_buf(&mut file, &mut stream).await?;
        }
    }
}

/// A file's size and, if that is at most a chunk, its contents, in the fewest calls.
fn read_if_small(path: &Path) -> io::Result<(u64, Option<Vec<u8>>)> {
    let file = std::fs::File::open(path)?;
    let size = file.metadata()?.len();
    if size > CHUNK as u64 {
        return Ok((size, None));
    }
    let mut contents = Vec::with_capacity(size as usize);
    io::Read::read_to_end(&mut io::Read::take(file, size), &mut contents)?;
    Ok((size, Some(contents)))
}

async fn store(
    stream: &mut BufReader<TcpStream>,
    path: &Path,
    size: u64,
    sync: bool,
) -> io::Result<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let temporary = path.with_file_name(format!(".tmp-{}", NEXT.fetch_add(1, Relaxed)));
    let mut body = stream.take(size);
    if !sync && size <= CHUNK as u64 {
        let mut contents = Vec::with_capacity(size as usize);
        while contents.len() < size as usize && body.read_buf(&mut contents).await? > 0 {}
        fs::write(&temporary, contents).await?;
    } else {
        let mut file = File::create(&temporary).await?;
        tokio::io::copy_buf(
            &mut BufReader::with_capacity(CHUNK.min(size as usize), body),
            &mut file,
        )
        .await?;
        if sync {
            file.sync_all().await?;
        }
    }
    fs::rename(&temporary, path).await?;
    if sync {
        File::open(path.parent().unwrap()).await?.sync_all().await?;
    }
    Ok(size)
}

/// The command line of one nginx process, with sendfile and WebDAV.
pub fn nginx(port: u16, config: &str) -> io::Result<Vec<String>> {
    let program = ["nginx", "/usr/sbin/nginx"]
        .into_iter()
        .find(|it| process::require_program(it, "-v").is_ok());
    let program = program.ok_or_else(|| process::unsupported("nginx is not installed"))?;
    let config: serde_json::Value = serde_json::from_str(config)?;
    let root = config["DataDir"].as_str().unwrap();
    let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path \"{root}/.{kind}\";"));
    let text = format!(
        r#"daemon off; master_process off; pid "{root}/.pid"; error_log stderr;
        events {{ worker_connections 11000; }}
        http {{
            access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000000; keepalive_timeout 1h;
            client_max_body_size 0; client_body_buffer_size 256k; {}
            server {{ listen 127.0.0.1:{port} backlog=4096; root "{root}"; dav_methods PUT DELETE; }}
        }}"#,
        scratch.concat()
    );
    std::fs::write(format!("{root}/.conf"), text)?;
    Ok([program, "-e", "stderr", "-c", &format!("{root}/.conf")].map(str::to_owned).into())
}
