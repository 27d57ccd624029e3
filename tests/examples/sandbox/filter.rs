//! Seccomp filters that refuse at least what the systemd unit and Docker's default profile do.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{EAFNOSUPPORT, ENOSYS, EPERM};
use seccompiler::SeccompAction::{self, Allow, Errno, KillProcess};
use seccompiler::{BpfProgram, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule};

#[derive(Clone, Copy, Debug)]
pub enum Sandbox {
    /// Stricter than the unit: a call that is neither allowed nor optional kills the process.
    Systemd,
    /// Any call that is not allowed fails with `EPERM`.
    Docker,
}

macro_rules! calls {
    ($($name:ident)*) => { [$((&stringify!($name)["SYS_".len()..], libc::$name)),*] };
}

/// Calls that a server tries, and does without. The libc crate has no name for `cachestat`.
const OPTIONAL: [i64; 3] = [451, libc::SYS_fchown, libc::SYS_mincore];

/// The calls that both allow, without those that a server has no use for.
pub fn allowed() -> Vec<(&'static str, i64)> {
    let mut all = Vec::from(calls![
        // Processes and threads.
        SYS_clone SYS_clone3 SYS_execve SYS_exit SYS_exit_group SYS_futex SYS_getegid SYS_geteuid
        SYS_getgid SYS_getpid SYS_getpriority SYS_getrandom SYS_getrusage SYS_gettid SYS_getuid
        SYS_prctl SYS_prlimit64 SYS_rseq SYS_sched_getaffinity SYS_sched_yield SYS_set_robust_list
        SYS_set_tid_address SYS_sysinfo SYS_uname
        // Memory.
        SYS_brk SYS_madvise SYS_mmap SYS_mprotect SYS_mremap SYS_munmap
        // Signals and time.
        SYS_clock_gettime SYS_clock_nanosleep SYS_nanosleep SYS_restart_syscall SYS_rt_sigaction
        SYS_rt_sigprocmask SYS_rt_sigreturn SYS_sigaltstack SYS_tgkill SYS_timer_create
        SYS_timer_delete SYS_timer_settime
        // Descriptors.
        SYS_close SYS_dup SYS_dup3 SYS_epoll_create1 SYS_epoll_ctl SYS_epoll_pwait SYS_epoll_pwait2
        SYS_eventfd2 SYS_fcntl SYS_ioctl SYS_lseek SYS_pipe2 SYS_ppoll SYS_pread64 SYS_preadv2
        SYS_pwrite64 SYS_read SYS_readv SYS_write SYS_writev
        // Sockets.
        SYS_accept4 SYS_bind SYS_connect SYS_getpeername SYS_getsockname SYS_getsockopt SYS_listen
        SYS_recvfrom SYS_recvmsg SYS_sendmsg SYS_sendto SYS_setsockopt SYS_shutdown SYS_socket
        SYS_socketpair
        // Files.
        SYS_copy_file_range SYS_faccessat SYS_faccessat2 SYS_fallocate SYS_fchmod SYS_fdatasync
        SYS_fgetxattr SYS_flock SYS_fsetxattr SYS_fstat SYS_fstatfs SYS_fsync SYS_ftruncate
        SYS_getcwd SYS_getdents64 SYS_linkat SYS_mkdirat SYS_newfstatat SYS_openat SYS_openat2
        SYS_readlinkat SYS_renameat2 SYS_statfs SYS_statx SYS_unlinkat SYS_utimensat
    ]);
    #[cfg(target_arch = "x86_64")]
    all.extend(calls![
        SYS_access SYS_arch_prctl SYS_epoll_wait SYS_fadvise64 SYS_mkdir SYS_open SYS_poll
        SYS_readlink SYS_rename SYS_renameat SYS_rmdir SYS_sendfile SYS_stat SYS_unlink
    ]);
    // The libc crate has no names for these there.
    #[cfg(target_arch = "aarch64")]
    all.extend([("renameat", 38), ("sendfile", 71), ("fadvise64", 223)]);
    all
}

impl Sandbox {
    pub const ALL: [Self; 2] = [Self::Systemd, Self::Docker];

    #[expect(unsafe_code, reason = "the filters go on between fork and exec")]
    pub fn confine(self, command: &mut Command) -> &mut Command {
        let filters = self.filters();
        let apply = move || {
            let applied = filters.iter().try_for_each(|it| seccompiler::apply_filter(it));
            applied.map_err(|_| io::Error::last_os_error())
        };
        // SAFETY: it makes system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(apply) }
    }

    /// The list of what is allowed comes last, since it forbids further filters.
    fn filters(self) -> Vec<BpfProgram> {
        let fail = |call, rule: Option<SeccompRule>, error: i32| {
            compile([(call, Vec::from_iter(rule))].into(), Errno(error as u32), Allow)
        };
        let only_allowed = |otherwise| {
            let calls = allowed().into_iter().map(|(_, call)| call).chain(OPTIONAL);
            compile(calls.map(|call| (call, vec![])).collect(), Allow, otherwise)
        };
        // Of several filters, the harshest decides.
        let no_optional =
            compile(OPTIONAL.map(|call| (call, vec![])).into(), Errno(EPERM as u32), Allow);
        // Neither can look at this call's flags.
        let no_clone3 = fail(libc::SYS_clone3, None, ENOSYS);
        match self {
            Self::Docker => vec![
                no_clone3,
                no_optional,
                // Older profiles do not know this call.
                fail(libc::SYS_openat2, None, EPERM),
                only_allowed(Errno(EPERM as u32)),
            ],
            Self::Systemd => {
                let families = [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX];
                let other_family = rule(0, families.map(|it| (SeccompCmpOp::Ne, it)));
                let executable = SeccompCmpOp::MaskedEq(libc::PROT_EXEC as u64);
                vec![
                    no_clone3,
                    no_optional,
                    // RestrictSUIDSGID, RestrictAddressFamilies and MemoryDenyWriteExecute.
                    fail(libc::SYS_openat2, None, ENOSYS),
                    fail(libc::SYS_socket, Some(other_family), EAFNOSUPPORT),
                    fail(libc::SYS_mprotect, Some(rule(2, [(executable, libc::PROT_EXEC)])), EPERM),
                    only_allowed(KillProcess),
                ]
            }
        }
    }
}

/// Matches if an argument passes every test.
fn rule<const N: usize>(argument: u8, tests: [(SeccompCmpOp, i32); N]) -> SeccompRule {
    let condition = |(test, value)| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value as u64)
    };
    SeccompRule::new(tests.map(|test| condition(test).unwrap()).into()).unwrap()
}

fn compile(
    rules: BTreeMap<i64, Vec<SeccompRule>>,
    matched: SeccompAction,
    otherwise: SeccompAction,
) -> BpfProgram {
    let arch = std::env::consts::ARCH.try_into().unwrap();
    SeccompFilter::new(rules, otherwise, matched, arch).unwrap().try_into().unwrap()
}
