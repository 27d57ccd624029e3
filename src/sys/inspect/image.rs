//! The program and its shared libraries, as the dynamic loader has laid them out.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::Resource;

use crate::sys::limits::limit;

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

    /// Maps the file that is now at the image's path, for good. It holds no descriptor.
    pub(crate) fn map_file(&self) -> Option<&'static [u8]> {
        // This link leads to the running program even after a new one is installed over it.
        let path = if self.path.is_empty() { c"/proc/self/exe" } else { &self.path };
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let len = usize::try_from(rustix::fs::fstat(&file).ok()?.st_size).ok()?;
        // With what is parsed from it, a larger one could leave the heap too little, which would abort.
        if len > limit(Resource::As).min(limit(Resource::Data)) / 8 {
            return None;
        }
        // SAFETY: a new mapping, never removed. Writing to the file would break the loaded code too.
        unsafe {
            let start =
                rustix::mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, file, 0);
            Some(slice::from_raw_parts(start.ok()?.cast(), len))
        }
    }
}
