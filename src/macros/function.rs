//! The function under the attribute. Only its outline is read: the compiler judges the rest.

use proc_macro::{Delimiter, Group, Span, TokenStream, TokenTree};

use crate::Role;
use crate::tokens::{Error, Result, fill, is, unwrapped};

pub(crate) struct Function {
    /// Everything before the body, but for `async`.
    signature: Vec<TokenTree>,
    body: Group,
}

impl Function {
    pub(crate) fn parse(item: TokenStream, role: Role) -> Result<Self> {
        let mut signature = Vec::from_iter(item);
        let body = signature.pop().as_ref().map(unwrapped);
        let keyword = signature.iter().position(|token| is(token, "fn"));
        let (keyword, body) = match (keyword, body) {
            (Some(at), Some(TokenTree::Group(body))) if body.delimiter() == Delimiter::Brace => {
                (at, body)
            }
            _ => {
                let message = "this attribute goes on an `async fn` that has a body";
                return Err(Error::new(Span::call_site(), message));
            }
        };
        let (before, after) = signature.split_at(keyword);
        let Some(asyncness) = before.iter().position(|token| is(token, "async")) else {
            return Err(Error::new(after[0].span(), "the function must be `async`"));
        };
        if let [_, name, TokenTree::Group(arguments), ..] = after
            && role == Role::Main
            && is(name, "main")
            && !arguments.stream().is_empty()
        {
            return Err(Error::new(arguments.span(), "`main` takes no arguments"));
        }
        if role == Role::Test
            && let Some(attribute) = before.iter().find(|token| is_test_attribute(token))
        {
            return Err(Error::new(attribute.span(), "this is a test already: remove `#[test]`"));
        }
        signature.remove(asyncness);
        Ok(Self { signature, body })
    }

    /// The same function without `async`, whose body is run by `runtime`'s `block_on`.
    pub(crate) fn run_on(self, runtime: TokenStream, role: Role) -> TokenStream {
        // Attributes such as `#![allow(..)]` stay at the top of the function.
        let mut statements = Vec::from_iter(self.body.stream());
        let inner = statements.chunks_exact(3).take_while(|it| is(&it[0], "#") && is(&it[1], "!"));
        let inner = statements.drain(..3 * inner.count()).collect();

        let block = self.braces(statements.into_iter().collect());
        let body = self.braces(fill("$ $.block_on(async $)", [inner, runtime, block]));
        // `#[test]` comes after the function's other attributes, which may want to see it or to
        // make several tests of it.
        let mut signature = self.signature;
        let attributes = signature.chunks_exact(2).take_while(|pair| is(&pair[0], "#")).count();
        let attributes = signature.drain(..2 * attributes).collect();
        let test = fill(if role == Role::Test { "#[::core::prelude::v1::test]" } else { "" }, []);
        fill("$ $ $ $", [attributes, test, signature.into_iter().collect(), body])
    }

    /// A block that stands where the body did.
    fn braces(&self, contents: TokenStream) -> TokenStream {
        let mut block = Group::new(Delimiter::Brace, contents);
        block.set_span(self.body.span());
        TokenTree::from(block).into()
    }
}

fn is_test_attribute(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(it) if it.stream().to_string() == "test")
}
