//! What a change may ask for that the store cannot honour. Each narrows the request, or changes the meaning
//! of its body. To ignore one would do more than the client meant, so it is refused.

use hyper::StatusCode;
use hyper::header::{CONTENT_ENCODING, HeaderName, TRANSFER_ENCODING};

use super::{Exchange, Refusal};

const WHOLE_FILES: &str = "the store changes only whole files";

/// Each header, and why not.
const HEADERS: [(&str, &str); 6] = [
    ("If", "the store has no locks; use `If-Match`"),
    ("If-Range", WHOLE_FILES),
    ("Range", WHOLE_FILES),
    ("Content-Range", WHOLE_FILES),
    ("X-Update-Range", WHOLE_FILES),
    ("OC-Chunked", WHOLE_FILES),
];

/// With two of one of these, there is no telling which is meant.
const SINGLE: [&str; 4] = ["Destination", "Overwrite", "Depth", "If-Unmodified-Since"];

impl Exchange<'_> {
    pub(super) fn refuse_unsupported(&self) -> Result<(), Refusal> {
        let headers = &self.head.headers;
        if self.head.uri.query().is_some() {
            return Err(Refusal::invalid("a change takes no query; in a name, write `?` as `%3F`"));
        }
        for header in headers.keys() {
            let is_it = |name: &str| name.eq_ignore_ascii_case(header.as_str());
            if let Some((name, why)) = HEADERS.iter().find(|(name, _)| is_it(name)) {
                return Err(Refusal::invalid(format!("`{name}` cannot be obeyed: {why}")));
            }
            if let Some(name) = SINGLE.iter().find(|name| is_it(name))
                && headers.get_all(header).iter().count() > 1
            {
                return Err(Refusal::invalid(format!("`{name}` is given more than once")));
            }
        }
        let is_only = |name: HeaderName, plain: &str| {
            headers
                .get_all(name)
                .iter()
                .all(|it| it.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
        };
        if !is_only(CONTENT_ENCODING, "identity") || !is_only(TRANSFER_ENCODING, "chunked") {
            let why = "a body is stored and served as it is sent, so it cannot have an encoding";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        Ok(())
    }
}
