//! Function names from one image's symbol table, and lines and inlined calls from its debug info.

use std::collections::BTreeSet;
use std::sync::Arc;

use addr2line::Loader;
use gimli::{Dwarf, DwarfSections, EndianSlice, NativeEndian, SectionId};
use object::{Object, ObjectSection, ObjectSymbol};

use super::debug_file::{self, Elf};
use super::{names, origin};
use crate::stacks::{Frame, Origin};
use crate::sys::inspect::{self, Image};

/// It takes tens of MB for a large program, so it is kept only while new addresses come.
pub(super) struct Symbols {
    loader: Loader,
    path: Arc<str>,
    /// The crate that has `main`.
    program: Option<String>,
    /// The directories in which the image was compiled.
    roots: BTreeSet<String>,
}

/// A function as the debug info names it, and the place in it.
#[derive(Default)]
struct Call<'a> {
    name: Option<String>,
    file: Option<&'a str>,
    line: Option<u32>,
}

impl Symbols {
    pub(super) fn load(image: &Image) -> Option<Self> {
        let path = debug_file::of(image)?;
        let file = inspect::map_file(&path)?;
        let elf = Elf::parse(&*file).ok()?;
        let (program, roots) = (program(&elf), roots(&elf).unwrap_or_default());
        let loader = Loader::new(&path).ok()?;
        Some(Self { loader, path: image.path.to_string_lossy().into(), program, roots })
    }

    /// Innermost first, and empty if the function has no name. The address is one in the file.
    pub(super) fn frames(&self, address: u64) -> Vec<Frame> {
        let calls = self.calls(address).unwrap_or_default();
        // Of a C library's aliases, people know `read`, and not `__libc_read`.
        let symbol = self.loader.find_symbol(address);
        let symbol = symbol.map(|it| it.trim_start_matches("__libc_").trim_start_matches("__"));
        let Some((outermost, inlined)) = calls.split_last() else {
            return Vec::from_iter(symbol.map(|it| self.frame(it, &Call::default())));
        };
        let mut frames = Vec::new();
        for (call, caller) in inlined.iter().zip(&calls[1..]) {
            let Some(name) = &call.name else { continue };
            // Other people's code can call the user's only through a type argument.
            let typed = caller.name.as_deref().filter(|_| is_users(call) && !is_users(caller));
            let own_name = typed.and_then(|caller| names::of_body(name, caller));
            frames.push(self.frame(own_name.as_ref().unwrap_or(name), call));
        }
        // Line tables name a function without its module, and the symbol table with it.
        let name = outermost.name.as_deref();
        let is_mangled = |name: &&str| rustc_demangle::try_demangle(name).is_ok();
        let name = name.filter(is_mangled).or(symbol).or(name);
        frames.extend(name.map(|name| self.frame(name, outermost)));
        names::qualify_bodies(&mut frames);
        frames
    }

    fn calls(&self, address: u64) -> Option<Vec<Call<'_>>> {
        let (mut frames, mut calls) = (self.loader.find_frames(address).ok()?, Vec::new());
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.and_then(|it| Some(it.raw_name().ok()?.into_owned()));
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            calls.push(Call { name, file, line: line.filter(|&line| line > 0) });
        }
        Some(calls)
    }

    fn frame(&self, name: &str, call: &Call<'_>) -> Frame {
        let function = names::demangle(name);
        let whose = |file| origin::of(&function, file, self.program.as_deref());
        // With no line, the file may be any of its unit's. With no name, as where split debug info is
        // missing, the line may be that of anyone's inlined code.
        let is_sure = call.name.is_some() && call.line.is_some();
        let unplaced = Call::default();
        let call = if is_sure || whose(call.file).0 == whose(None).0 { call } else { &unplaced };
        let (origin, library) = whose(call.file);
        let library = library.map_or_else(|| self.path.clone(), Arc::from);
        let file = call.file.map(|it| if origin == Origin::User { self.relative(it) } else { it });
        let (function, file) = (function.into(), file.map(Arc::from));
        Frame { function, file, line: call.line, origin, library, address: None }
    }

    /// Without the outermost directory of the build that holds it.
    fn relative<'a>(&self, file: &'a str) -> &'a str {
        let inside = |root: &String| file.strip_prefix(root.as_str())?.strip_prefix('/');
        self.roots.iter().find_map(inside).unwrap_or(file)
    }
}

fn is_users(call: &Call<'_>) -> bool {
    origin::of("", call.file, None).0 == Origin::User
}

fn program(elf: &Elf<'_>) -> Option<String> {
    let names = elf.symbols().filter_map(|symbol| symbol.name().ok());
    names.filter(|name| name.contains("4main")).find_map(|name| {
        let name = names::demangle(name);
        Some(name.strip_suffix("::main").filter(|name| !name.contains("::"))?.to_owned())
    })
}

/// The loader joins each file to its unit's directory, and does not tell where that ends.
fn roots(elf: &Elf<'_>) -> Option<BTreeSet<String>> {
    use SectionId::{DebugAbbrev, DebugInfo, DebugLineStr, DebugStr};
    let load = |id: SectionId| match elf.section_by_name(id.name()) {
        Some(section) if matches!(id, DebugAbbrev | DebugInfo | DebugLineStr | DebugStr) => {
            section.uncompressed_data()
        }
        _ => Ok(Default::default()),
    };
    let sections = DwarfSections::load(load).ok()?;
    let dwarf: Dwarf<_> = sections.borrow(|section| EndianSlice::new(section, NativeEndian));
    let root = |header: gimli::UnitHeader<_>| {
        let abbreviations = dwarf.abbreviations(&header).ok()?;
        let unit = header.entry(&abbreviations, header.root_offset()).ok()?;
        let root = dwarf.attr_line_string(unit.attr_value(gimli::DW_AT_comp_dir)?).ok()?;
        Some(root.to_string_lossy().into_owned())
    };
    let mut units = dwarf.units();
    let headers = std::iter::from_fn(|| units.next().ok()?);
    Some(headers.filter_map(root).filter(|root| !root.is_empty()).collect())
}
