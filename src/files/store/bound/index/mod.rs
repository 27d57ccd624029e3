//! The files that a bounded store holds, in the order of their last use. It does no IO.
//!
//! It is a tree, as the store is, so that moving or removing a folder takes the same time whatever is in it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use slab::Slab;

/// Nanoseconds since 1970.
pub(super) type Time = u64;

/// A key of `Index::nodes`.
type Id = usize;

const ROOT: Id = 0;

pub(super) struct Index {
    /// The unit in which the disk is taken. With 0, a file takes just its length, and a folder nothing.
    block: u64,
    /// The files, and the folders that have a file beneath them.
    nodes: Slab<Node>,
    /// The files that may be evicted, least recently used first.
    order: BTreeSet<(Time, Id)>,
    /// Files whose last use has yet to be written to the disk. Some may have gone since.
    unsaved: VecDeque<Id>,
    /// The tops of trees that have been removed, and whose nodes have yet to be freed.
    removed: Vec<Id>,
    /// The number of the latest scan.
    scan: u32,
}

struct Node {
    /// `None` for the root, and for the top of a removed tree.
    parent: Option<Id>,
    name: Arc<OsStr>,
    /// The latest scan during which a file was seen, or a folder was moved.
    seen: u32,
    kind: Kind,
}

enum Kind {
    File(File),
    Folder(Box<Folder>),
}

#[derive(Clone, Copy)]
struct File {
    size: u64,
    used: Time,
    is_evictable: bool,
    is_unsaved: bool,
}

#[derive(Default)]
struct Folder {
    children: BTreeMap<Arc<OsStr>, Id>,
    /// Of all that is beneath it.
    total: Total,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Total {
    /// The files' lengths.
    pub(super) bytes: u64,
    /// What files and folders take of the disk.
    pub(super) space: u64,
    pub(super) files: u64,
}

/// A file that has been taken from one of the index's queues.
pub(super) struct Taken {
    pub(super) path: PathBuf,
    pub(super) size: u64,
    pub(super) used: Time,
}

/// What a file of `size` bytes takes of the disk. Even an empty one takes an inode, and so counts as a block.
pub(super) fn space(size: u64, block: u64) -> u64 {
    size.max(block).checked_next_multiple_of(block).unwrap_or(size)
}

impl Index {
    pub(super) fn new(block: u64) -> Self {
        let mut nodes = Slab::new();
        let kind = Kind::Folder(Box::default());
        nodes.insert(Node { parent: None, name: OsStr::new(".").into(), seen: 0, kind });
        let (order, unsaved) = (BTreeSet::new(), VecDeque::new());
        Self { block, nodes, order, unsaved, removed: Vec::new(), scan: 0 }
    }

    pub(super) fn total(&self) -> Total {
        self.folder(ROOT).map(|root| root.total).unwrap_or_default()
    }

    /// Whether it has a file at `path`, or beneath it.
    pub(super) fn contains(&self, path: &Path) -> bool {
        self.find(path).is_some()
    }

    /// Notes that a file is there. A later use that is already known is kept.
    pub(super) fn record(&mut self, path: &Path, size: u64, used: Time) -> Id {
        let mut file = File { size, used, is_evictable: true, is_unsaved: false };
        if let Some(id) = self.find(path)
            && let Kind::File(old) = self.nodes[id].kind
        {
            (file.used, file.is_unsaved) = (used.max(old.used), old.is_unsaved);
            self.nodes[id].seen = self.scan;
            self.update(id, file);
            return id;
        }
        let name = path.file_name().unwrap_or_default().into();
        let kind = Kind::File(file);
        let id = self.nodes.insert(Node { parent: None, name, seen: self.scan, kind });
        self.order.insert((used, id));
        self.attach(id, path);
        id
    }

