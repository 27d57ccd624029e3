//! Files such as the server's own config and keys, which may lie in the data directory but are no part of the store.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self as at, Stat};

use super::{Name, denied};

/// A chain of links that is longer than this leads nowhere.
const MOST_LINKS: usize = 40;

/// Both lists are empty if no secret is in the data directory.
#[derive(Default)]
pub(super) struct Secrets {
    /// The real names of the secrets, and of the links that lead to them, as they were at the start.
    names: Vec<Name>,
    /// Their absolute paths. A renewed key may be another file, behind the same link.
    paths: Vec<PathBuf>,
}

impl Secrets {
    pub(super) fn new(root: &Path, paths: &[PathBuf]) -> io::Result<Self> {
        let (root, mut secrets) = (root.canonicalize()?, Self::default());
        for path in paths {
            let path = std::path::absolute(path)?;
            let inside = |real: PathBuf| Some(Path::new(".").join(real.strip_prefix(&root).ok()?));
            let names = Vec::from_iter(entries_on_the_way(&path).into_iter().filter_map(inside));
            if !names.is_empty() {
                secrets.names.extend(names.into_iter().map(Name::found));
                secrets.paths.push(path);
            }
        }
        Ok(secrets)
    }

    /// Whether the real name `name` is a secret's, or `stat` is.
    pub(super) fn contains(&self, name: &Path, stat: Option<&Stat>) -> bool {
        let is_same_file = |path: &PathBuf| {
            let both = stat.zip(at::stat(path).ok());
            both.is_some_and(|(one, other)| {
                (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
            })
        };
        self.names.iter().any(|secret| name.starts_with(&**secret))
            || self.paths.iter().any(is_same_file)
    }

    pub(super) fn check(&self, name: &Name, stat: Option<&Stat>) -> io::Result<()> {
        if self.contains(name, stat) {
            return Err(denied("the server keeps that file to itself"));
        }
        Ok(())
    }

    /// Fails if moving or removing `folder` would take a secret with it.
    pub(super) fn check_none_in(&self, folder: &Name) -> io::Result<()> {
        if self.names.iter().any(|secret| folder.holds(secret)) {
            return Err(denied("the folder holds a file that the server keeps to itself"));
        }
        Ok(())
    }
}

/// The real paths of the file at `path`, which need not exist, and of each link by which it is reached.
fn entries_on_the_way(path: &Path) -> Vec<PathBuf> {
    let real = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let mut entries = Vec::from_iter(path.canonicalize().ok().or_else(|| real(path)));
    let mut unseen = vec![path.to_owned()];
    while entries.len() < MOST_LINKS
        && let Some(path) = unseen.pop()
    {
        for link in path.ancestors().filter(|step| step.is_symlink()).filter_map(real) {
            unseen.extend(link.read_link().map(|target| link.with_file_name(target)));
            entries.push(link);
        }
    }
    entries
}
