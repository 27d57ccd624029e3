//! A log that holds nobody up: lines wait for one thread, and are dropped if it cannot keep up.
//!
//! `OVERSPILL_LOG` sets the level: `off`, `error`, `warn` or `info`, which is the default.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use overspill::pool::{FuncPool, Pool};
use tracing::level_filters::LevelFilter;

/// A line has at most a few tens of KiB, and nearly all have under 200 bytes.
const MOST_QUEUED: usize = 4096;

static WRITER: OnceLock<FuncPool<Vec<u8>>> = OnceLock::new();
static FILES: Mutex<Option<Files>> = Mutex::new(None);
static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Files {
    folder: PathBuf,
    lines_per_file: u64,
    file: File,
    lines: u64,
}

struct Queue;

/// Logs to standard error.
pub fn start() -> io::Result<()> {
    let level = std::env::var("OVERSPILL_LOG").map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.map_err(|error| io::Error::other(format!("OVERSPILL_LOG: {error}")))?;
    let options = Pool::builder().capacity(1).queue_len(MOST_QUEUED).thread_name("log");
    let writer = options.build_func(|line: Vec<u8>| {
        let dropped = DROPPED.swap(0, Relaxed);
        if dropped > 0 {
            write(format!("the log fell behind, and dropped {dropped} lines\n").as_bytes());
        }
        write(&line);
    })?;
    WRITER.get_or_init(|| writer);
    tracing_subscriber::fmt().with_ansi(false).with_max_level(level).with_writer(|| Queue).init();
    Ok(())
}

/// Logs to files from now on. Their names sort by time, and none is ever reopened or removed.
pub fn to_files(folder: &Path, lines_per_file: u64) -> io::Result<()> {
    let file = fs::create_dir_all(folder).and_then(|()| new_file(folder));
    let file =
        file.map_err(|error| io::Error::other(format!("cannot log to {folder:?}: {error}")))?;
    *FILES.lock().unwrap() =
        Some(Files { folder: folder.to_owned(), lines_per_file, file, lines: 0 });
    Ok(())
}

/// Gives the last lines a moment to be written.
pub fn finish() {
    let _ = WRITER.get().map(|writer| writer.shutdown(Duration::from_millis(100)));
}

fn new_file(folder: &Path) -> io::Result<File> {
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    File::create_new(folder.join(format!("overspill-{nanos}.log")))
}

/// A line that its file refuses goes to standard error.
fn write(line: &[u8]) {
    let to_file = |files: &mut Files| {
        if files.lines >= files.lines_per_file {
            (files.file, files.lines) = (new_file(&files.folder)?, 0);
        }
        files.lines += 1;
        files.file.write_all(line)
    };
    if FILES.lock().unwrap().as_mut().is_none_or(|files| to_file(files).is_err()) {
        let _ = io::stderr().write_all(line);
    }
}

/// The subscriber writes each line in one call.
impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if WRITER.get().is_none_or(|writer| writer.try_invoke(line.to_vec()).is_err()) {
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
