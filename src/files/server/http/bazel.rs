//! Bazel's cache, whose entries depend on each other.
//!
//! `ac/HASH` is an action's result, and names its outputs, which are at `cas/HASH`. Bazel takes a hit on the
//! result as a promise that the outputs are there, and may fetch them much later or never. So in a bounded
//! store a hit is a use of each output, and is a miss if one has been evicted.

use std::collections::HashSet;
use std::io::{self, Read};

use prost::Message;

use crate::files::job::pause;
use crate::files::store::{Found, Name, Need, Store};

/// A longer result or tree is served with no look inside.
const LONGEST_PARSED: u64 = 16 << 20;

/// These are the fields of the Remote Execution API's messages that lead to a blob.
#[derive(Message)]
struct ActionResult {
    #[prost(message, repeated, tag = "2")]
    output_files: Vec<File>,
    #[prost(message, repeated, tag = "3")]
    output_directories: Vec<OutputDirectory>,
    #[prost(message, optional, tag = "6")]
    stdout_digest: Option<Digest>,
    #[prost(message, optional, tag = "8")]
    stderr_digest: Option<Digest>,
}

/// An `OutputFile` or a `FileNode`.
#[derive(Message)]
struct File {
    #[prost(message, optional, tag = "2")]
    digest: Option<Digest>,
}

#[derive(Message)]
struct OutputDirectory {
    #[prost(message, optional, tag = "3")]
    tree_digest: Option<Digest>,
}

#[derive(Message)]
struct Tree {
    #[prost(message, optional, tag = "1")]
    root: Option<Directory>,
    #[prost(message, repeated, tag = "2")]
    children: Vec<Directory>,
}

#[derive(Message)]
struct Directory {
    #[prost(message, repeated, tag = "1")]
    files: Vec<File>,
}

#[derive(Message)]
struct Digest {
    #[prost(string, tag = "1")]
    hash: String,
    #[prost(int64, tag = "2")]
    size_bytes: i64,
}

/// If `name` is that of an action's result, the start of its outputs' names.
pub(super) fn outputs_of(name: &Name) -> Option<String> {
    let (folder, hash) = name.to_str()?.rsplit_once('/')?;
    let cache = folder.strip_suffix("/ac").filter(|_| is_hash(hash))?;
    Some(format!("{cache}/cas/"))
}

/// Fails with `NotFound` if an output is missing. A file that is not a result has none: ccache can use these names too.
pub(super) async fn use_outputs(store: &Store, result: &Found, outputs: &str) -> io::Result<()> {
    let result: ActionResult = parse(result)?;
    let mut blobs = Vec::from_iter(result.output_files.into_iter().filter_map(|file| file.digest));
    blobs.extend([result.stdout_digest, result.stderr_digest].into_iter().flatten());
    let mut seen = HashSet::new();
    use_all(store, outputs, blobs, &mut seen).await?;
    let mut seen_trees = HashSet::new();
    for digest in result.output_directories.into_iter().filter_map(|it| it.tree_digest) {
        let Some(tree) = find(store, outputs, digest, &mut seen_trees).await? else { continue };
        let Tree { root, children } = parse(&tree)?;
        let files = children.into_iter().chain(root).flat_map(|folder| folder.files);
        use_all(store, outputs, Vec::from_iter(files.filter_map(|it| it.digest)), &mut seen)
            .await?;
    }
    Ok(())
}

async fn use_all(
    store: &Store,
    outputs: &str,
    blobs: Vec<Digest>,
    seen: &mut HashSet<String>,
) -> io::Result<()> {
    for digest in blobs {
        find(store, outputs, digest, seen).await?;
    }
    Ok(())
}

/// `None` for a blob that has been `seen`, and for the empty one, which is never stored.
async fn find(
    store: &Store,
    outputs: &str,
    Digest { hash, size_bytes }: Digest,
    seen: &mut HashSet<String>,
) -> io::Result<Option<Found>> {
    pause().await;
    let name = format!("{outputs}{hash}");
    if size_bytes == 0 || !is_hash(&hash) || !seen.insert(hash) {
        return Ok(None);
    }
    match store.find(&Name::parse(&name)?, Need { contents: false, for_cache: true }).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(io::Error::new(error.kind(), "an output of this Bazel action is not in the store"))
        }
        found => found.map(Some),
    }
}

/// What cannot be read as a `T` counts as an empty one.
fn parse<T: Message + Default>(found: &Found) -> io::Result<T> {
    let mut bytes = Vec::new();
    if let Some(mut file) = found.file.as_ref().filter(|_| found.description.size <= LONGEST_PARSED)
    {
        file.read_to_end(&mut bytes)?;
    }
    Ok(T::decode(&*bytes).unwrap_or_default())
}

/// From MD5's length to SHA-512's.
fn is_hash(text: &str) -> bool {
    (32..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
