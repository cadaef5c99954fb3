//! Gates in a Docker or Podman container.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use bstr::ByteSlice;

use super::{Access, Executor, Job};
use crate::config::{ContainerProgram, ContainerSettings};
use crate::fs;
use crate::ids::RunId;
use crate::process::{self, Exit, Streams, Supervised};

/// In a slot while a container may be using it: the engine and the container's name.
const MARKER: &str = "container.json";

pub(super) struct ContainerBackend {
    engine: ContainerProgram,
    image: String,
    settings: ContainerSettings,
}

impl ContainerBackend {
    pub fn probe(settings: &ContainerSettings) -> Result<Self, String> {
        let image = settings
            .image
            .clone()
            .ok_or("the container backend needs `image` under [sandbox.container]")?;
        let installed = |engine: &ContainerProgram| which::which(engine.to_string()).is_ok();
        let engine = settings
            .engine
            .or([ContainerProgram::Podman, ContainerProgram::Docker].into_iter().find(installed));
        let engine = engine.ok_or("neither podman nor docker is installed")?;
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

    fn command_line(&self, job: &Job<'_>, name: &str) -> Vec<OsString> {
        let ContainerSettings { memory, cpus, pids, args, .. } = &self.settings;
        let (uid, gid) = (rustix::process::getuid(), rustix::process::getgid());
        let cpus =
            cpus.unwrap_or(std::thread::available_parallelism().map_or(1, usize::from) as f64);
        let mut line = vec![self.engine.to_string(), "run".into(), format!("--name={name}")];
        line.extend(
            [
                "--pull=never",
                "--read-only",
                "--tmpfs=/tmp",
                "--cap-drop=ALL",
                "--security-opt=no-new-privileges",
            ]
            .map(String::from),
        );
        line.extend([
            format!("--network={}", if job.network { "host" } else { "none" }),
            format!("--user={}:{}", uid.as_raw(), gid.as_raw()),
            format!("--memory={memory}"),
            format!("--cpus={cpus}"),
            format!("--pids-limit={pids}"),
            format!("--workdir={}", job.dir.display()),
            format!("--env=HOME={}", job.tmp.display()),
        ]);
        if self.engine == ContainerProgram::Podman {
            line.extend(["--security-opt=label=disable", "--log-driver=none"].map(String::from));
            line.extend((!uid.is_root()).then(|| "--userns=keep-id".to_owned()));
        }
        for (path, access) in job.policy.rules().filter(|(_, access)| *access != Access::Hidden) {
            let path = path.to_string_lossy().replace('"', "\"\"");
            let mode = if access == Access::Read { ",readonly" } else { "" };
            line.push(format!("--mount=type=bind,\"source={path}\",\"target={path}\"{mode}"));
        }
        let variables = job.environment.own();
        line.extend(
            variables.map(|(name, value)| format!("--env={}={}", name.display(), value.display())),
        );
        line.extend(args.iter().cloned());
        line.extend(["--entrypoint=".to_owned(), "--".to_owned(), self.image.clone()]);
        line.into_iter().map(OsString::from).chain(job.argv.iter().cloned()).collect()
    }
}

impl Executor for ContainerBackend {
    fn name(&self) -> &str {
        "container"
    }

    fn execute(&self, job: &Job<'_>) -> io::Result<Exit> {
        let name = format!("treegate-{}", RunId::random());
        fs::replace_json(&job.slot.join(MARKER), &(self.engine, &name))
            .map_err(io::Error::other)?;
        // The engine needs the user's own environment to find its daemon and its storage.
        let exit =
            Supervised::new(&self.command_line(job, &name), Streams::Log(job.log), job.limits)?
                .run();
        remove_leftover_container(job.slot);
        exit
    }
}

/// Ends and removes the container that last used the slot. A daemon's container outlives its client.
pub(crate) fn remove_leftover_container(slot: &Path) {
    let marker = slot.join(MARKER);
    if let Some((engine, name)) = fs::read_json::<(ContainerProgram, String)>(&marker) {
        let mut command = process::helper(engine.to_string());
        command
            .args(["rm", "--force"])
            .args((engine == ContainerProgram::Podman).then_some("--time=0"));
        if command.args(["--", &name]).output().is_ok() {
            let _ = fs::remove_file(&marker);
        }
    }
}
