//! From options to a builder, for each of the two runtimes.

use proc_macro::{Literal, Span, TokenStream, TokenTree};

use crate::Role;
use crate::options::Options;
use crate::tokens::{Result, fill, fill_at};

/// Builds an `overspill::Runtime`.
pub(crate) fn overspill(mut options: Options, role: Role) -> Result<TokenStream> {
    let mut builder = fill("$::Runtime::builder()", [crate_path(&mut options)?]);
    match (options.take("workers"), options.take("worker_threads")) {
        (Some(_), Some(alias)) => return Err(alias.error("is another name for `workers`")),
        (Some(it), None) | (None, Some(it)) => {
            builder.extend(it.fill(".workers($)", [it.count()?]))
        }
        (None, None) => {}
    }
    builder.extend(strictness(&mut options, role)?);
    for name in ["start_paused", "tokio"] {
        if let Some(flag) = options.take_flag(name)? {
            builder.extend(flag.fill(&format!(".{name}(true)"), []));
        }
    }
    if let Some(flavor) = options.take("flavor") {
        return Err(flavor.error("is for `overspill::tokio`; for one worker, write `workers = 1`"));
    }
    options.finish("`workers`, `strict`, `start_paused`, `tokio` and `crate`")?;
    builder.extend(fill(".build()", []));
    Ok(builder)
}

/// Builds a guarded tokio runtime, with the defaults and rules of tokio's own attributes.
pub(crate) fn tokio(mut options: Options, role: Role) -> Result<TokenStream> {
    let (is_multi_thread, build) = match options.take("flavor") {
        None => (role == Role::Main, ".build()"),
        Some(flavor) => match &*flavor.string()? {
            "multi_thread" => (true, ".build()"),
            "current_thread" => (false, ".build()"),
            "local" => (false, ".build_local()"),
            _ => {
                return Err(
                    flavor.error("must be \"multi_thread\", \"current_thread\" or \"local\"")
                );
            }
        },
    };
    let new = if is_multi_thread { "new_multi_thread" } else { "new_current_thread" };
    let mut builder = fill(&format!("$::tokio::Builder::{new}()"), [crate_path(&mut options)?]);
    for name in ["worker_threads", "spares"] {
        let Some(it) = options.take(name) else { continue };
        if !is_multi_thread {
            return Err(it.error("needs `flavor = \"multi_thread\"`"));
        }
        let value = if name == "spares" { it.expression()? } else { it.count()? };
        builder.extend(it.fill(&format!(".{name}($)"), [value]));
    }
    if let Some(paused) = options.take_flag("start_paused")? {
        if is_multi_thread {
            return Err(paused.error("needs `flavor = \"current_thread\"`"));
        }
        builder.extend(paused.fill(".configure(|tokio| { tokio.start_paused(true); })", []));
    }
    builder.extend(fill(".overspill(|ours| ours $)", [strictness(&mut options, role)?]));
    if let Some(name) = options.take("name") {
        builder.extend(name.fill(".configure(|tokio| { tokio.name($); })", [name.expression()?]));
    }
    if let Some(it) = options.take("unhandled_panic") {
        let behavior = match &*it.string()? {
            "ignore" => "Ignore",
            "shutdown_runtime" if !is_multi_thread => "ShutdownRuntime",
            "shutdown_runtime" => return Err(it.error("needs `flavor = \"current_thread\"`")),
            _ => return Err(it.error("must be \"ignore\" or \"shutdown_runtime\"")),
        };
        let call = format!("it.unhandled_panic(::tokio::runtime::UnhandledPanic::{behavior})");
        builder.extend(it.fill(&format!(".configure(|it| {{ {call}; }})"), []));
    }
    options.finish("`flavor`, `worker_threads`, `spares`, `strict`, `start_paused`, `name`, `unhandled_panic` and `crate`")?;
    builder.extend(fill(build, []));
    Ok(builder)
}

/// A call on the builder of our runtime, or nothing.
fn strictness(options: &mut Options, role: Role) -> Result<TokenStream> {
    let call = match options.take_switch("strict")? {
        Some(true) => ".strict(true)",
        None if role == Role::Test => ".strict_from_env()",
        Some(false) | None => "",
    };
    Ok(fill(call, []))
}

/// tokio's own attribute for a test, pointed at a module of the renamed package whose builder is as strict
/// as the options say.
pub(crate) fn renamed_test(mut options: Options) -> Result<TokenStream> {
    let package = options
        .take("crate")
        .map_or_else(|| Ok(fill_at(Span::call_site(), "tokio", [])), |it| it.path())?;
    let module = match options.take_switch("strict")? {
        Some(true) => "strict",
        Some(false) => "lenient",
        None => "by_env",
    };
    let path = TokenTree::from(Literal::string(&format!("{package}::__test::{module}"))).into();
    let template = "#[$::__test::plain::test(crate = $, $)]";
    Ok(fill_at(Span::call_site(), template, [package, path, options.into_tokens()]))
}

fn crate_path(options: &mut Options) -> Result<TokenStream> {
    options.take("crate").map_or_else(|| Ok(fill("::overspill", [])), |it| it.path())
}
