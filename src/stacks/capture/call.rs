//! Names a system call, and what it acts on.

use std::os::fd::RawFd;

use socket2::SockAddr;

use crate::sys::inspect::{self, Memory, Syscall};

/// A longer path is cut.
const LONGEST_PATH: usize = 512;

/// Which arguments say what a call acts on.
enum Target {
    Nothing,
    /// The first is a descriptor.
    Descriptor,
    /// The one at this index points to a path.
    Path(usize),
    /// The second and third are a socket address and its length.
    Address,
    /// The first and second are an array of `pollfd` and its length.
    Polled,
}

/// `None` for a call that is not known to block.
pub(super) fn describe(
    (number, arguments): Syscall,
    memory: &Memory,
) -> Option<(&'static str, Option<String>)> {
    let (name, target) = look_up(number)?;
    let target = match target {
        Target::Descriptor => descriptor(arguments[0] as RawFd),
        Target::Path(index) => {
            let bytes = memory.read(arguments[index], LONGEST_PATH);
            let path = bytes.split(|&byte| byte == 0).next().filter(|path| !path.is_empty());
            path.map(|path| String::from_utf8_lossy(path).into_owned())
        }
        Target::Address => memory.socket_address(arguments[1], arguments[2]).and_then(address),
        // Of several descriptors, none is the one that it waits for.
        Target::Polled if arguments[1] == 1 => {
            let first = memory.read(arguments[0], size_of::<RawFd>()).try_into().ok();
            first.map(RawFd::from_ne_bytes).and_then(descriptor)
        }
        Target::Polled | Target::Nothing => None,
    };
    Some((name, target))
}

fn descriptor(descriptor: RawFd) -> Option<String> {
    inspect::socket_name(descriptor).and_then(address).or_else(|| {
        let path = std::fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?;
        Some(path.to_string_lossy().into_owned())
    })
}

fn address(address: SockAddr) -> Option<String> {
    let path = || Some(address.as_pathname()?.to_string_lossy().into_owned());
    address.as_socket().map(|address| address.to_string()).or_else(path)
}

fn look_up(number: libc::c_long) -> Option<(&'static str, Target)> {
    macro_rules! calls {
        ($($target:expr => $($call:ident)+;)+) => {
            $($(if number == libc::$call {
                return Some((&stringify!($call)["SYS_".len()..], $target));
            })+)+
        };
    }
    calls! {
        Target::Descriptor =>
            SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 SYS_getdents64 SYS_fstat
            SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_pwritev2 SYS_splice SYS_copy_file_range
            SYS_fsync SYS_fdatasync SYS_syncfs SYS_fallocate SYS_ftruncate SYS_flock SYS_fcntl SYS_ioctl
            SYS_recvfrom SYS_recvmsg SYS_recvmmsg SYS_sendto SYS_sendmsg SYS_sendmmsg
            SYS_accept SYS_accept4;
        Target::Path(0) => SYS_truncate SYS_statfs;
        Target::Path(1) =>
            SYS_openat SYS_openat2 SYS_statx SYS_newfstatat SYS_faccessat SYS_readlinkat
            SYS_mkdirat SYS_unlinkat SYS_renameat2 SYS_linkat;
        Target::Address => SYS_connect;
        Target::Polled => SYS_ppoll;
        Target::Nothing =>
            SYS_futex SYS_nanosleep SYS_clock_nanosleep SYS_pselect6 SYS_epoll_pwait SYS_io_uring_enter
            SYS_wait4 SYS_waitid SYS_clone SYS_clone3 SYS_rt_sigtimedwait SYS_rt_sigsuspend
            SYS_semop SYS_semtimedop SYS_msgrcv SYS_getrandom SYS_socket SYS_close SYS_sync SYS_msync
            SYS_mmap SYS_munmap SYS_mremap SYS_mprotect SYS_madvise SYS_brk;
    }
    #[cfg(target_arch = "x86_64")]
    calls! {
        Target::Descriptor => SYS_sendfile SYS_sync_file_range;
        Target::Path(0) =>
            SYS_open SYS_stat SYS_lstat SYS_access SYS_readlink SYS_mkdir SYS_rmdir SYS_unlink SYS_rename;
        Target::Path(1) => SYS_renameat;
        Target::Polled => SYS_poll;
        Target::Nothing => SYS_select SYS_epoll_wait SYS_pause SYS_vfork;
    }
    None
}
