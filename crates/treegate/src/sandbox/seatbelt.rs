//! Gates, the fence and confined workers on macOS, through the `sandbox-exec` program.
//!
//! Seatbelt allows and denies by path, and cannot show a folder elsewhere. A profile's text holds no
//! path: each is a parameter, so no name can be read as a rule.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::exec::{Access, Invocation, Isolation, Mounts, Network};
use crate::process::Exit;

/// What any program needs. All else is denied, including the services that start programs outside.
///
/// `(deny default)` does not cover `process-info*`, which would show other processes' variables.
/// The `fcntl` commands 80 and 110 can change a file that is open only for reading. The `ioctl` is
/// `TIOCSTI`, which types into a terminal; older systems do not know that name.
const BASICS: &str = r#"(deny default)
(allow process-fork process-exec ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read)
(allow file-read-metadata)
(deny process-info*)
(allow signal process-info* (target same-sandbox))
(deny system-fcntl (fcntl-command 80 110))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.")
  (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max") (sysctl-name-prefix "kern.proc.p")
  (sysctl-name-prefix "kern.sysv.")
  (sysctl-name-prefix "net.routetable.") (sysctl-name-prefix "sysctl.") (sysctl-name-prefix "vm.")
  (sysctl-name "kern.argmax") (sysctl-name "kern.boottime") (sysctl-name "kern.hostname")
  (sysctl-name "kern.ngroups") (sysctl-name "kern.secure_kernel") (sysctl-name "kern.usrstack64")
  (sysctl-name "kern.version"))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow mach-lookup (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.FSEvents")
  (global-name "com.apple.logd") (global-name "com.apple.PowerManagement.control")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership"))
(allow file-write* file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty")
  (literal "/dev/ptmx") (literal "/dev/dtracehelper") (subpath "/dev/fd"))
(allow file-read* file-write*
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(deny file-ioctl (ioctl-command 2147578994))
(allow system-socket (socket-domain AF_UNIX))
"#;

/// Addresses, names and certificates. The host's other Unix sockets stay closed.
const NETWORK: &str = r#"(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*"))
(allow network-outbound (remote unix-socket (path-literal "/private/var/run/mDNSResponder")))
(allow mach-lookup (global-name "com.apple.networkd") (global-name "com.apple.ocspd")
  (global-name "com.apple.SecurityServer") (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

/// What it takes to use the ports of a gateway: sockets, and the check of certificates.
const GATEWAY: &str = r#"(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent"))
"#;

#[derive(Clone)]
pub(crate) struct Seatbelt(pub(super) PathBuf);

impl Seatbelt {
    pub(super) fn find() -> Result<Self, String> {
        // Elsewhere, the tests put a stand-in on `PATH`.
        which::which(if cfg!(target_os = "macos") {
            "/usr/bin/sandbox-exec"
        } else {
            "sandbox-exec"
        })
        .map(Self)
        .map_err(|_| "Seatbelt exists only on macOS".into())
    }

    pub(super) fn run(&self, invocation: &Invocation<'_>) -> io::Result<Exit> {
        let Invocation { argv, isolation, mounts, network, .. } = invocation;
        let line = match isolation {
            Isolation::Fenced => self.fenced(mounts, argv)?,
            Isolation::Confined { .. } | Isolation::Service => {
                self.confined(mounts, network, argv)?
            }
        };
        invocation.process(&line)?.run()
    }

    /// The command line that runs `argv` with nothing but what `mounts` allows.
    fn confined(
        &self,
        mounts: &Mounts,
        network: &Network,
        argv: &[OsString],
    ) -> io::Result<Vec<OsString>> {
        let mut profile = Profile::new(mounts, BASICS)?;
        profile.text += if network.is_host() { NETWORK } else { "" };
        if let Some(gateway) = network.gateway() {
            profile.text += GATEWAY;
            for port in gateway.ports() {
                profile.text +=
                    &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
            }
        }
        let shown = mounts.rules().filter(|(_, access)| *access != Access::Hidden);
        for (path, access) in shown {
            // Of the terminals, it may open only those that it has made.
            let terminals = r#" (require-not (regex #"^/dev/ttys[0-9]+$"))"#;
            profile.cover(("allow file-read*", terminals), path, |inner| inner == Access::Hidden);
            // Programs look at each folder on the way to their own.
            let hidden = path.ancestors().filter(|it| mounts.hides(it));
            hidden.for_each(|folder| profile.add("(allow file-read* (literal PATH))", folder));
            if access == Access::Write {
                profile.cover(("allow file-write*", ""), path, |inner| inner != Access::Write);
                profile.add(
                    "(allow network-bind network-inbound (local unix-socket (subpath PATH)))",
                    path,
                );
                profile.add("(allow network-outbound (remote unix-socket (subpath PATH)))", path);
            }
        }
        Ok(profile.command_line(&self.0, argv))
    }

    /// The command line that lets `argv` do anything, except write where `mounts` says not to.
    fn fenced(&self, mounts: &Mounts, argv: &[OsString]) -> io::Result<Vec<OsString>> {
        let mut profile = Profile::new(mounts, "(allow default)\n")?;
        for (path, _) in mounts.rules().filter(|(_, access)| *access != Access::Write) {
            profile.cover(("deny file-write*", ""), path, |inner| inner == Access::Write);
        }
        Ok(profile.command_line(&self.0, argv))
    }
}

struct Profile<'a> {
    mounts: &'a Mounts,
    text: String,
    /// The values of the parameters `P0`, `P1` and so on.
    paths: Vec<&'a Path>,
}

impl<'a> Profile<'a> {
    fn new(mounts: &'a Mounts, start: &str) -> io::Result<Self> {
        match mounts.needs_mounts() {
            true => Err(io::Error::other("Seatbelt cannot show a folder at another path")),
            false => Ok(Self { mounts, text: format!("(version 1)\n{start}"), paths: Vec::new() }),
        }
    }

    fn parameter(&mut self, path: &'a Path) -> String {
        let number = self.paths.iter().position(|it| *it == path).unwrap_or_else(|| {
            self.paths.push(path);
            self.paths.len() - 1
        });
        format!("(param \"P{number}\")")
    }

    /// Adds a `rule` in which the word PATH stands for `path`.
    fn add(&mut self, rule: &str, path: &'a Path) {
        let rule = rule.replace("PATH", &self.parameter(path));
        self.text += &format!("{rule}\n");
    }

    /// Adds a rule, with any `more` conditions, for all beneath `path` but the paths whose own access `is_exception`.
    /// Written like this, no rule depends on its place among the others.
    fn cover(
        &mut self,
        (rule, more): (&str, &str),
        path: &'a Path,
        is_exception: impl Fn(Access) -> bool,
    ) {
        let mut filter = format!("(subpath {})", self.parameter(path));
        for (inner, access) in self.mounts.rules() {
            if inner.starts_with(path) && is_exception(access) {
                filter += &format!(" (require-not (subpath {}))", self.parameter(inner));
            }
        }
        self.text += &format!("({rule} (require-all {filter}{more}))\n");
    }

    fn command_line(mut self, program: &Path, argv: &[OsString]) -> Vec<OsString> {
        // To rename a folder would take all that it holds out of its rules.
        let folders = self.mounts.rules().flat_map(|(path, _)| path.ancestors());
        for folder in folders.filter(|it| it.is_dir()).collect::<BTreeSet<_>>() {
            self.add("(deny file-write-unlink (literal PATH))", folder);
        }
        let mut line = vec![program.into(), "-p".into(), self.text.into()];
        for (number, path) in self.paths.iter().enumerate() {
            line.push([format!("-DP{number}=").as_ref(), path.as_os_str()].into_iter().collect());
        }
        [&line[..], &["--".into()], argv].concat()
    }
}