    /// Notes a use of the file at `path`, or of all beneath it. A file that no scan has reached yet counts as
    /// empty until one does.
    pub(super) fn touch(&mut self, path: &Path, used: Time) {
        let top = self.find(path).unwrap_or_else(|| self.record(path, 0, used));
        let mut ids = vec![top];
        while let Some(id) = ids.pop() {
            match &self.nodes[id].kind {
                Kind::Folder(folder) => ids.extend(folder.children.values()),
                &Kind::File(old) => {
                    self.update(id, File { used: used.max(old.used), is_unsaved: true, ..old })
                }
            }
        }
    }

    /// Keeps a file counted, but does not offer it for eviction until it is recorded again.
    pub(super) fn pass_over(&mut self, path: &Path, size: u64, used: Time) {
        let id = self.record(path, size, used);
        if let Kind::File(old) = self.nodes[id].kind {
            self.update(id, File { is_evictable: false, ..old });
        }
    }

    /// Forgets the file at `path`, or all beneath it.
    pub(super) fn forget(&mut self, path: &Path) {
        if let Some(id) = self.find(path) {
            self.remove(id);
        }
    }

    /// Follows the rename of a file or a folder, which replaces whatever was at `to`.
    pub(super) fn rename(&mut self, from: &Path, to: &Path) {
        self.forget(to);
        if let Some(id) = self.find(from) {
            self.detach(id);
            self.nodes[id].name = to.file_name().unwrap_or_default().into();
            self.nodes[id].seen = self.scan;
            self.attach(id, to);
        }
    }

    /// The files that were last used before `time`, least recently used first.
    pub(super) fn used_before(&mut self, time: Time) -> impl Iterator<Item = Taken> {
        while self.free_one() {}
        self.order.range(..(time, 0)).filter_map(|&(_, id)| self.describe(id))
    }

    /// The file that has waited longest for its last use to be written to the disk.
    pub(super) fn take_unsaved(&mut self) -> Option<Taken> {
        loop {
            let id = self.unsaved.pop_front()?;
            if let Some(Node { kind: Kind::File(file), .. }) = self.nodes.get_mut(id)
                && std::mem::take(&mut file.is_unsaved)
                && let Some(taken) = self.describe(id)
            {
                return Some(taken);
            }
        }
    }

    pub(super) fn begin_scan(&mut self) {
        self.scan = self.scan.wrapping_add(1);
    }

    /// Forgets the files that have not been recorded since the scan began. A folder that has moved meanwhile
    /// may have passed the scan by, so it is left as it is.
    pub(super) fn forget_unseen(&mut self) {
        let mut ids = vec![ROOT];
        while let Some(id) = ids.pop() {
            match &self.nodes[id].kind {
                _ if id != ROOT && self.nodes[id].seen == self.scan => {}
                Kind::Folder(folder) => ids.extend(folder.children.values()),
                Kind::File(_) => self.remove(id),
            }
        }
    }

    /// Frees a node of a removed tree. Returns whether there was one.
    pub(super) fn free_one(&mut self) -> bool {
        let Some(id) = self.removed.pop() else { return false };
        match self.nodes.remove(id).kind {
            Kind::File(file) => _ = self.order.remove(&(file.used, id)),
            Kind::Folder(folder) => {
                for child in folder.children.into_values() {
                    self.nodes[child].parent = None;
                    self.removed.push(child);
                }
            }
        }
        true
    }

    fn folder(&self, id: Id) -> Option<&Folder> {
        if let Kind::Folder(folder) = &self.nodes[id].kind { Some(folder) } else { None }
    }

    fn folder_mut(&mut self, id: Id) -> &mut Folder {
        match &mut self.nodes[id].kind {
            Kind::Folder(folder) => folder,
            Kind::File(_) => unreachable!("only a folder is a parent"),
        }
    }

    fn child(&self, id: Id, name: &OsStr) -> Option<Id> {
        self.folder(id)?.children.get(name).copied()
    }

    fn find(&self, path: &Path) -> Option<Id> {
        path.iter().skip(1).try_fold(ROOT, |id, name| self.child(id, name))
    }

