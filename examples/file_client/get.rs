//! `get`: a file or a folder, or a file to standard output.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use overspill::files::{Entry, Metadata};

use crate::batch::{Batch, Outcome, WORTH_COMPARING, folder_mode, is_executable, join};

/// A stored file, and where it goes.
struct Download {
    name: String,
    path: PathBuf,
    entry: Entry,
}

/// A stored directory, and where it goes.
struct Directory {
    name: String,
    path: PathBuf,
    /// The versions of the directories above it. A link in the store may lead back to one of them.
    ancestors: Vec<u64>,
}

pub async fn get(batch: Batch, name: String, local: PathBuf) -> io::Result<()> {
    let download = || batch.client.download(&name).on_progress(batch.meter(0));
    if local == Path::new("-") {
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        return download().writer(output).await.map(drop);
    }
    let last = name.rsplit('/').next().unwrap_or_default();
    let path = if local.is_dir() { local.join(last) } else { local.clone() };
    if is_there_already(&batch, &name, &path).await? {
        return Ok(());
    }
    match download().resume().file(path).await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            match batch.client.stat(&name).await {
                Ok(found) if found.is_dir() => {
                    make_folder(&local, &found)?;
                    get_folder(&batch, name.clone(), local).await
                }
                _ => Err(error),
            }
        }
        fetched => fetched.map(drop),
    }
}

async fn is_there_already(batch: &Batch, name: &str, path: &Path) -> io::Result<bool> {
    let Some(local) = fs::metadata(path).ok().filter(|it| it.len() >= WORTH_COMPARING) else {
        return Ok(false);
    };
    let stored = match batch.client.stat(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        stored => stored?,
    };
    Ok(stored.size() == local.len()
        && is_executable(stored.mode()) == is_executable(local.mode())
        && batch.client.holds(name, path).await.unwrap_or(false))
}

async fn get_folder(batch: &Batch, name: String, path: PathBuf) -> io::Result<()> {
    // The user's own path may hold links. Nothing beneath it may.
    let root = Directory { name, path: path.canonicalize()?, ancestors: Vec::new() };
    let (mut level, mut downloads) = (vec![root], Vec::new());
    while !level.is_empty() {
        let (files, directories): (Vec<_>, Vec<_>) =
            batch.each(level, enter).await?.into_iter().unzip();
        downloads.extend(files.into_iter().flatten());
        level = directories.into_iter().flatten().collect();
    }
    batch.bar.set_length(downloads.iter().fold(0, |sum, it| sum.saturating_add(it.entry.size())));
    batch.summarise(&batch.each(downloads, get_file).await?)
}

/// Makes the local directory, and gives what belongs in it.
async fn enter(batch: Batch, directory: Directory) -> io::Result<(Vec<Download>, Vec<Directory>)> {
    let Directory { name, path, mut ancestors } = directory;
    let (mut files, mut directories) = (Vec::new(), Vec::new());
    let stored = batch.client.stat(&name).await?;
    if ancestors.contains(&stored.version()) {
        batch.say(format_args!("warning: {name:?} is left out, as a link to a folder above it"));
        return Ok((files, directories));
    }
    ancestors.push(stored.version());
    match fs::symlink_metadata(&path) {
        Ok(found) if found.is_dir() => {}
        Ok(_) => return Err(unwritable(&path, "a link or a file is in the folder's place")),
        Err(_) => make_folder(&path, &stored)?,
    }
    // A listing has no name with a `/`, and none is `..`.
    for entry in batch.list(&name).await? {
        let (name, path) = (join(&name, entry.name()), path.join(entry.name()));
        match entry.is_dir() {
            true => directories.push(Directory { name, path, ancestors: ancestors.clone() }),
            false => files.push(Download { name, path, entry }),
        }
    }
    Ok((files, directories))
}

/// Makes a folder like `stored`, and its parents, unless they are there.
fn make_folder(path: &Path, stored: &Metadata) -> io::Result<()> {
    let mode = folder_mode(stored.mode());
    let parents = path.parent().map_or(Ok(()), fs::create_dir_all);
    let made = parents.and_then(|()| DirBuilder::new().recursive(true).mode(mode).create(path));
    made.map_err(|error| unwritable(path, error))
}

async fn get_file(batch: Batch, Download { name, path, entry }: Download) -> io::Result<Outcome> {
    let old = fs::symlink_metadata(&path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(unwritable(&path, "a link, a folder or a special file is in the file's place"));
    }
    let may_be_same = old.as_ref().is_some_and(|it| it.len() == entry.size());
    let outcome = if may_be_same && batch.client.holds(&name, &path).await.unwrap_or(false) {
        batch.bar.inc(entry.size());
        Outcome::AlreadyThere
    } else {
        let download = batch.client.download(&name).resume();
        download.on_progress(batch.meter(entry.size())).file(&path).await?;
        Outcome::Copied
    };
    // A file that was there has kept its permissions.
    if let Some(old) = old.map(|old| old.mode())
        && is_executable(old) != is_executable(entry.mode())
    {
        let mode = old & 0o666 | entry.mode() & (old & 0o444) >> 2;
        let set = fs::set_permissions(&path, Permissions::from_mode(mode));
        set.map_err(|error| unwritable(&path, error))?;
    }
    Ok(outcome)
}

fn unwritable(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot write {path:?}: {why}"))
}
