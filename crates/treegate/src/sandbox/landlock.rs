//! Gates under Landlock, for files and signals, and seccomp, for sockets. Neither needs an install
//! or a namespace.

#![allow(unsafe_code, reason = "the restrictions must be applied between fork and exec")]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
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
const NO_PORTS: &str = "before Linux 6.7, Landlock cannot keep a command to treegate's proxy; install bubblewrap, or set `network = \"host\"` on the gate";

pub(super) fn find() -> Result<(), String> {
    // Before this version a gate could truncate any file.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let usable = ruleset.handle_access(AccessFs::from_all(ABI::V3)).and_then(Ruleset::create);
    usable.map_err(|_| "Landlock needs Linux 6.2 or later with that module enabled")?;
    socket_filter(&Network::None).map_err(|error| format!("seccomp is not usable: {error}"))?;
    Ok(())
}

pub(super) fn run(invocation: &Invocation<'_>) -> io::Result<Exit> {
    let rules = ruleset(&invocation.mounts, &invocation.network).map_err(io::Error::other)?;
    let filter = socket_filter(&invocation.network).map_err(io::Error::other)?;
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

fn ruleset(mounts: &Mounts, network: &Network) -> Result<OwnedFd, Failure> {
    let mut mounts = mounts.clone();
    mounts.set("/proc".as_ref(), Access::Read);
    for device in ["null", "zero", "full", "random", "urandom", "tty"] {
        mounts.set(&Path::new("/dev").join(device), Access::Write);
    }
    let rules = Ruleset::default().handle_access(AccessFs::from_all(NEWEST))?;
    let mut rules = rules.scope(Scope::from_all(NEWEST))?;
    if network.gateway().is_some() {
        let strict = rules.set_compatibility(CompatLevel::HardRequirement);
        let handled = strict.handle_access(AccessNet::from_all(NEWEST)).map_err(|_| NO_PORTS)?;
        rules = handled.set_compatibility(CompatLevel::BestEffort);
    }
    let mut rules = rules.create()?;
    for port in network.gateway().into_iter().flat_map(|it| it.ports()) {
        (&mut rules).add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }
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

/// Without a network namespace every socket leads to the host, so only those can be made that Landlock can keep to
/// the gateway. A connected pair leads nowhere, unless it is of datagrams, which can be sent to any address.
fn socket_filter(network: &Network) -> Result<BpfProgram, Failure> {
    let argument = |index, comparison, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            comparison,
            value as u64,
        )?])
    };
    let of_type = |kind| argument(1, SeccompCmpOp::MaskedEq(0xf), kind);
    let is_not = |index, value| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, value as u64)
    };
    let sockets = match network {
        Network::Host => vec![argument(0, SeccompCmpOp::Eq, libc::AF_UNIX)?],
        Network::Through(_) => {
            let other_family = vec![is_not(0, libc::AF_INET)?, is_not(0, libc::AF_INET6)?];
            let other_protocol = vec![is_not(2, 0)?, is_not(2, libc::IPPROTO_TCP)?];
            let other_types = (0..16).filter(|it| *it != libc::SOCK_STREAM).map(of_type);
            let others = [other_family, other_protocol].map(SeccompRule::new);
            other_types.chain(others).collect::<Result<_, _>>()?
        }
        Network::None | Network::OfEngine => Vec::new(),
    };
    let mut denied = BTreeMap::from([
        (libc::SYS_socket, sockets),
        (libc::SYS_socketpair, vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?]),
        // It makes sockets without these calls.
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    if network.gateway().is_some() {
        // These take a port, or connect, without the call that Landlock looks at.
        let flag = libc::MSG_FASTOPEN;
        let connects =
            |index| argument(index, SeccompCmpOp::MaskedEq(flag as u64), flag).map(|it| vec![it]);
        denied.extend([
            (libc::SYS_listen, Vec::new()),
            (libc::SYS_sendto, connects(3)?),
            (libc::SYS_sendmsg, connects(2)?),
            (libc::SYS_sendmmsg, connects(3)?),
        ]);
    }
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
