//! One start of an agent's program, with its output read or with the user at its terminal interface.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::listener::Listener;
use super::minder::{Minder, Sighting};
use super::{FILES, Session, Turn, means};
use crate::agent::{
    Command, Errand, Input, Means, Opening, Places, State, StoredLogin, Telemetry, Transcript,
};
use crate::cancel::CancelToken;
use crate::error::{Context, Result};
use crate::event::EventKind;
use crate::exec::{Access, Allowance};
use crate::fs;
use crate::net::{Destination, HostPattern};
use crate::periodic::until_done;
use crate::process::{Exit, Stream, Streams};
use crate::request::WorkerOutput;
use crate::run::desk::Launch;
use crate::run::narrator::Narrator;

const PROMPT_FILE: &str = "prompt.md";
/// How long an agent has to end by itself, once it has been asked to.
const WINDING_UP: Duration = Duration::from_secs(3);
/// An interface may show an answer a moment before it saves that, and not save it when it is stopped.
const SAVING: Duration = Duration::from_secs(1);
/// A program that Ctrl-C ends exits with this.
const LEFT_BY_CTRL_C: Exit = Exit::Code(130);

/// All that the program needs.
struct Ready {
    command: Command,
    own: Allowance,
    state: State,
}

/// The ties between the running program and treegate.
struct Ties<'a> {
    streams: Streams<'a>,
    complaints: &'a dyn Fn() -> String,
    kill: &'a CancelToken,
}

