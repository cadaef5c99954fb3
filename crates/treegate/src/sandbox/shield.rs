//! What a confined worker could still reach through the host's network or terminal.

#![allow(unsafe_code, reason = "the restrictions must be applied between fork and exec")]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use landlock::{Ruleset, RulesetAttr, Scope};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Keeps `command` from typing into the user's terminal. From Linux 6.12, it also keeps it from
/// the host's abstract sockets, which no mount can hide.
pub(super) fn apply(command: &mut Command) -> io::Result<()> {
    let filter = typing_filter().map_err(io::Error::other)?;
    let rules = Ruleset::default().scope(Scope::AbstractUnixSocket).and_then(Ruleset::create);
    let rules = rules.ok().and_then(Option::<OwnedFd>::from);
    let restrict = move || {
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: a plain system call on a descriptor that this closure owns.
        let enforce = |it: &OwnedFd| unsafe {
            libc::syscall(libc::SYS_landlock_restrict_self, it.as_raw_fd(), 0)
        };
        if rules.as_ref().is_some_and(|rules| enforce(rules) != 0) {
            return Err(io::Error::last_os_error());
        }
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: the hook only makes system calls on data that was prepared before the fork.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}

fn typing_filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let request = |number| {
        SeccompRule::new(vec![SeccompCondition::new(
            1,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Eq,
            number,
        )?])
    };
    #[allow(clippy::unnecessary_cast, reason = "their type differs between C libraries")]
    let rules = vec![request(libc::TIOCSTI as u64)?, request(libc::TIOCLINUX as u64)?];
    let mut denied = BTreeMap::from([(libc::SYS_ioctl, rules.clone())]);
    // The same call in the x32 interface.
    denied.extend(cfg!(target_arch = "x86_64").then_some((0x4000_0000 | 514, rules)));
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(denied, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?
        .try_into()
}
