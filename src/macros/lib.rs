//! Attributes that run an `async fn` on a runtime. Use them through `overspill`, which has their docs.

mod function;
mod options;
mod runtimes;
mod tokens;

use proc_macro::TokenStream;

use function::Function;
use options::Options;
use tokens::{Result, fill};

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(options, item, Role::Main, runtimes::overspill)
}

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(options, item, Role::Test, runtimes::overspill)
}

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn tokio_main(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(options, item, Role::Main, runtimes::tokio)
}

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn tokio_test(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(options, item, Role::Test, runtimes::tokio)
}

#[allow(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn renamed_test(options: TokenStream, item: TokenStream) -> TokenStream {
    let attribute = Options::parse(options).and_then(runtimes::renamed_test);
    fill("$ $", [attribute.unwrap_or_else(TokenStream::from), item])
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Main,
    Test,
}

/// `builder` turns the options into an expression that builds a runtime.
fn expand(
    options: TokenStream,
    item: TokenStream,
    role: Role,
    builder: fn(Options, Role) -> Result<TokenStream>,
) -> TokenStream {
    let function = match Function::parse(item.clone(), role) {
        Ok(function) => function,
        // The item stays, so that its users do not add errors of their own.
        Err(error) => return fill("$ $", [error.into(), item]),
    };
    let runtime = match Options::parse(options).and_then(|options| builder(options, role)) {
        Ok(builder) => fill("$.expect(\"cannot build the runtime\")", [builder]),
        Err(error) => fill("{ $ }", [error.into()]),
    };
    function.run_on(runtime, role)
}
