//! Seeing which files a command looks at, also those that it looks for in vain.
//!
//! Only Linux can tell. What another program does on the command's behalf, such as a daemon that
//! was running already, is not seen.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::path::RepoPath;

/// What a command has looked at beneath one folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Seen {
    /// The files that it opened.
    pub opened: BTreeSet<RepoPath>,
    /// The folders whose names it read.
    pub listed: BTreeSet<RepoPath>,
    /// The paths of which it only learned whether something is there, and of what kind.
    pub probed: BTreeSet<RepoPath>,
}

/// Collects what one command looks at.
#[derive(Clone)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "nothing is heard there"))]
pub(crate) struct Trace {
    /// The folder, by the path at which the command finds it.
    root: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// It is `None` until the first call is heard.
    seen: Option<Seen>,
    has_missed_a_call: bool,
}

impl Trace {
    pub fn beneath(root: &Path) -> Self {
        Self { root: root.to_owned(), state: Arc::default() }
    }

    /// All that the command has looked at. It is `None` if that could not be seen.
    pub fn finish(self) -> Option<Seen> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.seen.take().filter(|_| !state.has_missed_a_call)
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashSet;
    use std::ffi::OsStr;
    use std::io::{self, ErrorKind};
    use std::os::unix::ffi::OsStrExt;

    use rustix::fs::{FileType, OFlags, readlinkat};

    use super::{Path, PathBuf, PoisonError, RepoPath, Seen, Trace};
    use crate::process::PathArgument::{At, Descriptor, Plain};
    use crate::process::{Call, Listener, PathArgument};

    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    enum Look {
        Open,
        List,
        Probe,
        /// It gives a file or a whole folder another name, under which it can be read later.
        Move,
    }

    /// The kernel follows no more links than this.
    const MAX_LINKS: usize = 40;

    const CALLS: &[(i64, PathArgument, Look)] = &[
        (libc::SYS_openat, At(0), Look::Open),
        (libc::SYS_openat2, At(0), Look::Open),
        (libc::SYS_execve, Plain(0), Look::Open),
        (libc::SYS_execveat, At(0), Look::Open),
        (libc::SYS_linkat, At(0), Look::Open),
        (libc::SYS_renameat2, At(0), Look::Move),
        (libc::SYS_getdents64, Descriptor(0), Look::List),
        (libc::SYS_newfstatat, At(0), Look::Probe),
        (libc::SYS_statx, At(0), Look::Probe),
        (libc::SYS_faccessat, At(0), Look::Probe),
        (libc::SYS_faccessat2, At(0), Look::Probe),
        (libc::SYS_readlinkat, At(0), Look::Probe),
        (libc::SYS_chdir, Plain(0), Look::Probe),
        (libc::SYS_fchmodat, At(0), Look::Probe),
        (libc::SYS_unlinkat, At(0), Look::Probe),
        (libc::SYS_mkdirat, At(0), Look::Probe),
    ];

    /// The calls that not every kind of processor has.
    #[cfg(target_arch = "x86_64")]
    const OLDER_CALLS: &[(i64, PathArgument, Look)] = &[
        (libc::SYS_open, Plain(0), Look::Open),
        (libc::SYS_link, Plain(0), Look::Open),
        (libc::SYS_rename, Plain(0), Look::Move),
        (libc::SYS_renameat, At(0), Look::Move),
        (libc::SYS_getdents, Descriptor(0), Look::List),
        (libc::SYS_stat, Plain(0), Look::Probe),
        (libc::SYS_lstat, Plain(0), Look::Probe),
        (libc::SYS_access, Plain(0), Look::Probe),
        (libc::SYS_readlink, Plain(0), Look::Probe),
        (libc::SYS_chmod, Plain(0), Look::Probe),
        (libc::SYS_unlink, Plain(0), Look::Probe),
        (libc::SYS_mkdir, Plain(0), Look::Probe),
    ];
    /// This is `renameat` on Arm.
    #[cfg(not(target_arch = "x86_64"))]
    const OLDER_CALLS: &[(i64, PathArgument, Look)] = &[(38, At(0), Look::Move)];

    impl Trace {
        /// It is `None` where the calls are not known.
        pub(in super::super) fn listener(&self) -> Option<Listener> {
            if crate::fs::PORTABLE || !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
                return None;
            }
            let trace = self.clone();
            let mut known = HashSet::new();
            let hear = move |call: &Call| {
                let mut state = trace.state.lock().unwrap_or_else(PoisonError::into_inner);
                let noted = trace.note(call, &mut known, state.seen.get_or_insert_default());
                // After any other error, the call itself fails.
                state.has_missed_a_call |=
                    noted.is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
            };
            let calls = CALLS.iter().chain(OLDER_CALLS).map(|(number, ..)| *number).collect();
            Some(Listener { calls, misses_nothing: true, hear: Box::new(hear) })
        }

        /// `known` has the paths that have led to a file before, and need not be followed again.
        fn note(
            &self,
            call: &Call,
            known: &mut HashSet<(PathBuf, Look)>,
            seen: &mut Seen,
        ) -> io::Result<()> {
            let mut calls = CALLS.iter().chain(OLDER_CALLS);
            let found = calls.find(|(number, ..)| Some(*number) == call.number());
            let (_, argument, look) = *found.ok_or(ErrorKind::PermissionDenied)?;
            let named = (call.path(argument)?, look);
            if known.contains(&named) {
                return Ok(());
            }
            // The name may lead through a link that is gone by the time that it is compared.
            seen.probed.extend(self.inside(&named.0));
            let Ok((file, real)) = call.open(&named.0, OFlags::PATH) else {
                let mut wanted = Some(named.0);
                for _ in 0..MAX_LINKS {
                    let Some(path) = wanted else { break };
                    let place;
                    (place, wanted) = nearest_real(call, &path)?;
                    seen.probed.extend(self.inside(&place));
                }
                return Ok(());
            };
            let is_folder = FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_dir();
            let paths = match look {
                Look::List => &mut seen.listed,
                Look::Move => &mut seen.opened,
                Look::Open if !is_folder => &mut seen.opened,
                Look::Open | Look::Probe => &mut seen.probed,
            };
            paths.extend(self.inside(&real));
            known.insert(named);
            Ok(())
        }

        fn inside(&self, path: &Path) -> Option<RepoPath> {
            let rest = path.strip_prefix(&self.root).ok()?;
            Some(RepoPath::from_path(&rest.components().collect::<PathBuf>()))
        }
    }

    /// Where `path`, which is not there, would be once the links on its way are followed. If one of
    /// them leads nowhere, the second result is the path that it gives.
    fn nearest_real(call: &Call, path: &Path) -> io::Result<(PathBuf, Option<PathBuf>)> {
        let mut result = Ok((path.to_owned(), None));
        for folder in path.ancestors().skip(1) {
            let mut rest = path.strip_prefix(folder).unwrap_or(path).iter();
            result = call.open(folder, OFlags::PATH).map(|(folder, real)| {
                let place = real.join(rest.as_path());
                let link = rest.next().and_then(|name| readlinkat(folder, name, []).ok());
                let target = link.map(|it| real.join(OsStr::from_bytes(it.as_bytes())));
                (place, target.map(|it| it.join(rest.as_path())))
            });
            if result.is_ok() {
                break;
            }
        }
        result
    }
}
