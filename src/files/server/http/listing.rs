//! A folder's entries, as a page or as the answer to PROPFIND. They are read as the client takes them.

use std::fmt::Write;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::vec::IntoIter;

use bytes::Bytes;
use hyper::StatusCode;
use quick_xml::escape::escape;

use super::body::Rest;
use super::conditions::http_date;
use super::properties::{LONGEST_QUERY, Query};
use super::tree::Depth;
use super::upload::RequestBody;
use super::{Answer, Exchange, HttpBody, Refusal, url};
use crate::files::Disk;
use crate::files::server::buffers::Share;
use crate::files::store::{Cursor, Entry, Name, Page, Store};

/// About how much text is made at a time.
const PIECE: usize = 32 * 1024;

/// A page of entries, and that text.
const MEMORY: usize = 2 * Page::MOST_BYTES + 2 * PIECE;

const XML_START: &str =
    "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<D:multistatus xmlns:D=\"DAV:\">\n";
const XML_END: &str = "</D:multistatus>\n";

enum Format {
    Html,
    Xml(Query),
}

struct Listing {
    store: Arc<Store>,
    disk: Disk,
    folder: Name,
    /// The folder's, with its last slash.
    href: String,
    format: Format,
    /// Made, and not yet sent.
    text: String,
    page: IntoIter<Entry>,
    /// The name after which the next page starts, if there is one, and the store's place there.
    next_page: Option<(String, Option<Box<Cursor>>)>,
    _share: Share,
}

impl Exchange<'_> {
    pub(super) async fn list_as_page(&self, folder: Name) -> Answer {
        let title = as_html(&format!("/{}", self.path()?));
        let mut text = format!(
            "<!DOCTYPE html>\n<meta charset=\"utf-8\">\n<title>{title}</title>\n<h1>{title}</h1>\n\
             <table>\n<tr><th>Name<th>Bytes<th>Modified\n"
        );
        if folder.file_name().is_some() {
            let _ = writeln!(text, "<tr><td><a href=\"{}../\">../</a>", self.href(&folder, true));
        }
        Ok(self.list(folder, Format::Html, text).await?.respond("text/html; charset=utf-8"))
    }

    pub(super) async fn find_properties(&self, body: impl RequestBody) -> Answer {
        let (name, depth) = (Name::parse(&self.path()?)?, self.depth()?);
        let (query, _) = self.read(pin!(body), LONGEST_QUERY + 1).await?;
        if query.len() > LONGEST_QUERY {
            let why = format!("a PROPFIND's body may have {LONGEST_QUERY} bytes");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        let (query, found) = (Query::parse(&query)?, self.find(&name, false).await?.description);
        let mut text = XML_START.to_owned();
        query.answer(&mut text, &self.href(&name, found.is_folder), &found);
        let body = match depth {
            Depth::One if found.is_folder => self.list(name, Format::Xml(query), text).await?,
            Depth::Infinity if found.is_folder => {
                let why = "a folder's PROPFIND needs `Depth: 0` or `Depth: 1`";
                return Err(Refusal::new(StatusCode::FORBIDDEN, why));
            }
            _ => HttpBody::text(text + XML_END),
        };
        let mut response = body.respond("application/xml; charset=utf-8");
        *response.status_mut() = StatusCode::MULTI_STATUS;
        Ok(response)
    }

    /// A body that starts with `text`. The first page is read now, so that its error has a status.
    async fn list(&self, folder: Name, format: Format, text: String) -> io::Result<HttpBody> {
        let mut listing = Listing {
            store: self.shared.store.clone(),
            disk: self.shared.disk.urgent(),
            href: self.href(&folder, true),
            folder,
            format,
            text,
            page: IntoIter::default(),
            next_page: Some(Default::default()),
            _share: self.shared.buffers.take(MEMORY)?,
        };
        listing.turn_page().await?;
        Ok(HttpBody::new(listing.rest(), None))
    }
}

impl Listing {
    fn rest(self) -> Rest {
        Rest::Later(Box::pin(self.next()))
    }

    async fn next(mut self) -> io::Result<(Bytes, Rest)> {
        while self.text.len() < PIECE {
            if let Some(entry) = self.page.next() {
                self.add(&entry);
            } else if !self.turn_page().await? {
                let end = if let Format::Html = self.format { "</table>\n" } else { XML_END };
                return Ok(((self.text + end).into(), Rest::Nothing));
            }
        }
        Ok((std::mem::take(&mut self.text).into(), self.rest()))
    }

    /// False if there is no further page.
    async fn turn_page(&mut self) -> io::Result<bool> {
        let Some((after, cursor)) = self.next_page.take() else { return Ok(false) };
        let (store, folder) = (self.store.clone(), self.folder.clone());
        let read = async move { store.list(folder, &after, cursor).await };
        let page = self.disk.clone().drive(read).await?;
        let last = page.entries.last().zip(page.rest);
        self.next_page = last.map(|(last, cursor)| (last.name.clone(), Some(cursor)));
        self.page = page.entries.into_iter();
        Ok(true)
    }

    fn add(&mut self, Entry { name, description: entry }: &Entry) {
        let slash = if entry.is_folder { "/" } else { "" };
        let mut href = self.href.clone();
        href.extend(url::encode(name).chain([slash]));
        if let Format::Xml(query) = &self.format {
            return query.answer(&mut self.text, &href, entry);
        }
        let (name, date) = (as_html(name), http_date(entry.modified_unix_ms));
        let size = if entry.is_folder { String::new() } else { entry.size.to_string() };
        let _ = writeln!(
            self.text,
            "<tr><td><a href=\"{href}\">{name}{slash}</a><td>{size}<td>{}",
            date.to_str().unwrap_or_default()
        );
    }
}

fn as_html(name: &str) -> String {
    escape(name).replace(char::is_control, "\u{fffd}")
}
