//! Starting one service, and waiting until it is ready.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::background::{Background, Scratch, Script};
use super::{Address, Services};
use crate::config::{Preset, Server, Service};
use crate::error::{Error, Result};
use crate::event::Quiet;
use crate::fs;
use crate::ids::StepId;
use crate::net::{Entrance, Route};
use crate::pool::{Lease, Preparation};
use crate::process::{Exit, Log};
use crate::sandbox::{Sandbox, ServerContainer};

const TICK: Duration = Duration::from_millis(5);
/// How often an engine is asked whether its container still runs. Each question starts a program.
const ENGINE_PERIOD: Duration = Duration::from_millis(500);

/// Runs its arguments until they succeed.
const UNTIL_READY: &str = r#"until "$@"; do sleep 0.02; done"#;

pub(super) struct Running {
    pub service: Service,
    route: Route,
    /// It ends before its folder goes.
    process: Process,
    _scratch: Scratch,
    /// The program of a preset's server.
    installed: Option<PathBuf>,
    log: PathBuf,
    began: Instant,
}

enum Process {
    Sandboxed(Background),
    Container { container: ServerContainer, last_asked: Instant },
}

impl Running {
    /// A command finds the `earlier` services on its loopback.
    pub fn start(
        service: &Service,
        earlier: &Services,
        place: (&Lease, &Sandbox),
        with: &Preparation<'_>,
    ) -> Result<Self> {
        let scratch = Scratch::new(place.0)?;
        fs::own_dir(with.logs)?;
        let name = StepId::new(&service.name);
        let log = with.logs.join(format!("{}-service-{name}.log", with.next_log_number()));
        let variables = &service.variables();
        let of_preset = |script, program| {
            let services = Vec::new();
            let argv = shell(script);
            let script = Script { argv, variables, installed: Some(program), services, log: &log };
            Background::start(script, &scratch, place, with)
        };
        let mut installed = None;
        let process = match service.server() {
            Some(Server::Installed(preset)) => {
                let program = installed.insert(find_program(service, preset)?).as_path();
                if let Some(script) = &preset.prepare {
                    let prepare = || {
                        let mut preparing = of_preset(script, program)?;
                        await_success(&mut preparing, service, &log, with)
                    };
                    let version = program.metadata().and_then(|it| it.modified()).ok();
                    let inputs = (program, version, script, variables);
                    let pool = &place.0.pool;
                    pool.provide_data(
                        (&service.name, &inputs),
                        &scratch.tmp(),
                        prepare,
                        with.cancel,
                    )?;
                }
                Process::Sandboxed(of_preset(&preset.run, program)?)
            }
            Some(Server::Command(run)) => {
                let mut all = earlier.variables();
                all.extend(variables.clone());
                let services = earlier.addresses();
                let script = Script {
                    argv: run.argv(),
                    variables: &all,
                    installed: None,
                    services,
                    log: &log,
                };
                Process::Sandboxed(Background::start(script, &scratch, place, with)?)
            }
            Some(Server::Image(image)) => {
                let settings = &with.settings.container;
                let started = ServerContainer::start(
                    (image, variables),
                    settings,
                    &scratch.path,
                    with.cancel,
                );
                with.cancel.check()?;
                let container = started.map_err(|error| failure(service, error, &log))?;
                Process::Container { container, last_asked: Instant::now() }
            }
            None => return Err(failure(service, "nothing says what it is", &log)),
        };
        let entrance = match &process {
            Process::Sandboxed(background) => background.entrance.clone(),
            Process::Container { container, .. } => Entrance::to(container.loopback()),
        };
        let service = service.clone();
        let began = Instant::now();
        let route = Route { entrance, port: service.own_port(), is_used: Default::default() };
        Ok(Self { service, route, process, _scratch: scratch, installed, log, began })
    }

    pub fn address(&self) -> Address {
        let route = self.route.clone();
        Address { name: self.service.name.clone(), port: self.service.port(), route }
    }

    /// Whether a job has connected to it.
    pub fn is_used(&self) -> bool {
        self.route.is_used.load(Ordering::SeqCst)
    }

    /// A sentence for a job that has failed, if the service has ended under it.
    pub fn early_end(&self, with: &Preparation<'_>) -> Option<String> {
        let has_ended = match &self.process {
            Process::Sandboxed(background) => background.has_ended(),
            Process::Container { container, .. } => !container.is_running(),
        };
        has_ended.then(|| {
            self.save_output(with);
            format!(
                "service `{}` has ended too early. Its output is in {}",
                self.service.name,
                self.log.display()
            )
        })
    }

    /// The engine has that of a container.
    fn save_output(&self, with: &Preparation<'_>) {
        if let Process::Container { container, .. } = &self.process {
            let _ = fs::replace(&self.log, &with.secrets.mask(&container.output()));
        }
    }

