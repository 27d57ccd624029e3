//! Making tokens: templates, and compile errors.

use proc_macro::{Delimiter, Group, Literal, Span, TokenStream, TokenTree};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A message for the user, and the code that it points at.
pub(crate) struct Error(Span, String);

impl Error {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self(span, message.into())
    }
}

impl From<Error> for TokenStream {
    fn from(Error(span, message): Error) -> Self {
        let message = TokenTree::from(Literal::string(&message)).into();
        fill_at(span, "::core::compile_error! { $ }", [message])
    }
}

/// Parses `template`, and puts the next of `parts` in place of each `$`. The template's own
/// variables are hidden from the parts.
pub(crate) fn fill<const N: usize>(template: &str, parts: [TokenStream; N]) -> TokenStream {
    fill_at(Span::mixed_site(), template, parts)
}

/// Likewise, and what the compiler has to say about the template's own tokens points at `span`.
pub(crate) fn fill_at<const N: usize>(
    span: Span,
    template: &str,
    parts: [TokenStream; N],
) -> TokenStream {
    substitute(template.parse().expect("a valid template"), span, &mut parts.into_iter())
}

fn substitute(
    template: TokenStream,
    span: Span,
    parts: &mut impl Iterator<Item = TokenStream>,
) -> TokenStream {
    let mut filled = TokenStream::new();
    for mut token in template {
        if is(&token, "$") {
            filled.extend(parts.next().expect("a part for each `$`"));
            continue;
        }
        if let TokenTree::Group(group) = &token {
            token = Group::new(group.delimiter(), substitute(group.stream(), span, parts)).into();
        }
        token.set_span(span);
        filled.extend([token]);
    }
    filled
}

/// Whether `token` is this word or sign.
pub(crate) fn is(token: &TokenTree, text: &str) -> bool {
    matches!(token, TokenTree::Ident(_) | TokenTree::Punct(_)) && token.to_string() == text
}

/// Takes a token out of the invisible group in which `macro_rules!` passes a fragment on.
pub(crate) fn unwrapped(token: &TokenTree) -> TokenTree {
    if let TokenTree::Group(group) = token
        && group.delimiter() == Delimiter::None
        && let [only] = &*Vec::from_iter(group.stream())
    {
        return unwrapped(only);
    }
    token.clone()
}
