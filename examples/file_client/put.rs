//! `put`: a file, a folder, or standard input.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::batch::{
    Batch, OPEN_FOLDER, Outcome, WORTH_COMPARING, folder_mode, is_executable, join,
};
use crate::status::is_unreachable;

/// A local file, and where it goes.
struct Upload {
    path: PathBuf,
    name: String,
    size: u64,
    mode: u32,
    /// The size and the mode of what has that name in the store.
    stored: Option<(u64, u32)>,
}

/// A local directory's name in the store, and the files that are directly in it.
struct Directory {
    name: String,
    mode: u32,
    depth: usize,
    files: Vec<Upload>,
    is_empty: bool,
}

impl Directory {
    fn new(name: String, mode: u32, depth: usize) -> Self {
        Self { name, mode: folder_mode(mode), depth, files: Vec::new(), is_empty: true }
    }
}

pub async fn put(batch: Batch, path: PathBuf, name: String, follow: bool) -> io::Result<()> {
    if path == Path::new("-") {
        let (_folder, path) = spool().await?;
        return batch.client.upload(&name).resume().on_progress(batch.meter(0)).file(path).await;
    }
    // If it cannot be read, the upload says why.
    let (size, mode) = match fs::metadata(&path) {
        Ok(found) if found.is_dir() => {
            return put_folder(batch, path, Directory::new(name, found.mode(), 0), follow).await;
        }
        found => found.map_or((0, 0), |found| (found.len(), found.mode())),
    };
    let stored = match size >= WORTH_COMPARING {
        true => unless_refused(batch.client.stat(&name).await)?,
        false => None,
    };
    let stored = stored.map(|stored| (stored.size(), stored.mode()));
    batch.bar.set_length(size);
    put_file(batch, Upload { path, name, size, mode, stored }).await.map(drop)
}

async fn put_file(batch: Batch, upload: Upload) -> io::Result<Outcome> {
    let Upload { path, name, size, mode, stored } = upload;
    let suits =
        |stored: u32| is_executable(stored) == is_executable(mode) && stored & !mode & 0o044 == 0;
    if stored.is_some_and(|stored| stored.0 == size && suits(stored.1))
        && unless_refused(batch.client.holds(&name, &path).await)? == Some(true)
    {
        batch.bar.inc(size);
        return Ok(Outcome::AlreadyThere);
    }
    batch.client.upload(&name).resume().on_progress(batch.meter(size)).file(path).await?;
    Ok(Outcome::Copied)
}

async fn put_folder(batch: Batch, path: PathBuf, top: Directory, follow: bool) -> io::Result<()> {
    let name = &top.name;
    // A wrong token or name is one error, and not one for each file.
    let is_new = match batch.client.stat(name).await {
        Ok(found) if found.is_dir() => false,
        Ok(_) => {
            return Err(io::Error::other(format!("{name:?} is a file, and {path:?} a folder")));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => true,
        Err(error) => return Err(error),
    };
    let walker = batch.clone();
    let mut directories =
        overspill::spawn_blocking(move || walk(&walker, &path, top, follow)).await?;
    if !is_new {
        directories = batch.each(directories, look_up).await?;
    }
    // Uploads make the other directories. Outer ones come first, or they would be made as parents.
    let mut wanted =
        Vec::from_iter(directories.iter().filter(|it| it.is_empty || it.mode != OPEN_FOLDER));
    wanted.sort_by_key(|it| it.depth);
    for level in wanted.chunk_by(|one, other| one.depth == other.depth) {
        let level = level.iter().map(|it| (it.name.clone(), it.mode));
        batch.each(level.collect(), make_directory).await?;
    }

    let uploads = Vec::from_iter(directories.into_iter().flat_map(|directory| directory.files));
    batch.bar.set_length(uploads.iter().map(|upload| upload.size).sum());
    batch.summarise(&batch.each(uploads, put_file).await?)
}

/// Finds all that is to be uploaded, and says what is left out. This blocks.
fn walk(batch: &Batch, root: &Path, top: Directory, follow: bool) -> Vec<Directory> {
    let mut directories = vec![top];
    // For each depth, the index of the directory that the walk is in.
    let mut ancestors = vec![0];
    let mut walk = WalkDir::new(root).min_depth(1).follow_links(follow).into_iter();
    while let Some(entry) = walk.next() {
        let (entry, metadata) = match entry.and_then(|it| it.metadata().map(|found| (it, found))) {
            Ok(found) => found,
            Err(error) => {
                batch.fail(error.to_string().escape_debug());
                continue;
            }
        };
        ancestors.truncate(entry.depth());
        let (parent, path) = (&mut directories[ancestors[entry.depth() - 1]], entry.path());
        let Some(last) = entry.file_name().to_str() else {
            batch.fail(format_args!("cannot upload {path:?}: its name is not UTF-8"));
            if metadata.is_dir() {
                walk.skip_current_dir();
            }
            continue;
        };
        let name = join(&parent.name, last);
        if metadata.is_dir() {
            parent.is_empty = false;
            ancestors.push(directories.len());
            directories.push(Directory::new(name, metadata.mode(), entry.depth()));
        } else if metadata.is_symlink() {
            batch.say(format_args!("warning: the link {path:?} is left out; -L follows links"));
        } else if !metadata.is_file() || last.starts_with(".overspill-tmp-") {
            batch.say(format_args!("warning: {path:?} is left out, as special or temporary"));
        } else {
            let (size, mode) = (metadata.len(), metadata.mode());
            parent.is_empty = false;
            parent.files.push(Upload { path: entry.into_path(), name, size, mode, stored: None });
        }
    }
    directories
}

/// Learns which of a directory's files the store may have already.
async fn look_up(batch: Batch, mut directory: Directory) -> io::Result<Directory> {
    let entries = unless_refused(batch.list(&directory.name).await)?.unwrap_or_default();
    let stored = entries.iter().filter(|entry| !entry.is_dir());
    let stored: HashMap<_, _> =
        stored.map(|it| (join(&directory.name, it.name()), (it.size(), it.mode()))).collect();
    directory.files.iter_mut().for_each(|file| file.stored = stored.get(&file.name).copied());
    Ok(directory)
}

async fn make_directory(batch: Batch, (name, mode): (String, u32)) -> io::Result<()> {
    batch.client.create_dir_all_with_mode(&name, mode).await
}

/// For a question that only saves work. If a refusal matters, the upload will meet it too.
fn unless_refused<T>(answer: io::Result<T>) -> io::Result<Option<T>> {
    answer.map(Some).or_else(|error| if is_unreachable(&error) { Err(error) } else { Ok(None) })
}

/// Copies standard input to a file in a private folder, since an upload starts with its length and
/// its checksum.
async fn spool() -> io::Result<(tempfile::TempDir, PathBuf)> {
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let path = folder.path().join("standard input");
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut copy = File::create(&path)?;
    // After `< secret`, the upload must be as private as that file.
    if let Some(source) = input.metadata().ok().filter(|it| it.is_file()) {
        copy.set_permissions(Permissions::from_mode(source.mode() & 0o777 | 0o600))?;
    }
    let copied = overspill::spawn_blocking(move || io::copy(&mut input, &mut copy)).await?;
    match copied {
        Ok(_) => Ok((folder, path)),
        Err(error) => Err(io::Error::other(format!("cannot copy to {path:?}: {error}"))),
    }
}
