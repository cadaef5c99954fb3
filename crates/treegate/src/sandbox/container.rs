//! Gates in a Docker or Podman container.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use bstr::ByteSlice;

use crate::config::{ContainerProgram, ContainerSettings};
use crate::exec::{Access, Invocation, Network, PROXIES};
use crate::fs;
use crate::ids::RunId;
use crate::process::{self, Exit, Supervised};

/// In a slot while a container may be using it: the engine and the container's name.
const MARKER: &str = "container.json";

const ISOLATION: &[&str] = &[
    "--pull=never",
    "--read-only",
    "--tmpfs=/tmp:rw,exec",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--security-opt=label=disable",
    "--log-driver=none",
    // Removing a container that still runs then kills it at once.
    "--stop-timeout=0",
];

pub(crate) struct Container {
    pub engine: ContainerProgram,
    image: String,
    pub settings: ContainerSettings,
}

impl Container {
    pub fn find(settings: &ContainerSettings) -> Result<Self, String> {
        let image = settings
            .image
            .clone()
            .ok_or("the container backend needs `image` under [sandbox.container]")?;
        let engine = engine_of(settings)?;
        let inspect =
            process::helper(engine.to_string()).args(["image", "inspect", "--", &image]).output();
        match inspect.map_err(|error| format!("{engine} cannot start: {error}"))? {
            output if output.status.success() => {
                Ok(Self { engine, image, settings: settings.clone() })
            }
            output => Err(format!(
                "{engine} has no image {image}; get it with `{engine} pull` ({})",
                output.stderr.to_str_lossy().trim()
            )),
        }
    }

    /// Every option here is in Podman 3.0 and Docker 20.10.
    fn command_line(
        &self,
        invocation: &Invocation<'_>,
        name: &str,
        variables: Vec<String>,
    ) -> Vec<OsString> {
        let ContainerSettings { memory, cpus, pids, args, .. } = &self.settings;
        let uid = rustix::process::getuid();
        let gid = rustix::process::getgid();
        let mut line = vec![self.engine.to_string(), "run".into(), format!("--name={name}")];
        line.extend(ISOLATION.iter().map(|option| (*option).to_owned()));
        match invocation.network {
            Network::OfEngine => {}
            Network::Host => line.push("--network=host".into()),
            Network::None | Network::Through(_) => line.push("--network=none".into()),
        }
        line.extend([
            format!("--user={}:{}", uid.as_raw(), gid.as_raw()),
            format!("--workdir={}", invocation.dir.display()),
        ]);
        // Each limit needs a cgroup controller, which a rootless engine may not have.
        line.extend(memory.iter().map(|memory| format!("--memory={memory}")));
        line.extend(cpus.iter().map(|cpus| format!("--cpus={cpus}")));
        line.extend(pids.iter().map(|pids| format!("--pids-limit={pids}")));
        if self.engine == ContainerProgram::Podman {
            line.extend(["--http-proxy=false", "--env-host=false"].map(String::from));
            line.extend((!uid.is_root()).then(|| "--userns=keep-id".to_owned()));
        }
        for (path, access) in
            invocation.mounts.rules().filter(|(_, access)| *access != Access::Hidden)
        {
            // Podman 3 cannot read quotes here, so they are used only where they are needed.
            let field = |name: &str, path: &Path| {
                let field = format!("{name}={}", path.to_string_lossy().replace('"', "\"\""));
                if field.contains([',', '"', '\n']) { format!("\"{field}\"") } else { field }
            };
            let source = field("source", &invocation.mounts.real_path(path));
            let target = field("target", path);
            let mode = if access == Access::Read { ",readonly" } else { "" };
            line.push(format!("--mount=type=bind,{source},{target}{mode}"));
        }
        line.extend(variables);
        line.extend(args.iter().cloned());
        line.extend(["--entrypoint=".to_owned(), "--".to_owned(), self.image.clone()]);
        line.into_iter().map(OsString::from).chain(invocation.argv.iter().cloned()).collect()
    }

    /// The options that give the gate its variables. Anyone can read a command line, so a variable
    /// of the user's goes by its name alone, and the others go into the private `file`.
    fn variables(&self, invocation: &Invocation<'_>, file: &Path) -> io::Result<Vec<String>> {
        let mut lines = vec![format!("HOME={}\n", invocation.view.tmp.display())];
        if self.engine == ContainerProgram::Docker {
            // Docker adds the proxies from its own configuration, unless these are set.
            let names = PROXIES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]);
            lines.extend(names.map(|name| format!("{name}=\n")));
        }
        let mut options = vec![format!("--env-file={}", file.display())];
        for (name, value) in invocation.environment.own() {
            let pair = format!("{}={}", name.display(), value.display());
            if std::env::var_os(name).as_deref() == Some(value) {
                options.push(format!("--env={}", name.display()));
            } else if pair.contains(['\n', '\r']) {
                // The file cannot hold a line break. Only a gate's own `env` can have one.
                options.push(format!("--env={pair}"));
            } else {
                lines.push(pair + "\n");
            }
        }
        // The pool's folder is the user's alone.
        std::fs::write(file, lines.concat()).map(|()| options)
    }

    pub fn run(&self, invocation: &Invocation<'_>) -> io::Result<Exit> {
        let name = mark_container(self.engine, &invocation.view.outer)?;
        // The engine needs the user's own environment to find its daemon and its storage.
        let file = invocation.view.outer.join("container.env");
        let exit = self.variables(invocation, &file).and_then(|variables| {
            Supervised::new(
                &self.command_line(invocation, &name, variables),
                invocation.streams,
                invocation.limits,
            )?
            .run()
        });
        let _ = std::fs::remove_file(file);
        match remove_leftover_container(&invocation.view.outer) {
            true => exit,
            false => Err(io::Error::other(format!(
                "its container was not removed; try `{} rm --force {name}`",
                self.engine
            ))),
        }
    }
}

pub(super) fn engine_of(settings: &ContainerSettings) -> Result<ContainerProgram, &'static str> {
    let installed = |engine: &ContainerProgram| which::which(engine.to_string()).is_ok();
    let first = || [ContainerProgram::Podman, ContainerProgram::Docker].into_iter().find(installed);
    settings.engine.or_else(first).ok_or("neither podman nor docker is installed")
}

/// Notes in the `folder` of a slot or a service that a container is about to be made, and returns its name.
pub(super) fn mark_container(engine: ContainerProgram, folder: &Path) -> io::Result<String> {
    let name = format!("treegate-{}", RunId::random());
    fs::replace_json(&folder.join(MARKER), &(engine, &name)).map_err(io::Error::other)?;
    Ok(name)
}

/// Ends and removes the container that last used the slot, since a container can outlive the
/// program that started it. Returns `false` if it may still be there.
pub(crate) fn remove_leftover_container(slot: &Path) -> bool {
    let marker = slot.join(MARKER);
    let Some((engine, name)) = fs::read_json::<(ContainerProgram, String)>(&marker) else {
        return true;
    };
    let run = |args: &[&str]| process::helper(engine.to_string()).args(args).output().ok();
    let succeeds = |args: &[&str]| run(args).is_some_and(|output| output.status.success());
    let is_gone = || {
        let listed = run(&["ps", "--all", "--quiet", "--filter", &format!("name={name}")]);
        listed.is_some_and(|output| output.status.success() && output.stdout.is_empty())
    };
    // Podman's first try can fail when the container's monitor was killed, and its second succeed.
    let removed =
        (0..3).any(|_| succeeds(&["rm", "--force", "--volumes", "--", &name]) || is_gone());
    removed && fs::remove_file(&marker).is_ok()
}
