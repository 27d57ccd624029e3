//! An attribute's options: `name` or `name = value`, with commas between.

use proc_macro::{Span, TokenStream, TokenTree};

use crate::tokens::{Error, Result, fill_at, is, unwrapped};

/// The options that have not been taken yet.
pub(crate) struct Options(Vec<Setting>);

pub(crate) struct Setting {
    name: String,
    span: Span,
    value: Vec<TokenTree>,
}

impl Options {
    pub(crate) fn parse(options: TokenStream) -> Result<Self> {
        let tokens: Vec<_> = options.into_iter().map(|token| unwrapped(&token)).collect();
        let mut settings = Vec::<Setting>::new();
        for tokens in tokens.split(|token| is(token, ",")) {
            let (name, value) = match tokens {
                [] => continue,
                [TokenTree::Ident(name)] => (name, Vec::new()),
                [TokenTree::Ident(name), sign, _, ..] if is(sign, "=") => {
                    (name, tokens[2..].into())
                }
                [first, ..] => return Err(Error::new(first.span(), "expected `name = value`")),
            };
            let setting = Setting { name: name.to_string(), span: name.span(), value };
            if settings.iter().any(|earlier| earlier.name == setting.name) {
                return Err(setting.error("is given twice"));
            }
            settings.push(setting);
        }
        Ok(Self(settings))
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<Setting> {
        self.0.iter().position(|setting| setting.name == name).map(|at| self.0.remove(at))
    }

    /// Takes an option that is on or off, and gives it only if it is on.
    pub(crate) fn take_flag(&mut self, name: &str) -> Result<Option<Setting>> {
        let Some(setting) = self.take(name) else { return Ok(None) };
        Ok(setting.is_on()?.then_some(setting))
    }

    /// Takes an option that is on, off, or not given.
    pub(crate) fn take_switch(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name).map(|setting| setting.is_on()).transpose()
    }

    /// Whatever is left, for another attribute.
    pub(crate) fn into_tokens(self) -> TokenStream {
        let tokens = |it: Setting| {
            let sign = if it.value.is_empty() { "" } else { "=" };
            fill_at(it.span, &format!("{} {sign} $,", it.name), [it.value.into_iter().collect()])
        };
        self.0.into_iter().map(tokens).collect()
    }

    /// Refuses whatever is left.
    pub(crate) fn finish(self, known: &str) -> Result<()> {
        let unknown = |it: &Setting| Err(it.error(&format!("is not an option: there are {known}")));
        self.0.first().map_or(Ok(()), unknown)
    }
}

impl Setting {
    pub(crate) fn error(&self, complaint: &str) -> Error {
        Error::new(self.span, format!("`{}` {complaint}", self.name))
    }

    /// Fills in a template whose errors, such as a method that needs a feature, point at this option.
    pub(crate) fn fill<const N: usize>(
        &self,
        template: &str,
        parts: [TokenStream; N],
    ) -> TokenStream {
        fill_at(Span::mixed_site().located_at(self.span), template, parts)
    }

    /// The value, as any expression.
    pub(crate) fn expression(&self) -> Result<TokenStream> {
        if self.value.is_empty() {
            return Err(self.error("needs a value"));
        }
        Ok(self.value.iter().cloned().collect())
    }

    /// The value, as a number that is not zero. The compiler checks what is not a literal.
    pub(crate) fn count(&self) -> Result<TokenStream> {
        match &*self.text() {
            "0" => Err(self.error("must be at least 1")),
            text if text.starts_with('"') => Err(self.error("must be a number")),
            _ => self.expression(),
        }
    }

    /// The value, without its quotes.
    pub(crate) fn string(&self) -> Result<String> {
        let text = self.text();
        let inside = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        inside.map(str::to_owned).ok_or_else(|| self.error("must be a string"))
    }

    /// The value, as a path in a string.
    pub(crate) fn path(&self) -> Result<TokenStream> {
        let path = self.string()?;
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        if !path.strip_prefix("::").unwrap_or(&path).split("::").all(is_name) {
            return Err(self.error("must be a path, such as \"my_runtime\""));
        }
        Ok(fill_at(self.value[0].span(), &path, []))
    }

    fn is_on(&self) -> Result<bool> {
        match &*self.text() {
            "" | "true" => Ok(true),
            "false" => Ok(false),
            _ => Err(self.error("must be `true` or `false`")),
        }
    }

    fn text(&self) -> String {
        self.value.iter().map(TokenTree::to_string).collect()
    }
}
