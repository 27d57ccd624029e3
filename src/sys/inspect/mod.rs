//! Looking into this process's own threads and code, on Linux for x86-64 and aarch64.
#![expect(unsafe_code, reason = "rustix has no calls for signals, timers or the dynamic loader")]

mod image;
mod timer;

use std::mem::MaybeUninit;
use std::os::fd::RawFd;

pub(crate) use image::{Image, map_file};
use socket2::SockAddr;
pub(crate) use timer::Pending;

use super::{ProcFile, ThreadId};

/// The most of a stack that is copied, from its innermost frame.
const LONGEST_COPY: u64 = 1 << 20;

/// Names a thread to other threads. It holds no resource, and may outlive the thread.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub(crate) id: ThreadId,
    pthread: usize,
    stack_bottom: u64,
    stack_top: u64,
}

/// The registers that unwinding starts from. `/proc` gives only the first two.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Registers {
    pub(crate) pc: u64,
    pub(crate) sp: u64,
    /// The frame pointer.
    pub(crate) fp: Option<u64>,
    /// The link register, on aarch64.
    pub(crate) lr: Option<u64>,
}

/// A thread's registers, and its stack from `sp` up, at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) registers: Registers,
    pub(crate) stack: Vec<u8>,
}

/// A system call's number and arguments.
pub(crate) type Syscall = (libc::c_long, [u64; 6]);

/// A thread's `syscall` file. A process that has dropped root can read it, but no longer open it.
#[derive(Debug)]
pub(crate) struct Probe(ProcFile);

/// This process's memory, read through the kernel so that a stale address is only an error.
#[derive(Debug)]
pub(crate) struct Memory(Option<ProcFile>);

impl Thread {
    pub(crate) fn current() -> Self {
        let mut attributes = MaybeUninit::uninit();
        let (mut bottom, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: each pointer is valid for a write, and the attributes are used only once filled in.
        let pthread = unsafe {
            let pthread = libc::pthread_self();
            if libc::pthread_getattr_np(pthread, attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut bottom, &raw mut size);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
            pthread as usize
        };
        let (id, stack_top) = (ThreadId::current(), bottom as u64 + size as u64);
        // musl gives only as much of the main thread's stack as it has used so far.
        if cfg!(target_env = "musl") && id.raw() == std::process::id() as libc::pid_t {
            size = super::limits::limit(rustix::process::Resource::Stack).min(1 << 30);
        }
        Self { id, pthread, stack_bottom: stack_top - size as u64, stack_top }
    }

    pub(crate) fn probe(&self) -> Option<Probe> {
        ProcFile::open(format!("/proc/self/task/{}/syscall", self.id.raw())).ok().map(Probe)
    }

    /// How many bytes to copy from `sp`. None of them if a coroutine has switched to another stack.
    pub(crate) fn stack_above(&self, sp: u64) -> usize {
        let is_own = (self.stack_bottom..self.stack_top).contains(&sp);
        if is_own { (self.stack_top - sp).min(LONGEST_COPY) as usize } else { 0 }
    }
}

impl Snapshot {
    /// Whether the outermost frames were left out.
    pub(crate) fn is_cut(&self) -> bool {
        self.stack.len() as u64 == LONGEST_COPY
    }

    pub(crate) fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.registers.sp)?).ok()?;
        self.stack.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }
}

impl Probe {
    /// Where the thread sleeps, and in which call unless it is in a page fault. `None` if it is awake.
    pub(crate) fn read(&self) -> Option<(Registers, Option<Syscall>)> {
        // "running", or "-1 sp pc", or "number arguments... sp pc".
        let mut line = [0; 256];
        let len = self.0.read_at(&mut line, 0).ok()?;
        let mut words = str::from_utf8(&line[..len]).ok()?.split_ascii_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = words.split_last_chunk()?;
        let call = arguments.try_into().ok().map(|arguments| (number, arguments));
        Some((Registers { pc, sp, fp: None, lr: None }, call))
    }

    /// Whether the thread sleeps in a system call other than the one that waits for another thread.
    pub(crate) fn is_waiting_outside(&self) -> bool {
        matches!(self.read(), Some((_, Some((number, _)))) if number != libc::SYS_futex)
    }

    /// Whether the thread sleeps in a call with which an event loop waits for events.
    pub(crate) fn is_polling(&self) -> bool {
        let polls = [
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait,
            libc::SYS_epoll_pwait,
            libc::SYS_epoll_pwait2,
            libc::SYS_io_uring_enter,
        ];
        matches!(self.read(), Some((_, Some((number, _)))) if polls.contains(&number))
    }
}

impl Memory {
    pub(crate) fn open() -> Self {
        Self(ProcFile::open("/proc/self/mem").ok())
    }

    /// Stops short where nothing is mapped.
    pub(crate) fn read(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let read = self.0.as_ref().and_then(|memory| memory.read_at(&mut bytes, address).ok());
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    /// The `sockaddr` that a thread has passed to the kernel.
    pub(crate) fn socket_address(&self, address: u64, len: u64) -> Option<SockAddr> {
        let bytes = self.read(address, size_of::<libc::sockaddr_storage>().min(len as usize));
        // SAFETY: the bytes fit in the storage, which starts as zeros, and any bytes are an address.
        let filled = unsafe {
            SockAddr::try_init(|storage, len| {
                storage.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                *len = bytes.len() as libc::socklen_t;
                Ok(())
            })
        };
        filled.ok().map(|((), address)| address)
    }
}

/// A socket's peer, or else its own address. The descriptor is another thread's, and may be closed.
pub(crate) fn socket_name(socket: RawFd) -> Option<SockAddr> {
    // SAFETY: both calls write at most `len` bytes of an address, and leave the descriptor as it is.
    let filled = unsafe {
        SockAddr::try_init(|storage, len| {
            let named = libc::getpeername(socket, storage.cast(), len) == 0
                || libc::getsockname(socket, storage.cast(), len) == 0;
            if named { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        })
    };
    filled.ok().map(|((), address)| address)
}

/// glibc keeps the pages of what has been freed, wherever anything else lies above them.
pub(crate) fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes an integer, and locks what it changes.
    unsafe {
        libc::malloc_trim(0);
    }
}
