//! The program and its shared libraries, as the dynamic loader has laid them out.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use memmap2::Mmap;
use object::NativeEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;
use rustix::process::Resource;

use crate::sys::limits::limit;

/// It leads to the running program even after a new one is installed over it.
const PROGRAM: &CStr = c"/proc/self/exe";

/// One loaded ELF file. It stays loaded for good, even if the program closes it.
pub(crate) struct Image {
    /// Empty for the program itself.
    pub(crate) path: CString,
    /// What is added to an address in the file to give one in memory.
    pub(crate) bias: u64,
    headers: Vec<libc::Elf64_Phdr>,
}

impl Image {
    pub(crate) fn containing(address: u64) -> Option<Self> {
        let Self { path, .. } = Self::find(address)?;
        // The program and the vDSO have no path, and are never unloaded.
        if path.as_bytes().contains(&b'/') {
            // SAFETY: with `NOLOAD` this only counts a reference, and runs none of the library's code.
            let pinned =
                unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            ptr::NonNull::new(pinned)?;
        }
        // Again, since it might have been unloaded before it was pinned.
        Self::find(address).filter(|image| image.path == path)
    }

    fn find(address: u64) -> Option<Self> {
        type Search = (u64, Option<Image>);
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes an image that it holds in place, and `search` is ours.
            let (image, (address, found)) = unsafe {
                let info = &*info;
                let name = info.dlpi_name.as_ref().map(|name| CStr::from_ptr(ptr::from_ref(name)));
                // Only musl gives the program a name, and only if it is static.
                let name = name.filter(|&name| name != PROGRAM);
                let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).into();
                let image =
                    Image { path: name.unwrap_or(c"").into(), bias: info.dlpi_addr, headers };
                (image, &mut *search.cast::<Search>())
            };
            *found = image.contains(*address).then_some(image);
            found.is_some().into()
        }
        let mut search: Search = (address, None);
        // SAFETY: the callback takes the pointer for what it is.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.segment(address).is_some()
    }

    /// The readable segment that holds an address, and whether it is writable.
    fn segment(&self, address: u64) -> Option<(Range<u64>, bool)> {
        let readable = |header: &&libc::Elf64_Phdr| {
            header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_R != 0
        };
        let segments = self.headers.iter().filter(readable);
        segments
            .map(|header| (self.range(header), header.p_flags & libc::PF_W != 0))
            .find(|(range, _)| range.contains(&address))
    }

    fn range(&self, header: &libc::Elf64_Phdr) -> Range<u64> {
        let start = self.bias.wrapping_add(header.p_vaddr);
        start..start + header.p_memsz
    }

    /// Code or constants, from an address to the end of its segment.
    pub(crate) fn bytes(&self, address: u64) -> Option<&'static [u8]> {
        let (range, _) = self.segment(address).filter(|(_, writable)| !writable)?;
        // SAFETY: the segment is mapped for good, and nothing writes to it.
        Some(unsafe { slice::from_raw_parts(address as *const u8, (range.end - address) as usize) })
    }

    /// An entry of the global offset table, which the loader may be filling in.
    pub(crate) fn pointer(&self, address: u64) -> Option<u64> {
        self.segment(address)
            .filter(|(range, _)| address.is_multiple_of(8) && range.end - address >= 8)?;
        // SAFETY: it is aligned and mapped for good. A relaxed load is allowed on read-only memory.
        Some(unsafe { &*(address as *const AtomicU64) }.load(Ordering::Relaxed))
    }

    /// The `.eh_frame_hdr` section: the index of the unwind tables.
    pub(crate) fn unwind_index(&self) -> Option<&'static [u8]> {
        let header = self.headers.iter().find(|header| header.p_type == libc::PT_GNU_EH_FRAME)?;
        self.bytes(self.range(header).start)?.get(..header.p_memsz as usize)
    }

    /// An address in this crate's code.
    pub(crate) fn own_address() -> u64 {
        (map_file as *const ()).addr() as u64
    }

    /// Whether this crate, and so the user's code, is in it.
    pub(crate) fn is_own(&self) -> bool {
        self.contains(Self::own_address())
    }

    /// In hexadecimal.
    pub(crate) fn build_id(&self) -> Option<String> {
        let mut segments = self.headers.iter().filter(|header| header.p_type == libc::PT_NOTE);
        segments.find_map(|header| {
            let bytes = self.bytes(self.range(header).start)?.get(..header.p_memsz as usize)?;
            let notes = NoteIterator::<FileHeader64<_>>::new(NativeEndian, header.p_align, bytes);
            let id = notes.ok()?.map_while(Result::ok).find(|note| {
                note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID
            })?;
            Some(id.desc().iter().map(|byte| format!("{byte:02x}")).collect())
        })
    }

    /// Where it was loaded from. Its debug info may be beside that.
    pub(crate) fn file(&self) -> PathBuf {
        let path = |path: &CStr| PathBuf::from(OsStr::from_bytes(path.to_bytes()));
        if !self.path.is_empty() {
            return path(&self.path);
        }
        std::env::current_exe().ok().filter(|it| it.exists()).unwrap_or_else(|| path(PROGRAM))
    }
}

/// For a file of code or of debug info. The mapping holds no descriptor.
pub(crate) fn map_file(path: &Path) -> Option<Mmap> {
    let file = File::open(path).ok()?;
    let len = usize::try_from(file.metadata().ok()?.len()).ok()?;
    // With what is parsed from it, a larger one could leave the heap too little, which would abort.
    if len > limit(Resource::As).min(limit(Resource::Data)) / 8 {
        return None;
    }
    // SAFETY: such files are replaced, and not written to, which would break loaded code too.
    unsafe { Mmap::map(&file) }.ok()
}
