//! Function names from one image's symbol table, and lines and inlined calls from its debug info.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use gimli::{NativeEndian, SectionId};
use object::read::elf::ElfFile64;
use object::{CompressionFormat, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::code::Bytes;
use super::origin;
use crate::stacks::stack::{Frame, Origin};
use crate::sys::inspect::Image;

/// The file is mapped, and debug info is parsed one compilation unit at a time, when first needed.
#[derive(Default)]
pub(super) struct Symbols {
    path: Arc<str>,
    /// Sorted, with one name for each address.
    functions: Vec<(Range<u64>, &'static str)>,
    debug_info: Option<addr2line::Context<Bytes>>,
    /// The crate that has `main`.
    program: Option<String>,
}

impl Symbols {
    /// Empty if the file is not the image's.
    pub(super) fn load(image: &Image, file: &'static [u8]) -> Self {
        Self::parse(image, file).unwrap_or_default()
    }

    fn parse(image: &Image, file: &'static [u8]) -> Option<Self> {
        let elf = ElfFile64::<object::Endianness>::parse(file).ok()?;
        let section = |name: &str| {
            let data = elf.section_by_name(name)?.compressed_data().ok()?;
            (data.format == CompressionFormat::None).then_some(data.data)
        };
        // An upgrade may have put another version of a library at its path.
        if section(".eh_frame_hdr") != image.unwind_index() {
            return None;
        }
        let mut functions: Vec<_> = (elf.symbols().chain(elf.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
            .filter_map(|symbol| {
                Some((symbol.address()..symbol.address() + symbol.size(), symbol.name().ok()?))
            })
            .collect();
        // Of aliases, the shortest is the one that people know: `read`, not `__libc_read`.
        functions.sort_unstable_by_key(|(range, name)| (range.start, name.len()));
        functions.dedup_by_key(|(range, _)| range.start);
        functions.shrink_to_fit();
        let program =
            functions.iter().filter(|(_, name)| name.contains("4main")).find_map(|(_, name)| {
                let name = demangle(name);
                Some(name.strip_suffix("::main").filter(|name| !name.contains("::"))?.to_owned())
            });
        let load = |id: SectionId| {
            Ok::<_, ()>(Bytes::new(section(id.name()).unwrap_or_default(), NativeEndian))
        };
        let debug_info = addr2line::Context::from_dwarf(gimli::Dwarf::load(load).ok()?).ok();
        Some(Self { path: image.path.to_string_lossy().into(), functions, debug_info, program })
    }

    /// Innermost first. The address is one in the file.
    pub(super) fn frames(&self, address: u64) -> Vec<Frame> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address);
        // The nearest name is not enough: a stripped library has none for most of its functions.
        let symbol = self.functions[..after].last().filter(|(range, _)| range.contains(&address));
        let mut calls = self.calls(address).unwrap_or_default();
        if let Some(&(_, symbol)) = symbol {
            // Line tables name a function without its module.
            let location = calls.pop().and_then(|(_, location)| location);
            calls.push((Some(symbol.into()), location));
        }
        let workspace = self.workspace(address);
        let frame = |(name, location): Call<'_>| {
            let (file, line) = location.map_or((None, None), |at| (at.file, at.line));
            let function = demangle(&name?);
            let (origin, library) = origin::of(&function, file, self.program.as_deref());
            let library = library.map_or_else(|| self.path.clone(), Arc::from);
            let workspace = workspace.filter(|_| origin == Origin::User);
            let relative = |file: &str| {
                let inside = workspace.and_then(|root| file.strip_prefix(root)?.strip_prefix('/'));
                inside.unwrap_or(file).into()
            };
            let (file, line) = (file.map(relative), line.filter(|&line| line > 0));
            Some(Frame { function: function.into(), file, line, origin, library })
        };
        calls.into_iter().filter_map(frame).collect()
    }

    fn calls(&self, address: u64) -> Option<Vec<Call<'_>>> {
        let mut frames = self.debug_info.as_ref()?.find_frames(address).skip_all_loads().ok()?;
        let mut calls = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.map(|function| function.name.to_string_lossy());
            calls.push((name, frame.location));
        }
        Some(calls)
    }

    /// The directory in which the code at an address was compiled.
    fn workspace(&self, address: u64) -> Option<&'static str> {
        let unit = self.debug_info.as_ref()?.find_dwarf_and_unit(address).skip_all_loads()?;
        unit.comp_dir?.to_string().ok()
    }
}

/// A function's mangled name, and the place in it.
type Call<'a> = (Option<Cow<'static, str>>, Option<addr2line::Location<'a>>);

/// Without the hash, and without type arguments, which can run to pages.
fn demangle(symbol: &str) -> String {
    let full = format!("{:#}", rustc_demangle::demangle(symbol));
    let full = full.replace("{{closure}}", "{closure}").replace("->", "");
    let (mut name, mut depth) = (String::new(), 0);
    for (index, character) in full.char_indices() {
        match character {
            // The bracket of `<Type as Trait>` or `module::<impl Type>` opens no arguments.
            '<' if depth > 0 || (index > 0 && !full[index..].starts_with("<impl ")) => {
                depth += 1;
                name.truncate(name.trim_end_matches("::").len());
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    name
}

#[test]
fn names_lose_their_hashes_and_type_arguments() {
    for (symbol, name) in [
        (
            "_ZN4shop4save28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
            "shop::save::{closure}",
        ),
        ("<a::B<T> as c::D<fn() -> u8>>::e::<f::G<u8>>", "<a::B as c::D>::e"),
        ("a::<impl b::C for D<T>>::e", "a::<impl b::C for D>::e"),
        ("sqlite3_step", "sqlite3_step"),
    ] {
        assert_eq!(demangle(symbol), name);
    }
}
