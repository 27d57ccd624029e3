//! The load tests. They work from memory, on files in subdirectories of one folder.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use hdrhistogram::Histogram;
use overspill::files::Client;

const FOLDER: &str = "overspill-load";
const SUBDIRECTORIES: u64 = 64;
/// Files are windows on one buffer, so that neighbours differ.
const WINDOWS: usize = 4093;

#[derive(clap::Args)]
pub struct Load {
    /// Requests at a time, each on a connection of its own
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    /// Requests in all
    count: u64,
    /// Each file's bytes [default: 51200; for download, whatever it has]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1 << 30))]
    size: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    Ping,
    Upload,
    Download,
    Exist,
    Delete,
}

fn name(number: u64) -> String {
    format!("{FOLDER}/{:02}/{number}", number % SUBDIRECTORIES)
}

impl Load {
    pub async fn run(self, client: &Client, test: Test) -> io::Result<()> {
        let size = match self.size {
            Some(size) => size as usize,
            None if test == Test::Download && self.count > 0 => {
                client.stat(&name(0)).await?.size().min(1 << 30) as usize
            }
            None => 50 * 1024,
        };
        let mut rng = fastrand::Rng::with_seed(0);
        let bytes: Arc<[u8]> = (0..size + WINDOWS).map(|_| rng.u8(..)).collect();
        let request = move |client: Client, number| {
            let bytes = bytes.clone();
            async move {
                let (name, contents) = (name(number), &bytes[number as usize % WINDOWS..][..size]);
                match test {
                    Test::Ping => client.ping().await,
                    Test::Upload => client.upload(&name).bytes(contents).await,
                    Test::Download if client.download(&name).bytes().await? == contents => Ok(()),
                    Test::Download => Err(io::Error::other(format!(
                        "{name} is not what `upload` stores for {size} bytes"
                    ))),
                    Test::Exist => client.stat(&name).await.map(drop),
                    Test::Delete => client.delete(&name).await,
                }
            }
        };
        measure(client, self.concurrency, self.count, request).await
    }
}

pub async fn clean(client: &Client, concurrency: u32) -> io::Result<()> {
    let (mut unread, mut directories, mut files) =
        (vec![FOLDER.to_owned()], Vec::new(), Vec::new());
    if client.stat(FOLDER).await.is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        unread.clear();
    }
    while let Some(directory) = unread.pop() {
        let mut listing = client.list(&directory);
        while let Some(entry) = listing.next_entry().await? {
            let found = if entry.is_dir() { &mut unread } else { &mut files };
            found.push(format!("{directory}/{}", entry.name()));
        }
        directories.push(directory);
    }
    let count = files.len() as u64;
    let delete = move |client: Client, number| {
        let name = files[number as usize].clone();
        async move { client.delete(&name).await }
    };
    measure(client, concurrency, count, delete).await?;
    for directory in directories.iter().rev() {
        client.delete(directory).await?;
    }
    Ok(())
}

/// Makes `count` requests and prints how they went. The error is the first failure's.
async fn measure<F: Future<Output = io::Result<()>> + Send>(
    client: &Client,
    concurrency: u32,
    count: u64,
    request: impl Fn(Client, u64) -> F + Send + Sync + 'static,
) -> io::Result<()> {
    let latencies = std::sync::Mutex::new(Histogram::<u64>::new(3).expect("3 digits are allowed"));
    let (shared, start) = (Arc::new((request, AtomicU64::new(0), latencies)), Instant::now());
    let caller = |_| {
        let (client, shared) = (client.clone(), shared.clone());
        overspill::spawn(async move {
            let ((request, next, latencies), mut failure) = (&*shared, None);
            while let Some(number) =
                Some(next.fetch_add(1, Relaxed)).filter(|&number| number < count)
            {
                let sent = Instant::now();
                match request(client.clone(), number).await {
                    Ok(()) => *latencies.lock().unwrap() += sent.elapsed().as_micros() as u64,
                    Err(error) => _ = failure.get_or_insert(error),
                }
            }
            failure
        })
    };
    let mut failure = None;
    for caller in Vec::from_iter((0..concurrency).map(caller)) {
        failure = failure.or(caller.await?);
    }
    let (seconds, latencies) = (start.elapsed().as_secs_f64(), shared.2.lock().unwrap());
    let successes = latencies.len();
    let [p50, p90, p99, max] =
        [0.5, 0.9, 0.99, 1.0].map(|at| latencies.value_at_quantile(at) as f64 / 1e3);
    writeln!(
        io::stdout(),
        "successes: {successes}\nfailures: {}\ntime: {seconds:.3} s\nrequests/s: {:.0}\n\
         latency in ms: p50 {p50:.3}, p90 {p90:.3}, p99 {p99:.3}, max {max:.3}",
        count - successes,
        successes as f64 / seconds,
    )?;
    failure.map_or(Ok(()), Err)
}
