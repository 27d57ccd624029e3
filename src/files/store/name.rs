use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::fs::confined;

/// With the `./` before it, this still fits in a path.
const LONGEST: usize = 4000;
const LONGEST_PART: usize = 255;
/// Each part may cost an upload a new directory and a sync.
const MOST_PARTS: usize = 128;

/// A name in the store. As a path it starts with `.`, which is the root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::files) struct Name {
    path: Arc<Path>,
    ends_in_slash: bool,
}

impl Name {
    /// For reading: any file or folder.
    pub(in crate::files) fn parse(text: &str) -> io::Result<Self> {
        let slashes = text.bytes().filter(|&byte| byte == b'/').count();
        if text.len() > LONGEST || slashes >= MOST_PARTS {
            return Err(too_long());
        }
        if text.len() > LONGEST_PART && text.split('/').any(|part| part.len() > LONGEST_PART) {
            return Err(invalid(format!("a part of a name may have {LONGEST_PART} bytes")));
        }
        let path = confined::confine(Path::new(text)).map_err(|why| invalid(why.to_string()))?;
        Ok(Self { path: path.into(), ends_in_slash: text.ends_with('/') || text.ends_with("/.") })
    }

    /// For changing: anything but the root.
    pub(in crate::files) fn parse_entry(text: &str) -> io::Result<Self> {
        let name = Self::parse(text)?;
        if name.is_root() { Err(invalid("the name is empty".into())) } else { Ok(name) }
    }

    /// For uploading.
    pub(in crate::files) fn parse_file(text: &str) -> io::Result<Self> {
        let name = Self::parse_entry(text)?;
        if name.ends_in_slash {
            return Err(invalid("the name ends as a directory's does".into()));
        }
        Ok(name)
    }

    /// A path that the store has found by itself.
    pub(super) fn found(path: impl Into<Arc<Path>>) -> Self {
        Self { path: path.into(), ends_in_slash: false }
    }

    pub(in crate::files) fn is_root(&self) -> bool {
        self.bytes() == b"."
    }

    /// Whether it was written as only a folder's name is.
    pub(in crate::files) fn ends_in_slash(&self) -> bool {
        self.ends_in_slash
    }

    pub(super) fn last(&self) -> &OsStr {
        self.split().1
    }

    /// The folder that it is in. The root is in itself.
    pub(super) fn folder(&self) -> &Path {
        Path::new(self.split().0)
    }

    fn split(&self) -> (&OsStr, &OsStr) {
        let bytes = self.bytes();
        let (folder, last) = match memchr::memrchr(b'/', bytes) {
            Some(slash) => (&bytes[..slash], &bytes[slash + 1..]),
            None => (bytes, bytes),
        };
        (OsStr::from_bytes(folder), OsStr::from_bytes(last))
    }

    /// Whether `other` is this name, or is beneath it.
    pub(super) fn holds(&self, other: &Self) -> bool {
        matches!(other.bytes().strip_prefix(self.bytes()), Some([] | [b'/', ..]))
    }

    fn bytes(&self) -> &[u8] {
        self.as_os_str().as_encoded_bytes()
    }
}

impl Deref for Name {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

/// A name's length, in both ways in which it is limited.
#[derive(Clone, Copy)]
pub(super) struct Length {
    pub(super) bytes: usize,
    pub(super) parts: usize,
}

impl Length {
    pub(super) const LIMIT: Self = Self { bytes: LONGEST, parts: MOST_PARTS };

    pub(super) fn of(path: &Path) -> Self {
        let bytes = path.as_os_str().as_encoded_bytes();
        let parts = bytes.iter().filter(|&&byte| byte == b'/').count();
        Self { bytes: bytes.len().saturating_sub("./".len()), parts }
    }

    pub(super) fn is_within(self, limit: Self) -> bool {
        self.bytes <= limit.bytes && self.parts <= limit.parts
    }
}

/// Fails if no request could name `path`.
pub(super) fn check_reach(path: &Path) -> io::Result<()> {
    if Length::of(path).is_within(Length::LIMIT) { Ok(()) } else { Err(too_long()) }
}

fn too_long() -> io::Error {
    invalid(format!("a name may have {LONGEST} bytes, in {MOST_PARTS} parts"))
}

fn invalid(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