impl Session<'_> {
    pub(super) fn listen(
        &self,
        turn: &Turn<'_>,
        login: &mut StoredLogin,
    ) -> Result<(Exit, Transcript)> {
        let run = self.desk.run;
        let lease = self.desk.lease;
        let is_confined = self.desk.confinement.is_some();
        let mut ready = self.get_ready(turn)?;
        let project = run.repo().work_tree.join(&run.runtime.subfolder);
        let scratch = (&*lease.tmp(), &*lease.view().tmp);
        let telemetry =
            Telemetry::ask_for(self.agent, &mut ready.command, is_confined, &project, scratch);
        let heard = self.agent.transcript(&lease.view().root);
        let narrator = Narrator::new(self.log, run.events());
        let mut listener = Listener::new(self.agent, heard, narrator, is_confined);
        let input = self.input(ready.command.input, turn, &mut listener)?;

        let listener = Mutex::new(listener);
        let kill = CancelToken::new();
        let read = |stream: Stream, lines: &str| {
            let lines =
                String::from_utf8_lossy(&run.slots.secrets.mask(lines.as_bytes())).into_owned();
            let mut listener = lock(&listener);
            let before = listener.heard.standing();
            listener.read(stream, &lines);
            if listener.heard.standing() != before {
                (turn.on_progress)(&listener.heard);
            }
            listener.heard.is_stuck.then(|| kill.cancel());
        };
        let look = |is_to_stop: bool| {
            let mut listener = lock(&listener);
            let heard = &mut listener.heard;
            if heard.takes_interjection()
                && !is_to_stop
                && let Some((message, prompts)) = (turn.news)()
            {
                heard.interject(&message, prompts);
            }
            let is_to_stop = is_to_stop || heard.is_over_cost_limit();
            let is_winding_up = heard.is_over() || is_to_stop && heard.ask_to_stop();
            let sighting = Sighting {
                has_answered: heard.has_answered,
                grace: is_winding_up.then_some(WINDING_UP),
            };
            listener.flush();
            sighting
        };
        let ties = Ties {
            streams: Streams::Lines { input: input.as_fd(), read: &read },
            complaints: &|| lock(&listener).complaints.clone().unwrap_or_default(),
            kill: &kill,
        };
        let exit = self.run(ready, (turn, login), ties, look)?;

        let mut heard = listener.into_inner().unwrap_or_else(PoisonError::into_inner).heard;
        if let Some(failure) = telemetry.and_then(Telemetry::failure) {
            heard.note_failure(failure);
        }
        let exit = match exit {
            _ if self.desk.is_late() && (exit == Exit::Cancelled || heard.is_over()) => {
                Exit::TimedOut
            }
            // It has told how its turn ended, and its program is then of no interest.
            _ if heard.is_over() && !run.cancel().is_cancelled() => Exit::Code(0),
            exit => exit,
        };
        Ok((exit, heard))
    }

    /// Gives the terminal to the agent. All that is heard of it is what it saves.
    pub(super) fn open_interface(
        &self,
        turn: &Turn<'_>,
        login: &mut StoredLogin,
    ) -> Result<(Exit, Transcript)> {
        let run = self.desk.run;
        let root = &self.desk.lease.view().root;
        let mut ready = self.get_ready(turn)?;
        ready.own.needless_hosts.extend(self.agent.needless_hosts_of_interface());
        let mut saved = self.agent.saved_conversations(
            turn.conversation,
            (&self.folder, means(self.desk)),
            root,
        );
        let mut heard = self.agent.transcript(root);
        let mut catch_up = |is_to_stop: bool| {
            let before = heard.standing();
            match &mut saved {
                Some(saved) => saved.latest().into_iter().for_each(|it| heard.note_saved(it)),
                None => heard.has_answered = self.agent.names_conversation_in_interface(),
            }
            if heard.standing() != before {
                (turn.on_progress)(&heard);
            }
            Sighting { has_answered: heard.has_answered, grace: is_to_stop.then_some(SAVING) }
        };
        run.events().emit(EventKind::InterfaceOpened);
        let to_stderr = run.caller.output == WorkerOutput::Stderr;
        let ties = Ties {
            streams: Streams::Terminal { to_stderr },
            complaints: &String::new,
            kill: &CancelToken::new(),
        };
        let exit = self.run(ready, (turn, login), ties, &mut catch_up)?;
        catch_up(false);
        Ok((if exit == LEFT_BY_CTRL_C { Exit::Code(0) } else { exit }, heard))
    }

    fn get_ready(&self, turn: &Turn<'_>) -> Result<Ready> {
        let run = self.desk.run;
        let lease = self.desk.lease;
        let is_confined = self.desk.confinement.is_some();
        let files = self.folder.join(FILES);
        let scratch = &lease.view().tmp;
        [&files, &lease.tmp()].into_iter().try_for_each(|it| fs::own_dir(it))?;
        let prompt_file = lease.put_in_tmp(PROMPT_FILE, turn.message.as_bytes())?;
        let seen_files = if lease.view().is_mounted {
            scratch.with_file_name("conversation")
        } else {
            files.clone()
        };
        let root = &run.repo().work_tree;
        let state = means(self.desk).map(|it| State::open(self.agent, &self.folder, root, it));
        let state = state.transpose()?.unwrap_or_default();
        // Without mounts it has no loopback of its own either, and reaches only the ports that it is given.
        let needs_port = means(self.desk) == Some(Means::Links) && self.agent.needs_port();
        let free = needs_port.then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr());
        let free = free.transpose().at("find a free port for", &self.agent.name)?;
        let places = Places {
            port: free.map(|it| it.port()),
            prompt_file: &prompt_file,
            conversation: turn.conversation,
            conversation_folder: &seen_files,
            scratch,
            state: state.moved_to.as_deref(),
            project: &lease.view().root,
            budget: turn.budget.map(|it| it.left),
            has_moved: turn.has_moved,
        };
        let mut command =
            self.agent.command((turn.opening, turn.form, turn.message), is_confined, &places)?;
        command.env.extend(state.variable.clone().map(|(name, folder)| (name, folder.into())));
        let mut own = if is_confined { self.agent.allowance(root) } else { Allowance::default() };
        let server = free.into_iter().flat_map(|it| Destination::all_in(&format!("http://{it}")));
        own.hosts.extend(server.map(HostPattern::from));
        own.mounts.add(state.rules.clone());
        own.mounts.show(&files, &seen_files, Access::Write);
        run.slots.secrets.learn(self.agent.logins());
        Ok(Ready { command, own, state })
    }

    fn input(&self, input: Input, turn: &Turn<'_>, listener: &mut Listener<'_>) -> Result<OwnedFd> {
        let lease = self.desk.lease;
        let errand = || Errand {
            message: turn.message.to_owned(),
            resumes: (*turn.opening != Opening::New).then(|| turn.conversation.clone()),
            folder: self.desk.folder(),
            is_confined: self.desk.confinement.is_some(),
            takes_overlapping_prompts: self.agent.takes_overlapping_prompts(),
            cost_limit: turn.budget.map(|it| it.conversation_so_far + it.left),
        };
        match input {
            Input::Nothing => File::open("/dev/null").map(Into::into),
            Input::Message => File::open(lease.tmp().join(PROMPT_FILE)).map(Into::into),
            Input::Line => listener.open_line(errand()),
        }
        .at("open the input of", &self.agent.name)
    }

    /// Runs the program, and looks after it and its `login` meanwhile.
    fn run(
        &self,
        Ready { command, own, mut state }: Ready,
        (turn, login): (&Turn<'_>, &mut StoredLogin),
        Ties { streams, complaints, kill }: Ties<'_>,
        look: impl FnMut(bool) -> Sighting + Send,
    ) -> Result<Exit> {
        let run = self.desk.run;
        // The time-out is that of the whole attempt, however many starts it takes.
        let program = Launch {
            argv: command.argv,
            variables: command.env,
            own,
            complaints,
            streams,
            timeout: None,
            cancel: kill,
        };
        let minder = Minder { agent: self.agent, desk: self.desk, state: &mut state, login, kill };
        let exit = until_done(|ended| minder.mind(ended, look), || (turn.launch)(program));
        for warning in state.close(&self.folder) {
            run.events().warn(warning);
        }
        run.slots.secrets.learn(self.agent.logins());
        exit
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
