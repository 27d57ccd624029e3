use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::fs::confined;

/// With the `./` before it, this still fits in a path.
const LONGEST: usize = 4000;
const LONGEST_PART: usize = 255;
/// Each part may cost an upload a new directory and a sync.
const MOST_PARTS: usize = 128;

/// A client's name that has been checked. As a path it starts with `.`, which is the root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::files) struct Name(PathBuf);

impl Name {
    /// For reading: any file or directory.
    pub(in crate::files) fn parse(text: &str) -> io::Result<Self> {
        if text.len() > LONGEST || text.split('/').count() > MOST_PARTS {
            return Err(invalid(format!("a name may have {LONGEST} bytes, in {MOST_PARTS} parts")));
        }
        if text.split('/').any(|part| part.len() > LONGEST_PART) {
            return Err(invalid(format!("a part of a name may have {LONGEST_PART} bytes")));
        }
        confined::confine(Path::new(text)).map(Self).map_err(|why| invalid(why.to_string()))
    }

    /// For deleting: anything but the root.
    pub(in crate::files) fn parse_entry(text: &str) -> io::Result<Self> {
        let name = Self::parse(text)?;
        if name.file_name().is_some() { Ok(name) } else { Err(invalid("the name is empty".into())) }
    }

    /// For uploading.
    pub(in crate::files) fn parse_file(text: &str) -> io::Result<Self> {
        if text.ends_with('/') || text.ends_with("/.") {
            return Err(invalid("the name ends as a directory's does".into()));
        }
        Self::parse_entry(text)
    }

    pub(super) fn last(&self) -> &OsStr {
        self.file_name().unwrap_or_default()
    }

    pub(super) fn directory(&self) -> &Path {
        self.parent().unwrap_or(self)
    }
}

impl Deref for Name {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

fn invalid(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}
