//! Tells the user's code from everyone else's.

use crate::stacks::Origin;

const STD: [&str; 5] = ["std", "core", "alloc", "test", "__rustc"];
const RUNTIMES: [&str; 4] = ["overspill", "async_task", "async-task", "tokio"];
const OWN_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");

/// Whose a function is, and its crate if it is Rust. `program` is the crate that has `main`.
///
/// A file is the user's unless it lies where Cargo keeps others' code. Without debug info, the
/// user's other crates cannot be told from dependencies.
pub(super) fn of<'a>(
    function: &'a str,
    file: Option<&'a str>,
    program: Option<&str>,
) -> (Origin, Option<&'a str>) {
    let name = match file {
        Some(file) if !file.ends_with(".rs") => None,
        Some(file) => match crate_of_file(file) {
            None => return (Origin::User, crate_of_function(function)),
            name => name,
        },
        None => crate_of_function(function),
    };
    let origin = match name {
        None => Origin::Foreign,
        Some(name) if STD.contains(&name) => Origin::Std,
        Some(name) if RUNTIMES.contains(&name) => Origin::Runtime,
        Some(_) if file.is_none() && name == program => Origin::User,
        Some(_) => Origin::Dependency,
    };
    (origin, name)
}

fn crate_of_file(file: &str) -> Option<&str> {
    let is_std = ["/rustc/", "/rust/deps/", "library/"].iter().any(|root| file.starts_with(root));
    if is_std || file.contains("/lib/rustlib/src/") {
        return Some("std");
    }
    if file.starts_with(OWN_SOURCE) {
        return Some("overspill");
    }
    let directory = |root, depth| file.split_once(root)?.1.split('/').nth(depth);
    // "name-1.2.3", "name-hash", or a bare name.
    let versioned = directory("/registry/src/", 1).or_else(|| directory("/vendor/", 0));
    let Some(directory) = versioned else {
        return Some(directory("/git/checkouts/", 0)?.rsplit_once('-')?.0);
    };
    let before_dot = directory.split_once('.').and_then(|(start, _)| start.rsplit_once('-'));
    Some(before_dot.map_or(directory, |(name, _)| name))
}

/// The first crate that a name mentions: that of the type in `<Type as Trait>::method`.
fn crate_of_function(function: &str) -> Option<&str> {
    let (before, _) = function.split_once("::")?;
    before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()
}

#[test]
fn code_is_the_users_unless_it_is_known_to_be_anothers() {
    use Origin::*;
    let own = format!("{OWN_SOURCE}lib.rs");
    for (function, file, expected) in [
        ("save", Some("/home/a/shop/src/orders.rs"), User),
        ("sleep", Some("/rustc/5980/library/std/src/thread/mod.rs"), Std),
        ("step", Some("/a/.cargo/registry/src/index-1f/rusqlite-0.37.0/src/lib.rs"), Dependency),
        ("step", Some("/a/.cargo/git/checkouts/rusqlite-0a1b/5e6f/src/lib.rs"), Dependency),
        ("poll", Some("/a/.cargo/registry/src/index-1f/tokio-1.48.0-rc.1/src/lib.rs"), Runtime),
        ("run", Some("/shop/vendor/async-task/src/raw.rs"), Runtime),
        ("work", Some(&own), Runtime),
        ("sqlite3_step", Some("/shop/sqlite3.c"), Foreign),
        ("sqlite3_step", None, Foreign),
        ("<shop::Shop as overspill::server::Handler>::on_data", None, User),
        ("<&mut F as core::future::Future>::poll", None, Std),
        ("rusqlite::Statement::execute", None, Dependency),
    ] {
        assert_eq!(of(function, file, Some("shop")).0, expected, "{function} in {file:?}");
    }
}