    /// `None` if it is in a removed tree.
    fn describe(&self, id: Id) -> Option<Taken> {
        let Kind::File(File { size, used, .. }) = self.nodes[id].kind else { return None };
        let ids = Vec::from_iter(std::iter::successors(Some(id), |&id| self.nodes[id].parent));
        let path = ids.iter().rev().map(|&id| &*self.nodes[id].name).collect();
        (ids.last() == Some(&ROOT)).then_some(Taken { path, size, used })
    }

    /// What the node adds to each folder above it.
    fn weight(&self, id: Id) -> Total {
        match &self.nodes[id].kind {
            Kind::File(file) => {
                Total { bytes: file.size, space: space(file.size, self.block), files: 1 }
            }
            Kind::Folder(folder) => {
                Total { space: folder.total.space.wrapping_add(self.block), ..folder.total }
            }
        }
    }

    /// Applies the node's weight to the folders above it. The sums wrap, since sparse files can add up to any size.
    fn weigh(&mut self, id: Id, apply: fn(u64, u64) -> u64) {
        let (weight, mut above) = (self.weight(id), self.nodes[id].parent);
        while let Some(parent) = above {
            let total = &mut self.folder_mut(parent).total;
            total.bytes = apply(total.bytes, weight.bytes);
            total.space = apply(total.space, weight.space);
            total.files = apply(total.files, weight.files);
            above = self.nodes[parent].parent;
        }
    }

    fn update(&mut self, id: Id, new: File) {
        let Kind::File(old) = self.nodes[id].kind else { return };
        if (old.used, old.is_evictable) != (new.used, new.is_evictable) {
            self.order.remove(&(old.used, id));
            if new.is_evictable {
                self.order.insert((new.used, id));
            }
        }
        if new.is_unsaved && !old.is_unsaved {
            self.unsaved.push_back(id);
        }
        self.weigh(id, u64::wrapping_sub);
        self.nodes[id].kind = Kind::File(new);
        self.weigh(id, u64::wrapping_add);
    }

    /// Puts a node at `path`, in place of whatever is in the way.
    fn attach(&mut self, id: Id, path: &Path) {
        let mut parent = ROOT;
        for name in path.parent().unwrap_or(path).iter().skip(1) {
            parent = match self.child(parent, name).filter(|&id| self.folder(id).is_some()) {
                Some(folder) => folder,
                None => {
                    let (seen, kind) = (self.scan.wrapping_sub(1), Kind::Folder(Box::default()));
                    let new =
                        self.nodes.insert(Node { parent: None, name: name.into(), seen, kind });
                    self.link(new, parent);
                    new
                }
            };
        }
        self.link(id, parent);
    }

    fn link(&mut self, id: Id, parent: Id) {
        let name = self.nodes[id].name.clone();
        if let Some(replaced) = self.folder_mut(parent).children.insert(name, id) {
            self.weigh(replaced, u64::wrapping_sub);
            self.nodes[replaced].parent = None;
            self.removed.push(replaced);
        }
        self.nodes[id].parent = Some(parent);
        self.weigh(id, u64::wrapping_add);
    }

    /// Takes a node out of the tree, and frees the folders that this empties.
    fn detach(&mut self, id: Id) {
        let mut leaving = id;
        while let Some(parent) = self.nodes[leaving].parent {
            self.weigh(leaving, u64::wrapping_sub);
            self.nodes[leaving].parent = None;
            let name = self.nodes[leaving].name.clone();
            if leaving != id {
                self.nodes.remove(leaving);
            }
            let siblings = &mut self.folder_mut(parent).children;
            siblings.remove(&name);
            if !siblings.is_empty() {
                break;
            }
            leaving = parent;
        }
    }

    /// A file is freed at once. What was in a folder is freed later.
    fn remove(&mut self, id: Id) {
        self.detach(id);
        self.removed.push(id);
        if self.folder(id).is_none() {
            self.free_one();
        }
    }
}

#[cfg(test)]
mod tests;
