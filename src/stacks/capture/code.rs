//! The process's machine code, with its unwind tables and symbols, loaded as addresses call for them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, ParsedEhFrameHdr, UnwindSection};

use super::symbols::Symbols;
use crate::stacks::{Frame, Origin};
use crate::sys::inspect::Image;

/// Addresses whose frames are remembered. Samples of computing threads bring ever new ones.
const MOST_REMEMBERED: usize = 4096;
/// How long symbols stay after their last use. It doubles each time that they are freed, so that a
/// program which keeps needing them does not keep loading them.
const FIRST_LINGER: Duration = Duration::from_secs(1);
const LONGEST_LINGER: Duration = Duration::from_secs(60);

pub(super) type Bytes = gimli::EndianSlice<'static, NativeEndian>;
pub(super) type Row = gimli::UnwindTableRow<usize>;
pub(super) type Context = gimli::UnwindContext<usize>;

pub(super) struct Code {
    modules: Vec<Module>,
    frames: BTreeMap<u64, Vec<Frame>>,
    /// When symbols were last needed, if any are loaded.
    last_lookup: Option<Instant>,
    linger: Duration,
}

struct Module {
    image: Image,
    tables: Option<Tables>,
    symbols: Option<Box<Symbols>>,
}

struct Tables {
    index: ParsedEhFrameHdr<Bytes>,
    section: EhFrame<Bytes>,
    bases: BaseAddresses,
}

/// A function, as the unwind tables know it.
pub(super) struct Function {
    pub(super) start: u64,
    pub(super) code: &'static [u8],
    entry: gimli::FrameDescriptionEntry<Bytes>,
    section: EhFrame<Bytes>,
    bases: BaseAddresses,
}

impl Code {
    pub(super) const fn new() -> Self {
        Self {
            modules: Vec::new(),
            frames: BTreeMap::new(),
            last_lookup: None,
            linger: FIRST_LINGER,
        }
    }

    /// When the symbols should be freed, if any are loaded.
    pub(super) fn symbols_expire(&self) -> Option<Instant> {
        self.last_lookup.map(|at| at + self.linger)
    }

    /// The frames that have been looked up stay.
    pub(super) fn free_symbols(&mut self) {
        for module in &mut self.modules {
            module.symbols = None;
        }
        self.last_lookup = None;
        self.linger = LONGEST_LINGER.min(2 * self.linger);
    }

    pub(super) fn forget(&mut self) {
        self.free_symbols();
        self.frames.clear();
        self.linger = FIRST_LINGER;
    }

    fn module(&mut self, address: u64) -> Option<&mut Module> {
        if !self.modules.iter().any(|module| module.image.contains(address)) {
            let image = Image::containing(address)?;
            self.modules.push(Module { tables: Tables::of(&image), image, symbols: None });
        }
        self.modules.iter_mut().find(|module| module.image.contains(address))
    }

    pub(super) fn bytes<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        self.module(address)?.image.bytes(address)?.first_chunk().copied()
    }

    pub(super) fn pointer(&mut self, address: u64) -> Option<u64> {
        self.module(address)?.image.pointer(address)
    }

    pub(super) fn function(&mut self, address: u64) -> Option<Function> {
        let Module { image, tables, .. } = self.module(address)?;
        let Tables { index, section, bases } = tables.as_ref()?;
        let entry =
            index.table()?.fde_for_address(section, bases, address, EhFrame::cie_from_offset);
        let entry = entry.ok()?;
        let start = entry.initial_address();
        let code = image.bytes(start)?.get(..entry.len() as usize)?;
        Some(Function { start, code, entry, section: *section, bases: bases.clone() })
    }

    /// The function at an address, after those that are inlined there. Empty if it is a library's and has
    /// no name.
    pub(super) fn frames(&mut self, address: u64) -> Vec<Frame> {
        if let Some(frames) = self.frames.get(&address) {
            return frames.clone();
        }
        let Some(Module { image, symbols, .. }) = self.module(address) else { return Vec::new() };
        if symbols.is_none() {
            *symbols = Symbols::load(image).map(Box::new);
        }
        let in_file = address.wrapping_sub(image.bias);
        let mut frames = symbols.as_ref().map_or_else(Vec::new, |it| it.frames(in_file));
        if image.is_own() {
            if frames.is_empty() {
                frames.push(nameless(in_file));
            }
            for frame in frames.iter_mut().filter(|frame| frame.file.is_none()) {
                frame.address = Some(in_file);
            }
        }
        // Otherwise it is tried again, since the process may only have been out of descriptors.
        if symbols.is_some() {
            if self.frames.len() == MOST_REMEMBERED {
                self.frames.clear();
            }
            self.frames.insert(address, frames.clone());
            self.last_lookup = Some(Instant::now());
        }
        frames
    }
}

fn nameless(address: u64) -> Frame {
    let (function, library) = (format!("{address:#x}").into(), "".into());
    Frame { function, file: None, line: None, origin: Origin::Unknown, library, address: None }
}

impl Tables {
    /// From memory, so they are right even if the file has been replaced.
    fn of(image: &Image) -> Option<Self> {
        let index = image.unwind_index()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let mut section = EhFrame::new(image.bytes(start)?, NativeEndian);
        section.set_vendor(super::arch::VENDOR);
        Some(Self { index, section, bases: bases.set_eh_frame(start) })
    }
}

impl Function {
    /// The first row of the function's unwind table that is `wanted`.
    pub(super) fn row(&self, context: &mut Context, wanted: impl Fn(&Row) -> bool) -> Option<Row> {
        let mut rows = self.entry.rows(&self.section, &self.bases, context).ok()?;
        loop {
            let row = rows.next_row().ok()??;
            if wanted(row) {
                return Some(row.clone());
            }
        }
    }
}
