//! Work on many files: in parallel, under one progress bar, and past those that fail.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use overspill::files::{Client, Entry};
use overspill::task::JoinSet;

use crate::status;

#[derive(clap::Args)]
pub struct Jobs {
    /// For a folder: files at a time, each on a connection of its own
    #[arg(short, long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    jobs: u16,
}

/// Clones share the bar and the count of failures.
#[derive(Clone)]
pub struct Batch {
    pub client: Client,
    /// Drawn only on a terminal.
    pub bar: ProgressBar,
    jobs: u16,
    failures: Arc<AtomicU64>,
}

/// What became of a file that did not fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Copied,
    AlreadyThere,
}

impl Batch {
    pub const BYTES: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
    pub const NAMES: &str = "{wide_bar} {pos}/{len}";

    /// `template` is one of the two above.
    pub fn new(client: &Client, Jobs { jobs }: Jobs, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { client: client.clone(), bar, jobs, failures: Arc::default() }
    }

    /// Does `work` for each item, and gives the results of those that succeed, in any order. It shows
    /// each failure and goes on, unless the server is out of reach.
    pub async fn each<T: Send + 'static, R: Send + 'static, F>(
        &self,
        items: Vec<T>,
        work: fn(Self, T) -> F,
    ) -> io::Result<Vec<R>>
    where
        F: Future<Output = io::Result<R>> + Send + 'static,
    {
        let (count, mut workers) = (items.len().min(self.jobs.into()), JoinSet::new());
        let items = Arc::new(Mutex::new(items.into_iter()));
        for _ in 0..count {
            let (batch, items, mut results) = (self.clone(), items.clone(), Vec::new());
            let next = move || items.lock().unwrap().next();
            workers.spawn(async move {
                while let Some(item) = next() {
                    match work(batch.clone(), item).await {
                        Ok(result) => results.push(result),
                        Err(error) if status::is_unreachable(&error) => return Err(error),
                        Err(error) => batch.fail(error),
                    }
                }
                Ok(results)
            });
        }
        let mut all = Vec::new();
        while let Some(results) = workers.join_next().await {
            all.extend(results??);
        }
        Ok(all)
    }

    pub async fn list(&self, directory: &str) -> io::Result<Vec<Entry>> {
        let (mut listing, mut entries) = (self.client.list(directory), Vec::new());
        while let Some(entry) = listing.next_entry().await? {
            entries.push(entry);
        }
        Ok(entries)
    }

    /// Moves the bar for one transfer. `planned` is what the bar's length already counts of it.
    pub fn meter(&self, mut planned: u64) -> impl FnMut(u64, u64) + Send + use<> {
        let (bar, mut shown) = (self.bar.clone(), 0);
        move |done, total| {
            bar.inc_length(total.saturating_sub(planned));
            bar.inc(done.saturating_sub(shown));
            (planned, shown) = (planned.max(total), shown.max(done));
        }
    }

    pub fn say(&self, line: impl std::fmt::Display) {
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{line}"));
    }

    pub fn fail(&self, error: impl std::fmt::Display) {
        self.failures.fetch_add(1, Relaxed);
        self.say(format_args!("error: {error}"));
    }

    /// Says what was copied. It is an error if anything failed.
    pub fn summarise(&self, outcomes: &[Outcome]) -> io::Result<()> {
        let copied = outcomes.iter().filter(|&&it| it == Outcome::Copied).count();
        self.say(format_args!("{copied} copied, {} already there", outcomes.len() - copied));
        self.finish()
    }

    /// It is an error if anything failed.
    pub fn finish(&self) -> io::Result<()> {
        match self.failures.load(Relaxed) {
            0 => Ok(()),
            failures => Err(io::Error::other(format!("{failures} failed"))),
        }
    }
}

/// The name of `entry` in the store's `directory`.
pub fn join(directory: &str, entry: &str) -> String {
    match directory.trim_end_matches('/') {
        "" if directory.is_empty() => entry.to_owned(),
        directory => format!("{directory}/{entry}"),
    }
}

/// A single file below this size is copied without first asking whether it is there.
pub const WORTH_COMPARING: u64 = 1 << 20;

pub fn is_executable(mode: u32) -> bool {
    mode & 0o100 != 0
}

/// The mode for a copy of a folder that has `mode`, before the umask.
pub fn folder_mode(mode: u32) -> u32 {
    if mode & 0o055 == 0o055 { OPEN_FOLDER } else { mode & 0o777 | 0o700 }
}

pub const OPEN_FOLDER: u32 = 0o777;
