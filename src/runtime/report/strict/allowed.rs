//! The checked-in list of functions that may block.

use std::{env, fs, io};

use crate::error::context;
use crate::stacks::Stack;

pub(super) const FILE: &str = "overspill-allow.txt";

pub(super) struct Allowed(Vec<String>);

impl Allowed {
    /// Reads the files in the package's folder and in those above it, such as the workspace's.
    pub(super) fn find() -> io::Result<Self> {
        // A test may have changed the current directory.
        let package =
            env::var_os("CARGO_MANIFEST_DIR").map_or_else(env::current_dir, |it| Ok(it.into()))?;
        let mut names = Vec::new();
        for path in package.ancestors().map(|folder| folder.join(FILE)).filter(|it| it.exists()) {
            let listed = fs::read_to_string(&path).and_then(|text| parse(&text));
            names.extend(listed.map_err(|error| context(path.display(), error))?);
        }
        Ok(Self(names))
    }

    /// Whether the stack passes through a listed function or module.
    pub(super) fn covers(&self, stack: &Stack) -> bool {
        stack.frames.iter().any(|frame| self.has(frame.function()))
    }

    fn has(&self, function: &str) -> bool {
        let function = name(function);
        let mut rests = self.0.iter().filter_map(|listed| function.strip_prefix(listed));
        rests.any(|rest| rest.is_empty() || rest.starts_with("::"))
    }
}

fn parse(text: &str) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        // A closure's name may have a `#` too.
        let entry = format!(" {}", line.replace('\t', " "));
        let entry = entry.split(" #").next().unwrap_or_default().trim();
        let listed = name(entry.trim_matches('`').trim_end_matches("()"));
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || it == '_')
        };
        if listed.split("::").all(is_word) {
            names.push(listed);
        } else if !entry.is_empty() {
            let complaint = format!(
                "line {}: {entry:?} is not the path of a function or a module, such as shop::db::migrate",
                index + 1
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, complaint));
        }
    }
    Ok(names)
}

/// A function as one would write it: `<shop::Db as Drop>::drop::{closure}` is `shop::Db::drop`.
pub(super) fn name(function: &str) -> String {
    let plain = match function.split_once('<').zip(function.rsplit_once('>')) {
        Some(((_, inside), (_, method)))
            if function.starts_with('<') || function.contains("<impl ") =>
        {
            let inside = &inside[..inside.len().saturating_sub(method.len() + 1)];
            let own = inside.rsplit(" for ").next().unwrap_or(inside);
            let own = own.split(" as ").next().unwrap_or(own);
            // It may be behind `impl`, `&mut` or `dyn`.
            format!("{}{method}", own.rsplit([' ', '&']).next().unwrap_or(own))
        }
        _ => function.to_owned(),
    };
    Vec::from_iter(plain.split("::").filter(|part| !part.starts_with('{'))).join("::")
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_closures_and_its_items_and_no_longer_name() {
        let text =
            "\u{feff}# Known.\r\n\r\n  shop::db\t# all of it\r\n`shop::Log::drop`\r\nshop::save()";
        let allowed = Allowed(parse(text).unwrap());
        for function in [
            "shop::db::open",
            "shop::save::{closure}::{inlined}",
            "<shop::Log as core::ops::Drop>::drop",
            "shop::log::<impl core::ops::Drop for shop::Log>::drop",
        ] {
            assert!(allowed.has(function), "{function}");
        }
        assert!(!allowed.has("shop::dbx::open") && !allowed.has("shop::save_all"));
    }

    #[test]
    fn a_line_that_could_match_nothing_is_an_error() {
        let error = parse("shop::save\nsrc/db.rs:12").unwrap_err().to_string();
        assert!(error.starts_with("line 2: \"src/db.rs:12\" is not the path of a"), "{error}");
    }
}
