//! Finds the file that has an image's symbols: its own, or the one that they were moved to.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use crate::sys::inspect::{self, Image};

pub(super) type Elf<'a> = object::read::elf::ElfFile64<'a, object::Endianness>;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// `None` if the image's file cannot be read, or is no longer the one that was loaded.
pub(super) fn of(image: &Image) -> Option<PathBuf> {
    let path = image.file();
    let file = inspect::map_file(&path)?;
    let elf = Elf::parse(&*file).ok()?;
    // An upgrade may have put another version of a library at its path.
    if elf.section_by_name(".eh_frame_hdr").and_then(|it| it.data().ok()) != image.unwind_index() {
        return None;
    }
    // A system library's would be large, and name no line of the user's.
    let looks_further = image.is_own() && !elf.has_debug_symbols();
    looks_further.then(|| separate(image, &elf, &path)).flatten().or(Some(path))
}

/// Looks where gdb does: by the build id, and then by the name in `.gnu_debuglink`.
fn separate(image: &Image, elf: &Elf<'_>, path: &Path) -> Option<PathBuf> {
    let (id, link) = (elf.build_id().ok()?, elf.gnu_debuglink().ok()?);
    let mut candidates = Vec::new();
    if let Some((first, rest)) = image.build_id().as_ref().and_then(|id| id.split_at_checked(2)) {
        candidates.push(format!("{SYSTEM_FOLDER}/.build-id/{first}/{rest}.debug").into());
    }
    if let Some(((name, _), folder)) = link.zip(path.parent()) {
        let system = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), system];
        candidates.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    // Another build's would give wrong lines.
    let is_this_builds = |file: &[u8]| match id {
        Some(_) => Elf::parse(file).is_ok_and(|it| it.build_id() == Ok(id)),
        None => link.is_some_and(|(_, checksum)| checksum == crc32fast::hash(file)),
    };
    candidates.retain(|candidate: &PathBuf| candidate != path);
    candidates.into_iter().find(|it| inspect::map_file(it).is_some_and(|it| is_this_builds(&it)))
}
