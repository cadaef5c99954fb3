//! Making each service's name a name of the job's loopback, as it is the server's under compose and in CI.

use std::path::Path;

use super::Address;
use crate::error::Result;
use crate::exec::{Access, Environment, Mounts};
use crate::fs;
use crate::ids::short_name;

const HOSTS: &str = "/etc/hosts";

/// The job's own copy of the system's list is made in `folder`.
pub(crate) fn provide_names(
    services: &[Address],
    folder: &Path,
    mounts: &mut Mounts,
    environment: &mut Environment,
) -> Result<()> {
    let is_a_host =
        |name: &&str| name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
    let names: Vec<_> = services.iter().map(|it| it.name.as_str()).filter(is_a_host).collect();
    let Some(systems) = (!names.is_empty()).then(|| std::fs::read(HOSTS).ok()).flatten() else {
        return Ok(());
    };
    let text = [systems, format!("\n127.0.0.1 {}\n", names.join(" ")).into_bytes()].concat();
    let copy = folder.join(format!("hosts-{}", short_name(&text)));
    if !copy.exists() {
        fs::own_dir(folder).and_then(|()| fs::replace(&copy, &text))?;
    }
    mounts.show(&copy, &fs::canonical(HOSTS.as_ref()), Access::Read);
    environment.keep_from_proxy(&names);
    Ok(())
}