    /// Waits until its port is open, and then until its `ready` command succeeds.
    pub fn await_ready(&mut self, place: (&Lease, &Sandbox), with: &Preparation<'_>) -> Result<()> {
        let port = self.service.own_port();
        while !self.route.entrance.listening().contains(&port) {
            self.pause(&format!("it has not opened port {port}"), None, with)?;
        }
        let of_preset = match self.service.server() {
            Some(Server::Installed(preset)) => preset.ready.as_deref(),
            _ => None,
        };
        let (test, installed) = match (self.service.ready(), of_preset) {
            (Some(own), _) => (own.argv(), None),
            (None, Some(script)) => (shell(script), self.installed.as_deref()),
            (None, None) => return Ok(()),
        };
        let argv = [shell(UNTIL_READY), vec!["sh".into()], test].concat();
        let mut variables = self.service.variables();
        variables.extend(self.service.given_variables());
        variables.insert("PORT".into(), self.service.port().to_string());

        let scratch = Scratch::new(place.0)?;
        let log = &scratch.path.join("ready.log");
        let services = vec![self.address()];
        let script = Script { argv, variables: &variables, installed, services, log };
        let mut test = Background::start(script, &scratch, place, with)?;
        loop {
            match test.ending() {
                Some(Ok(Exit::Code(0))) => {
                    self.route.is_used = Default::default();
                    return Ok(());
                }
                Some(_) => {
                    return Err(self.failure("its `ready` command could not run", Some(log), with));
                }
                None => self.pause("its `ready` command has not succeeded", Some(log), with)?,
            }
        }
    }

    /// Waits for a moment. It fails if the service has ended, or if its time is up while it `lacks` something.
    fn pause(
        &mut self,
        lacks: &str,
        ready_log: Option<&Path>,
        with: &Preparation<'_>,
    ) -> Result<()> {
        with.cancel.pause(TICK)?;
        let ending = match &mut self.process {
            Process::Sandboxed(background) => background.ending().map(describe),
            Process::Container { container, last_asked }
                if last_asked.elapsed() > ENGINE_PERIOD =>
            {
                *last_asked = Instant::now();
                (!container.is_running()).then(|| "its container does not run".to_owned())
            }
            Process::Container { .. } => None,
        };
        let timeout = self.service.timeout;
        match ending {
            Some(reason) => Err(self.failure(&reason, None, with)),
            None if self.began.elapsed() > timeout => {
                let reason = format!("{lacks} in {}", humantime::format_duration(timeout));
                Err(self.failure(&reason, ready_log, with))
            }
            None => Ok(()),
        }
    }

    fn failure(&self, reason: &str, ready_log: Option<&Path>, with: &Preparation<'_>) -> Error {
        self.save_output(with);
        let said = ready_log.and_then(|it| std::fs::read_to_string(it).ok()).unwrap_or_default();
        let said =
            said.lines().last().map(|it| format!(", and last said: {it}")).unwrap_or_default();
        with.cancel.check().err().unwrap_or(failure(
            &self.service,
            [reason, &said].concat(),
            &self.log,
        ))
    }
}

/// A preset's script ends at its first failure.
fn shell(script: &str) -> Vec<OsString> {
    ["/bin/sh", "-ec", script].map(OsString::from).into()
}

fn find_program(service: &Service, preset: &Preset) -> Result<PathBuf> {
    preset.installed().ok_or_else(|| {
        let names = preset.programs.join("` or `");
        let reason =
            format!("`{names}` is not installed; install it, or give the service an `image`");
        failure(service, reason, Path::new(""))
    })
}

fn await_success(
    script: &mut Background,
    service: &Service,
    log: &Path,
    with: &Preparation<'_>,
) -> Result<()> {
    let began = Instant::now();
    loop {
        let ending = script.ending();
        with.cancel.pause(TICK)?;
        match ending.or((began.elapsed() > service.timeout).then_some(Ok(Exit::TimedOut))) {
            Some(Ok(Exit::Code(0))) => return Ok(()),
            Some(ending) => {
                return Err(failure(
                    service,
                    format!("while its data was made, {}", describe(ending)),
                    log,
                ));
            }
            None => {}
        }
    }
}

fn describe(ending: std::io::Result<Exit>) -> String {
    match ending {
        Ok(Exit::Code(0)) => "it has ended, and must stay in the foreground".into(),
        Ok(exit) => format!("it {exit}"),
        Err(error) => format!("it could not run: {error}"),
    }
}

fn failure(service: &Service, reason: impl std::fmt::Display, log: &Path) -> Error {
    let excerpt = Log::open(log, &Quiet).and_then(|it| it.failure_excerpt()).unwrap_or_default();
    let output = match excerpt.trim_end() {
        "" => String::new(),
        text => format!("\n{text}\nAll of its output is in {}", log.display()),
    };
    let reason = reason.to_string();
    Error::ServiceFailed { service: service.name.clone(), reason, output, report: None }
}
