//! One frame of a stack, and whose code it is.

use std::fmt;
use std::sync::Arc;

/// One function call in the stack of a [`Stall`](crate::runtime::Stall).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub(super) function: Arc<str>,
    pub(super) file: Option<Arc<str>>,
    pub(super) line: Option<u32>,
    pub(super) origin: Origin,
    /// Its crate, or for C the file that it was loaded from.
    pub(super) library: Arc<str>,
    /// Set for a frame of the program that has no line: its address in the program's file.
    pub(crate) address: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(dead_code, reason = "without `capture` there are no frames")]
pub(super) enum Origin {
    User,
    /// A crate that the program depends on.
    Dependency,
    /// This crate, or tokio.
    Runtime,
    Std,
    /// Not Rust.
    Foreign,
    /// The program has no symbols.
    Unknown,
}

impl Frame {
    /// The function's name; in a stripped program, its address. With `debug = "line-tables-only"`, an
    /// inlined one may lack its module.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The source file, if there is debug info. Your own are relative to the workspace.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line in that file.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    /// Whether it is the program's own Rust, and not that of std or a dependency.
    pub fn is_user_code(&self) -> bool {
        self.origin == Origin::User
    }

    pub(crate) fn is_nameless(&self) -> bool {
        self.origin == Origin::Unknown
    }

    pub(crate) fn is_same_line(&self, other: &Self) -> bool {
        (&self.function, &self.file, self.line) == (&other.function, &other.file, other.line)
    }

    /// `file:line`, or without debug info the function.
    pub(crate) fn place(&self) -> String {
        self.source().unwrap_or_else(|| self.function.to_string())
    }

    pub(super) fn source(&self) -> Option<String> {
        let file = self.file()?;
        Some(self.line.map_or_else(|| file.into(), |line| format!("{file}:{line}")))
    }

    pub(super) fn is_any_of(&self, parts_of_names: &[&str]) -> bool {
        parts_of_names.iter().any(|part| self.function.contains(part))
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.source().map_or(Ok(()), |source| write!(f, " at {source}"))
    }
}
