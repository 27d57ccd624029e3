//! The process's machine code, with its unwind tables and symbols, loaded as addresses call for them.

use std::collections::BTreeMap;

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, ParsedEhFrameHdr, UnwindSection};

use super::symbols::Symbols;
use crate::stacks::Frame;
use crate::sys::inspect::Image;

/// Addresses whose frames are remembered. Samples of computing threads bring ever new ones.
const MOST_REMEMBERED: usize = 4096;

pub(super) type Bytes = gimli::EndianSlice<'static, NativeEndian>;
pub(super) type Row = gimli::UnwindTableRow<usize>;
pub(super) type Context = gimli::UnwindContext<usize>;

pub(super) struct Code {
    modules: Vec<Module>,
    frames: BTreeMap<u64, Vec<Frame>>,
}

struct Module {
    image: Image,
    tables: Option<Tables>,
    file: Option<&'static [u8]>,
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
        Self { modules: Vec::new(), frames: BTreeMap::new() }
    }

    pub(super) fn forget_symbols(&mut self) {
        self.frames.clear();
        self.modules.iter_mut().for_each(|module| module.symbols = None);
    }

    fn module(&mut self, address: u64) -> Option<&mut Module> {
        if !self.modules.iter().any(|module| module.image.contains(address)) {
            let image = Image::containing(address)?;
            self.modules.push(Module {
                tables: Tables::of(&image),
                image,
                file: None,
                symbols: None,
            });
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

    /// The function at an address, after those that are inlined there. Empty if it has no name.
    pub(super) fn frames(&mut self, address: u64) -> Vec<Frame> {
        if let Some(frames) = self.frames.get(&address) {
            return frames.clone();
        }
        let Some(Module { image, file, symbols, .. }) = self.module(address) else {
            return Vec::new();
        };
        // It is tried again each time, since the process may only have been out of descriptors.
        *file = file.or_else(|| image.map_file());
        let Some(file) = *file else { return Vec::new() };
        let symbols = symbols.get_or_insert_with(|| Box::new(Symbols::load(image, file)));
        let frames = symbols.frames(address.wrapping_sub(image.bias));
        if self.frames.len() == MOST_REMEMBERED {
            self.frames.clear();
        }
        self.frames.insert(address, frames.clone());
        frames
    }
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
