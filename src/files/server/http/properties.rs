//! What a PROPFIND asks for, and the XML of its answer.

use std::fmt::Write;

use quick_xml::NsReader;
use quick_xml::escape::{escape, unescape};
use quick_xml::events::Event;
use quick_xml::name::ResolveResult;

use super::Refusal;
use super::conditions::{etag, http_date};
use crate::files::store::Description;

/// The limit on a PROPFIND's body, and on the names in it that each entry of the answer repeats.
pub(super) const LONGEST_QUERY: usize = 16 * 1024;

const KNOWN: [&str; 4] = ["resourcetype", "getlastmodified", "getcontentlength", "getetag"];

#[derive(Default)]
pub(super) struct Query {
    /// Which of the known properties were asked for by name. `None` asks for all that there are.
    named: Option<[bool; KNOWN.len()]>,
    /// The others that were, as empty elements.
    unknown: String,
    names_only: bool,
}

impl Query {
    /// An empty body asks for everything.
    pub(super) fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let text = str::from_utf8(body).map_err(malformed)?;
        let (mut reader, mut query) = (NsReader::from_str(text), Self::default());
        reader.config_mut().expand_empty_elements = true;
        let (mut depth, mut in_prop, mut has_root) = (0, false, false);
        loop {
            let (namespace, element) = match reader.read_resolved_event().map_err(malformed)? {
                (ResolveResult::Unknown(_), _) => {
                    return Err(malformed("a prefix is not declared"));
                }
                (ResolveResult::Bound(namespace), Event::Start(element)) => (namespace.0, element),
                (ResolveResult::Unbound, Event::Start(element)) => ("", element),
                (_, Event::End(_)) => {
                    depth -= 1;
                    continue;
                }
                (_, Event::Eof) if depth == 0 && (has_root || text.trim().is_empty()) => {
                    return Ok(query);
                }
                (_, Event::Eof) => return Err(malformed("it ends too soon")),
                _ => continue,
            };
            match (depth, namespace, element.local_name().into_inner()) {
                (0, "DAV:", "propfind") => has_root = true,
                (0, ..) => return Err(malformed("its root is not `propfind`, in `DAV:`")),
                (1, _, name) => {
                    in_prop = (namespace, name) == ("DAV:", "prop");
                    query.names_only |= (namespace, name) == ("DAV:", "propname");
                }
                (2, _, name) if in_prop => query.add(namespace, name)?,
                _ => {}
            }
            depth += 1;
        }
    }

    fn add(&mut self, namespace: &str, name: &str) -> Result<(), Refusal> {
        let named = self.named.get_or_insert_default();
        if let Some(index) = KNOWN.iter().position(|&known| (namespace, name) == ("DAV:", known)) {
            named[index] = true;
            return Ok(());
        }
        // The parser lets through more than XML allows, and these go back into the answer.
        let namespace = unescape(namespace).map_err(malformed)?;
        if !name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            || !name.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it))
            || namespace.contains(char::is_control)
        {
            return Err(malformed("a property's name is not valid"));
        }
        let _ = write!(self.unknown, r#"<{name} xmlns="{}"/>"#, escape(namespace));
        if self.unknown.len() > LONGEST_QUERY {
            return Err(malformed(format!("the names in it may have {LONGEST_QUERY} bytes")));
        }
        Ok(())
    }

    /// Adds an entry's `response` element.
    pub(super) fn answer(&self, xml: &mut String, href: &str, entry: &Description) {
        let date = http_date(entry.modified_unix_ms);
        let values = [
            Some(if entry.is_folder { "<D:collection/>" } else { "" }.to_owned()),
            date.to_str().ok().map(str::to_owned),
            (!entry.is_folder).then(|| entry.size.to_string()),
            (!entry.is_folder).then(|| etag(entry.version)),
        ];
        let (mut found, mut missing) = (String::new(), self.unknown.clone());
        for (index, (name, value)) in KNOWN.into_iter().zip(values).enumerate() {
            let _ = match (self.named.map(|named| named[index]), value) {
                (Some(false), _) | (None, None) => Ok(()),
                (_, Some(_)) if self.names_only => write!(found, "<D:{name}/>"),
                (_, Some(value)) => write!(found, "<D:{name}>{value}</D:{name}>"),
                (_, None) => write!(missing, "<D:{name}/>"),
            };
        }
        let _ = write!(xml, "<D:response><D:href>{href}</D:href>");
        for (properties, status) in [(found, "200 OK"), (missing, "404 Not Found")] {
            if !properties.is_empty() {
                let _ = write!(
                    xml,
                    "<D:propstat><D:prop>{properties}</D:prop>\
                     <D:status>HTTP/1.1 {status}</D:status></D:propstat>"
                );
            }
        }
        xml.push_str("</D:response>\n");
    }
}

fn malformed(why: impl std::fmt::Display) -> Refusal {
    Refusal::invalid(format!("cannot read the PROPFIND's XML: {why}"))
}
