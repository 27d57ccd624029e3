//! Bazel's cache, whose entries depend on each other.
//!
//! `ac/HASH` is an action's result, and names its outputs, which are at `cas/HASH`. Bazel takes a hit on the
//! result as a promise that the outputs are there, and may fetch them much later or never. So in a bounded
//! store a hit is a use of each output, and is a miss if one has been evicted.
//!
//! The messages are walked and not decoded, so that they take no more memory than their length.

use std::io;
use std::os::unix::fs::FileExt;

use crate::files::server::Shared;
use crate::files::server::buffers::Share;
use crate::files::store::{Found, Name, Need};
use crate::task::yield_now;

/// A longer result, or tree, is served with no look inside. The first is gRPC's usual limit.
const LONGEST_RESULT: u64 = 4 << 20;
const LONGEST_TREE: u64 = 16 << 20;

/// The numbers of the fields that lead to a `Digest`, in the Remote Execution API. From an `ActionResult`: its
/// files, its standard output and error; and its folders' trees. From a `Tree`: the files in its top and in the rest.
const RESULT_BLOBS: [&[usize]; 3] = [&[2, 2], &[6], &[8]];
const RESULT_TREES: &[usize] = &[3, 3];
const TREE_BLOBS: [&[usize]; 2] = [&[1, 1, 2], &[2, 1, 2]];

/// Protobuf's wire types. These messages have no others.
const VARINT: usize = 0;
const BYTES: usize = 2;

/// If `name` is that of an action's result, the start of its outputs' names.
pub(super) fn outputs_of(name: &Name) -> Option<String> {
    let (folder, hash) = name.to_str()?.rsplit_once('/')?;
    let cache = folder.strip_suffix("/ac").filter(|_| is_hash(hash))?;
    Some(format!("{cache}/cas/"))
}

/// Fails with `NotFound` if an output is missing. A file that is not a result has none: ccache can use these names too.
pub(super) async fn use_outputs(service: &Shared, result: &Found, outputs: &str) -> io::Result<()> {
    let (result, _share) = read(service, result, LONGEST_RESULT)?;
    for digest in RESULT_BLOBS.into_iter().flat_map(|path| follow(&result, path)) {
        find(service, outputs, digest).await?;
    }
    let mut room = LONGEST_TREE;
    for digest in follow(&result, RESULT_TREES) {
        let Some(tree) = find(service, outputs, digest).await? else { continue };
        let (tree, _share) = read(service, &tree, room)?;
        room -= tree.len() as u64;
        for digest in TREE_BLOBS.into_iter().flat_map(|path| follow(&tree, path)) {
            find(service, outputs, digest).await?;
        }
    }
    Ok(())
}

/// `None` for what is not a digest, and for the empty blob, which has no size and is never stored.
async fn find(service: &Shared, outputs: &str, digest: &[u8]) -> io::Result<Option<Found>> {
    yield_now().await;
    let hash = follow(digest, &[1]).find_map(|hash| str::from_utf8(hash).ok());
    let has_size = fields(digest).any(|(number, value)| number == 2 && value != [0]);
    let Some(hash) = hash.filter(|hash| has_size && is_hash(hash)) else { return Ok(None) };
    let (name, need) = (format!("{outputs}{hash}"), Need { contents: false, for_cache: true });
    match service.store.find(&Name::parse(&name)?, need).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(io::Error::new(error.kind(), "an output of this Bazel action is not in the store"))
        }
        found => found.map(Some),
    }
}

/// A file that is longer than `limit` counts as empty.
fn read(service: &Shared, found: &Found, limit: u64) -> io::Result<(Vec<u8>, Share)> {
    let size = found.description.size;
    let Some(file) = found.file.as_ref().filter(|_| size <= limit) else {
        return Ok(Default::default());
    };
    let share = service.buffers.take(size as usize)?;
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, 0).map(|()| (bytes, share))
}

/// The values at the end of a path of field numbers.
fn follow<'a>(
    message: &'a [u8],
    path: &'a [usize],
) -> Box<dyn Iterator<Item = &'a [u8]> + Send + 'a> {
    let Some((&wanted, rest)) = path.split_first() else { return Box::new([message].into_iter()) };
    let values = fields(message).filter(move |&(number, _)| number == wanted);
    Box::new(values.flat_map(move |(_, value)| follow(value, rest)))
}

/// Each field's number and bytes, up to the first that cannot be read.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    std::iter::from_fn(move || {
        let key = prost::decode_length_delimiter(&mut message).ok()?;
        let len = match key & 7 {
            VARINT => message.iter().position(|&byte| byte < 0x80)? + 1,
            BYTES => prost::decode_length_delimiter(&mut message).ok()?,
            _ => return None,
        };
        Some((key >> 3, message.split_off(..len)?))
    })
}

/// From MD5's length to SHA-512's.
fn is_hash(text: &str) -> bool {
    (32..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
