//! Gates under Landlock, for files and signals, and seccomp, for sockets. Neither needs an install
//! or a namespace.

#![allow(unsafe_code, reason = "the restrictions must be applied between fork and exec")]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::exec::{Access, Invocation, Mounts, Network};
use crate::process::Exit;

type Failure = Box<dyn std::error::Error + Send + Sync>;

const NEWEST: ABI = ABI::V6;

pub(super) fn find() -> Result<(), String> {
    // Before this version a gate could truncate any file.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let usable = ruleset.handle_access(AccessFs::from_all(ABI::V3)).and_then(Ruleset::create);
    usable.map_err(|_| "Landlock needs Linux 6.2 or later with that module enabled")?;
    socket_filter(false).map_err(|error| format!("seccomp is not usable: {error}"))?;
    Ok(())
}

pub(super) fn run(invocation: &Invocation<'_>) -> io::Result<Exit> {
    let rules = ruleset(&invocation.mounts).map_err(io::Error::other)?;
    let filter = socket_filter(invocation.network == Network::Host).map_err(io::Error::other)?;
    let mut supervised = invocation.process(&invocation.argv)?;
    let confine = move || {
        rustix::thread::set_no_new_privs(true)?;
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        // SAFETY: a plain system call on a descriptor that this closure owns.
        if unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) } != 0 {
            return Err(io::Error::last_os_error());
        }
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: the hook only makes system calls on data that was prepared before the fork.
    unsafe { supervised.command.pre_exec(confine) };
    supervised.run()
}

fn ruleset(mounts: &Mounts) -> Result<OwnedFd, Failure> {
    let mut mounts = mounts.clone();
    // Root owns the disks' device files, and needs no capability to read them.
    mounts.set("/dev".as_ref(), Access::Hidden);
    mounts.set("/".as_ref(), Access::Read);
    for device in ["null", "zero", "full", "random", "urandom", "tty"] {
        mounts.set(&Path::new("/dev").join(device), Access::Write);
    }
    let rules = Ruleset::default().handle_access(AccessFs::from_all(NEWEST))?;
    let mut rules = rules.scope(Scope::from_all(NEWEST))?.create()?;
    // Tools list the folders above them, and a right on a folder holds for all beneath it.
    allow(&mut rules, "/".as_ref(), AccessFs::ReadDir.into())?;
    for (path, access) in mounts.rules() {
        grant(&mut rules, &mounts, path, access)?;
    }
    Option::from(rules).ok_or_else(|| "Landlock is not enabled".into())
}

/// Landlock only allows. To leave something out, all that stands beside it is allowed instead.
fn grant(
    rules: &mut RulesetCreated,
    mounts: &Mounts,
    path: &Path,
    access: Access,
) -> Result<(), Failure> {
    let rights = match access {
        Access::Hidden => return Ok(()),
        Access::Read => AccessFs::from_read(NEWEST),
        Access::Write => AccessFs::from_all(NEWEST),
    };
    if !mounts.rules().any(|(inner, rule)| rule < access && inner.starts_with(path)) {
        return allow(rules, path, rights);
    }
    let has_rule = |entry: &Path| mounts.rules().any(|(path, _)| path == entry);
    crate::fs::list(path)
        .iter()
        .filter(|entry| !has_rule(entry))
        .try_for_each(|entry| grant(rules, mounts, entry, access))
}

fn allow(
    rules: &mut RulesetCreated,
    path: &Path,
    rights: BitFlags<AccessFs>,
) -> Result<(), Failure> {
    // A link gets no rule of its own: its target's decides.
    if let Ok(fd) =
        rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    {
        rules.add_rule(PathBeneath::new(fd, rights))?;
    }
    Ok(())
}

/// Without a network namespace every socket leads to the host, so none can be made. A connected
/// pair leads nowhere, unless it is of datagrams, which can be sent to any address.
fn socket_filter(network: bool) -> Result<BpfProgram, Failure> {
    let argument = |index, comparison, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            comparison,
            value as u64,
        )?])
    };
    let of_type = |kind| argument(1, SeccompCmpOp::MaskedEq(0xf), kind);
    let sockets =
        if network { vec![argument(0, SeccompCmpOp::Eq, libc::AF_UNIX)?] } else { Vec::new() };
    let mut denied = BTreeMap::from([
        (libc::SYS_socket, sockets),
        (libc::SYS_socketpair, vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]),
        // It makes sockets without these calls.
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    if cfg!(target_arch = "x86_64") {
        const X32: i64 = 0x4000_0000;
        denied.extend(denied.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    }
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    let filter = SeccompFilter::new(
        denied,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(filter.try_into()?)
}
