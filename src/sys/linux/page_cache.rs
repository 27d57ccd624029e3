//! Asking the page cache, without waiting for the disk.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{AtFlags, StatxFlags, fcntl_get_seals, fstatfs, makedev, statx};
use rustix::io::{Errno, ReadWriteFlags, pread, preadv2};
use rustix::param::page_size;

/// Reads what the page cache holds at `offset`. `None` if it has nothing, or cannot say.
pub(crate) fn read_cached(file: &File, buf: &mut [u8], offset: u64) -> Option<usize> {
    // An offset of -1 would mean the file's cursor.
    let offset = i64::try_from(offset).ok()? as u64;
    match preadv2(file, &mut [IoSliceMut::new(buf)], offset, ReadWriteFlags::NOWAIT) {
        // Some kernels say 0 when they mean `AGAIN`.
        Ok(0) => file.metadata().is_ok_and(|it| it.len() > 0 && it.len() <= offset).then_some(0),
        Ok(read) => Some(read),
        Err(Errno::OPNOTSUPP) if is_resident(file, offset, buf.len()) => {
            pread(file, buf, offset).ok()
        }
        Err(_) => None,
    }
}

/// Whether the page cache has all of a range, which must not be empty.
#[cfg(feature = "files")]
#[expect(unsafe_code, reason = "rustix has no cachestat")]
pub(crate) fn is_cached(file: &File, offset: u64, len: usize) -> bool {
    /// Its number on every architecture but MIPS, where this one is refused.
    const CACHESTAT: libc::c_long = 451;
    let (range, mut counts, last) = ([offset, len as u64], [0u64; 5], offset + len as u64 - 1);
    // SAFETY: the call reads two `u64`s through the first pointer, and writes five through the second.
    let status =
        unsafe { libc::syscall(CACHESTAT, file.as_raw_fd(), &raw const range, &raw mut counts, 0) };
    if status != 0 || counts[0] == 0 {
        // On overlayfs it finds nothing, since the pages belong to the file underneath.
        return is_resident(file, offset, len);
    }
    let page = page_size() as u64;
    // It counts pages that are still being read, too, as those ahead of an earlier read may be.
    counts[0] > last / page - offset / page
        && (offset == 0 || read_cached(file, &mut [0], last) == Some(1))
}

/// For the two local file systems that refuse `RWF_NOWAIT`: whether memory has all that the file has
/// of a range. Others that refuse it, such as FUSE, may wait even for what is cached.
fn is_resident(file: &File, offset: u64, len: usize) -> bool {
    // Only a file in memory, as on tmpfs, has seals.
    if fcntl_get_seals(file).is_ok() {
        return true;
    }
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let Ok(stat) = statx(file, "", flags, StatxFlags::UID | StatxFlags::SIZE) else { return false };
    let len = stat.stx_size.saturating_sub(offset).min(len as u64) as usize;
    is_overlay(file, makedev(stat.stx_dev_major, stat.stx_dev_minor))
        // Of another user's file, `mincore` may say that every page is there.
        && [0, stat.stx_uid].contains(&rustix::process::geteuid().as_raw())
        && (len == 0 || is_in_core(file, offset, len))
}

/// The answer is remembered, since a network file system asks its server. If the number is given to
/// another device, a wrong answer costs only time.
fn is_overlay(file: &File, device: u64) -> bool {
    /// Each is a device's number, and then the answer in the lowest bit.
    static KNOWN: [AtomicU64; 61] = [const { AtomicU64::new(0) }; 61];
    let slot = &KNOWN[device as usize % KNOWN.len()];
    let known = slot.load(Relaxed);
    if known >> 1 == device {
        return known & 1 == 1;
    }
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    let is_overlay =
        fstatfs(file).is_ok_and(|it| it.f_type as u64 == libc::OVERLAYFS_SUPER_MAGIC as u64);
    slot.store(device << 1 | u64::from(is_overlay), Relaxed);
    is_overlay
}

/// Maps a range, only to ask which of its pages are in memory.
#[expect(unsafe_code, reason = "rustix has no mincore")]
fn is_in_core(file: &File, offset: u64, len: usize) -> bool {
    let before = (offset % page_size() as u64) as usize;
    let Ok(start) = libc::off_t::try_from(offset - before as u64) else { return false };
    let (len, fd) = (before + len, file.as_raw_fd());
    let mut pages = vec![0u8; len.div_ceil(page_size())];
    // SAFETY: the mapping is new, is never touched, and is removed here. `mincore` writes a byte for
    // each of its pages.
    let status = unsafe {
        let map =
            libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, libc::MAP_PRIVATE, fd, start);
        if map == libc::MAP_FAILED {
            return false;
        }
        let status = libc::mincore(map, len, pages.as_mut_ptr());
        libc::munmap(map, len);
        status
    };
    status == 0 && pages.iter().all(|page| page & 1 == 1)
}
