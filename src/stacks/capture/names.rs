//! Makes the compiler's names of functions readable.

use crate::stacks::Frame;

/// Without the hash, and without type arguments, which can run to pages.
pub(super) fn demangle(symbol: &str) -> String {
    let full = format!("{:#}", rustc_demangle::demangle(symbol));
    // The compiler makes a "synthetic" copy of an async closure's body.
    let full =
        full.replace("{{closure}}", "{closure}").replace("::{{synthetic}}", "").replace("->", "");
    let (mut name, mut depth) = (String::new(), 0);
    for (index, character) in full.char_indices() {
        match character {
            // The bracket of `<Type as Trait>` or `module::<impl Type>` opens no arguments.
            '<' if depth > 0 || (index > 0 && !full[index..].starts_with("<impl ")) => {
                depth += 1;
                name.truncate(name.trim_end_matches("::").len());
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    name
}

/// Line tables call an inlined `async fn` only `{async_fn#0}`. But a generic `caller` has its type as an
/// argument, such as `shop::save::{async_fn_env#0}`. The same goes for async blocks and closures.
///
/// `None` unless exactly one argument fits.
pub(super) fn of_body(body: &str, caller: &str) -> Option<String> {
    let (kind, number) = body.strip_prefix('{')?.split_once('}')?.0.split_once('#')?;
    let suffix = format!("::{{{kind}_env#{number}}}");
    let words = caller.split(['<', '>', '(', ')', ',', ' ', '&']);
    let mut paths = words.filter_map(|word| word.strip_suffix(&suffix));
    let path = paths.next().filter(|&first| paths.all(|other| other == first))?;
    // The symbol table calls all of these closures.
    let part = |part: &'_ str| match part.starts_with('{') && !part.starts_with("{impl") {
        true => "{closure}".to_owned(),
        false => part.to_owned(),
    };
    Some(Vec::from_iter(path.split("::").map(part)).join("::") + "::{closure}")
}

/// Names each of the user's bodies that is still nameless for the function that it was inlined into.
pub(super) fn qualify_bodies(frames: &mut [Frame]) {
    let mut outer = None;
    for frame in frames.iter_mut().rev().filter(|frame| frame.is_user_code()) {
        match &outer {
            Some(outer) if frame.function.starts_with('{') => {
                frame.function = format!("{outer}::{{inlined}}").into();
            }
            _ => outer = Some(frame.function.clone()),
        }
    }
}

#[test]
fn names_lose_their_hashes_and_type_arguments() {
    for (symbol, name) in [
        (
            "_ZN4shop4save28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
            "shop::save::{closure}",
        ),
        ("<a::B<T> as c::D<fn() -> u8>>::e::<f::G<u8>>", "<a::B as c::D>::e"),
        ("a::<impl b::C for D<T>>::e", "a::<impl b::C for D>::e"),
        ("a::{{closure}}::{{synthetic}}", "a::{closure}"),
        ("sqlite3_step", "sqlite3_step"),
    ] {
        assert_eq!(demangle(symbol), name);
    }
}

#[test]
fn a_body_is_named_by_its_callers_type_argument_unless_several_fit() {
    let handler = "call<fn(u8) -> shop::save::{async_fn_env#0}, shop::save::{async_fn_env#0}>";
    assert_eq!(of_body("{async_fn#0}", handler).unwrap(), "shop::save::{closure}");
    let block = "poll<shop::main::{async_block#0}::{async_block_env#1}>";
    assert_eq!(of_body("{async_block#1}", block).unwrap(), "shop::main::{closure}::{closure}");
    assert_eq!(of_body("{async_fn#0}", "poll<a::{async_fn_env#0}, b::{async_fn_env#0}>"), None);
    assert_eq!(of_body("save", handler), None);
}
