//! What the store should do with one request at a time.

use std::collections::BTreeMap;

use super::client::FILE_SIZE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Native,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Get(String),
    Put(String, Contents, Condition),
    Delete(String, Condition),
    MakeFolder(String),
    Move { from: String, to: String, overwrite: bool },
    Copy { from: String, to: String, overwrite: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    None,
    Absent,
    /// The name has the file that this client last fetched over HTTP.
    Fetched,
}

pub type Contents = usize;

/// The request that made a file, and which of that request's files it is.
type Version = (usize, usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entry {
    Folder,
    File(Contents, Version),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Map {
    entries: BTreeMap<String, Entry>,
    /// By client.
    fetched: BTreeMap<usize, Version>,
}

/// A request, and what else its outcome depends on.
pub struct Request<'a> {
    pub client: usize,
    /// No other request of the round has it.
    pub number: usize,
    pub protocol: Protocol,
    pub operation: &'a Operation,
    pub bound: Option<usize>,
}

/// The status over HTTP, and over our own protocol.
type Statuses = (&'static str, &'static str);

const CREATED: Statuses = ("201", "OK");
const DONE: Statuses = ("204", "OK");
const MISSING: Statuses = ("404", "NOT_FOUND");
const CONFLICT: Statuses = ("409", "INVALID");
const FALSE: Statuses = ("412", "EXISTS");

fn holds(folder: &str, name: &str) -> bool {
    name.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn above(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(at, _)| &name[..at])
}

impl Map {
    /// Carries a request out, and gives its answer: a status, or a file's contents.
    pub fn apply(&mut self, request: &Request<'_>) -> String {
        let is_http = request.protocol == Protocol::Http;
        let (http, native) = match request.operation {
            Operation::Get(name) => match self.entries.get(name) {
                None => MISSING,
                Some(Entry::Folder) => ("folder", "INVALID"),
                Some(&Entry::File(contents, version)) => {
                    if is_http {
                        self.fetched.insert(request.client, version);
                    }
                    return format!("file {contents}");
                }
            },
            Operation::Put(name, ..) if self.is_folder(name) || self.is_under_a_file(name) => {
                CONFLICT
            }
            Operation::Put(name, _, condition) | Operation::Delete(name, condition)
                if !self.meets(*condition, name, request.client) =>
            {
                FALSE
            }
            Operation::Put(name, contents, _) => {
                self.insert(name, Entry::File(*contents, (request.number, 0)))
            }
            Operation::Delete(name, _) => match self.beneath(name).len() {
                0 => MISSING,
                2.. if !is_http => CONFLICT,
                _ => {
                    self.remove(name);
                    DONE
                }
            },
            Operation::MakeFolder(name) => match self.entries.get(name) {
                _ if self.is_under_a_file(name) || is_http && !self.has_parent(name) => CONFLICT,
                Some(Entry::Folder) => ("405", "OK"),
                Some(Entry::File(..)) => ("405", "INVALID"),
                None => self.insert(name, Entry::Folder),
            },
            Operation::Move { from, to, overwrite } | Operation::Copy { from, to, overwrite } => {
                self.transfer(request, from, to, *overwrite)
            }
        };
        if is_http { http } else { native }.to_owned()
    }

    fn transfer(
        &mut self,
        request: &Request<'_>,
        from: &str,
        to: &str,
        overwrite: bool,
    ) -> Statuses {
        let is_http = request.protocol == Protocol::Http;
        let is_copy = matches!(request.operation, Operation::Copy { .. });
        let (source, is_taken) = (self.beneath(from), self.entries.contains_key(to));
        let size = FILE_SIZE * source.iter().filter(|(_, entry)| *entry != Entry::Folder).count();
        let may_replace = overwrite && (is_http || !self.is_folder(from) && !self.is_folder(to));
        if source.is_empty() {
            return MISSING;
        } else if self.is_under_a_file(to) || is_http && !self.has_parent(to) {
            return CONFLICT;
        } else if holds(from, to) || holds(to, from) {
            return ("403", "DENIED");
        } else if is_taken && !may_replace {
            return FALSE;
        } else if is_copy && request.bound.is_some_and(|bound| 2 * size > bound) {
            return ("507", "NO_SPACE");
        }
        self.remove(to);
        if !is_copy {
            self.remove(from);
        }
        for (index, (name, mut entry)) in source.into_iter().enumerate() {
            if is_copy && let Entry::File(_, version) = &mut entry {
                *version = (request.number, index);
            }
            self.insert(&format!("{to}{}", &name[from.len()..]), entry);
        }
        if is_taken { DONE } else { CREATED }
    }

    /// The maps that the eviction of one file could leave.
    pub fn less_a_file(&self) -> impl Iterator<Item = Self> {
        self.less_one(|name| !self.is_folder(name))
    }

    /// The same for the removal of an empty folder.
    pub fn less_an_empty_folder(&self) -> impl Iterator<Item = Self> {
        self.less_one(|name| self.is_folder(name) && self.beneath(name).len() == 1)
    }

    fn less_one(&self, may_go: impl Fn(&str) -> bool) -> impl Iterator<Item = Self> {
        self.entries.keys().filter(move |name| may_go(name)).map(|name| {
            let mut rest = self.clone();
            rest.entries.remove(name);
            rest
        })
    }

    fn meets(&self, condition: Condition, name: &str, client: usize) -> bool {
        match (condition, self.entries.get(name)) {
            (Condition::None, _) | (Condition::Absent, None) => true,
            (Condition::Fetched, Some(Entry::File(_, it))) => self.fetched.get(&client) == Some(it),
            _ => false,
        }
    }

    fn is_folder(&self, name: &str) -> bool {
        self.entries.get(name) == Some(&Entry::Folder)
    }

    fn is_under_a_file(&self, name: &str) -> bool {
        above(name).any(|name| matches!(self.entries.get(name), Some(Entry::File(..))))
    }

    fn has_parent(&self, name: &str) -> bool {
        above(name).all(|name| self.is_folder(name))
    }

    /// With `top` itself.
    fn beneath(&self, top: &str) -> Vec<(String, Entry)> {
        let inside = self.entries.iter().filter(|(name, _)| holds(top, name));
        Vec::from_iter(inside.map(|(name, entry)| (name.clone(), *entry)))
    }

    fn remove(&mut self, top: &str) {
        self.entries.retain(|name, _| !holds(top, name));
    }

    /// It makes the folders above.
    fn insert(&mut self, name: &str, entry: Entry) -> Statuses {
        self.entries.extend(above(name).map(|folder| (folder.to_owned(), Entry::Folder)));
        if self.entries.insert(name.to_owned(), entry).is_some() { DONE } else { CREATED }
    }
}
