//! What to tell a user whose AppArmor keeps programs from making namespaces, as on Ubuntu 24.04.

use std::path::Path;

use crate::process::shell_quote;

const RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// The cause and the cure, if AppArmor is why the `program` could not start, in these `words`.
pub(super) fn for_bubblewrap(program: &Path, words: &str) -> Option<String> {
    (is_restricting() || words.contains("RTM_NEWADDR")).then(|| cure("bwrap", program))
}

/// The same for treegate's own mounts. Bubblewrap's profile does not cover those.
pub(super) fn for_overlays() -> Option<String> {
    let program = std::env::current_exe().ok().filter(|_| is_restricting())?;
    Some(cure("treegate", &program))
}

fn is_restricting() -> bool {
    std::fs::read(RESTRICTION).is_ok_and(|it| it.starts_with(b"1"))
}

fn cure(name: &str, program: &Path) -> String {
    let path = crate::fs::canonical(program);
    let profile =
        format!("abi <abi/4.0>, profile {name} {path:?} flags=(unconfined) {{ userns, }}");
    format!(
        "\nAppArmor lets no program make user namespaces without a profile. To give {name} one:\n  \
         echo {} | sudo tee /etc/apparmor.d/{name}\n  sudo apparmor_parser -r /etc/apparmor.d/{name}\n",
        shell_quote(&profile)
    )
}
