//! One command for a cluster to execute, and what it has left when it is done.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bazel_remote_apis::google::protobuf;
use prost::Message;
use tonic::Code;

use super::upload::Search;
use super::{Digest, Folder, Session, api};
use crate::error::{Context, Result};
use crate::ids::RunId;
use crate::path::RepoPath;

/// The most that is read of a list of outputs, and the most files that are taken from it.
const MAX_LIST_BYTES: u64 = 64 << 20;
const MAX_OUTPUTS: usize = 500_000;
/// How much of the command's own complaints is kept.
const MAX_COMPLAINT: u64 = 1 << 20;
/// How often lost files are sent again for one action.
const MOST_RESENDS: usize = 2;

pub(crate) struct Action {
    pub argv: Vec<String>,
    pub root: Rc<Folder>,
    /// The folder whose files are wanted afterwards.
    pub outputs: &'static str,
    pub timeout: Duration,
    /// True if the cluster is not told the `timeout`, and so uses a limit of its own.
    pub omits_timeout: bool,
    /// Whether the cluster may remember its result, for whoever asks for the same.
    pub may_be_cached: bool,
}

/// An action as the cluster knows it.
pub(crate) struct Prepared<'a> {
    action: &'a Action,
    digest: Digest,
    messages: [Vec<u8>; 2],
}

pub(crate) enum Executed {
    Finished(Finished),
    /// The action was not started, because the cluster allows none to take that long.
    TimeoutRefused,
}

pub(crate) struct Finished {
    pub exit_code: i32,
    /// The plain files in the folder of outputs, by their paths from there.
    pub files: BTreeMap<RepoPath, Digest>,
    /// What it wrote to standard error, if that is not huge.
    pub complaint: String,
}

impl Session<'_> {
    pub fn prepare<'a>(&self, action: &'a Action) -> Prepared<'a> {
        let properties = self.connection.cluster.settings.platform.clone().into_iter();
        let properties = properties.map(|(name, value)| api::platform::Property { name, value });
        let platform = Some(api::Platform { properties: properties.collect() });
        let outputs = action.outputs.to_owned();
        let is_old = self.connection.abilities.version < (2, 1);
        #[allow(deprecated, reason = "older clusters read only the older fields")]
        let command = api::Command {
            arguments: action.argv.clone(),
            output_paths: (!is_old).then(|| outputs.clone()).into_iter().collect(),
            output_directories: is_old.then_some(outputs).into_iter().collect(),
            platform: platform.clone(),
            ..Default::default()
        }
        .encode_to_vec();
        let seconds = action.timeout.as_secs().cast_signed();
        let message = api::Action {
            command_digest: Some(Digest::of(&command).message()),
            input_root_digest: Some(action.root.digest.message()),
            timeout: (!action.omits_timeout).then_some(protobuf::Duration { seconds, nanos: 0 }),
            do_not_cache: !action.may_be_cached,
            // No cache can have an action that nobody has asked for before.
            salt: if action.may_be_cached {
                Vec::new()
            } else {
                uuid::Uuid::new_v4().into_bytes().into()
            },
            platform,
        }
        .encode_to_vec();
        Prepared { action, digest: Digest::of(&message), messages: [command, message] }
    }

    /// The result of an earlier execution that succeeded, if the cluster still has one.
    pub fn remembered(&self, it: &Prepared<'_>) -> Result<Option<Finished>> {
        let result = it.action.may_be_cached.then(|| self.connection.look_up(&it.digest));
        let result = result.transpose()?.flatten().filter(|result| result.exit_code == 0);
        // Its outputs may have been thrown away since.
        Ok(result.and_then(|result| self.finished(it.action, result).ok()))
    }

    /// Sends the action's files and executes it.
    pub fn execute(&self, it: &Prepared<'_>) -> Result<Executed> {
        let Prepared { action, digest, messages } = it;
        let mut resends = 0;
        let mut search = self.survey.search();
        self.upload(&action.root, messages, search)?;
        self.survey.finish()?;
        loop {
            let result = self.connection.execute(digest, action.timeout, self.tell)?;
            match result.as_ref().map_err(|it| (it.code(), it.message().to_lowercase())) {
                Err((Code::InvalidArgument, said))
                    if said.contains("timeout") && !action.omits_timeout =>
                {
                    return Ok(Executed::TimeoutRefused);
                }
                Err((Code::DeadlineExceeded, _)) if action.omits_timeout => {
                    return Err(self.error(
                        "stopped the gate at a time limit of its own, which is shorter than the gate's `timeout`; \
                         have that limit raised, split the gate, or use `--local`",
                    ));
                }
                _ => {}
            }
            // A cluster that has lost a file should say so. One that fetches files only as they are
            // read may let the command fail instead, and that must not be blamed on the change.
            let is_doubtful = match &result {
                Ok(result) => result.exit_code != 0 && (resends > 0 || search == Search::Quick),
                Err(_) => true,
            };
            search = Search::Thorough;
            if !(is_doubtful && self.upload(&action.root, messages, search)?) {
                let result = result.map_err(|it| self.connection.failure("run the gate", &it))?;
                return self.finished(action, result).map(Executed::Finished);
            } else if resends == MOST_RESENDS {
                return Err(
                    self.error("keeps losing the gate's files; its storage may be too small")
                );
            }
            resends += 1;
        }
    }

    /// Returns the paths of copies of `files`. They last as long as the session.
    pub fn download(&self, files: impl IntoIterator<Item = Digest>) -> Result<Vec<PathBuf>> {
        let batch = RunId::random();
        let place = |(index, digest)| (digest, self.scratch.join(format!("{batch}-{index}")));
        let places: Vec<_> = files.into_iter().enumerate().map(place).collect();
        self.connection.fetch(&places)?;
        Ok(places.into_iter().map(|(_, path)| path).collect())
    }

    fn finished(&self, action: &Action, result: api::ActionResult) -> Result<Finished> {
        let folder = result.output_directories.iter().find(|it| it.path == action.outputs);
        let wanted = [
            (folder.and_then(|it| it.tree_digest.as_ref()), MAX_LIST_BYTES),
            (result.stderr_digest.as_ref(), MAX_COMPLAINT),
        ];
        let digests = wanted.map(|(digest, limit)| {
            digest.and_then(Digest::parse).filter(|it| it.size <= limit).unwrap_or(Digest::of(b""))
        });
        let read = |path: &PathBuf| std::fs::read(path).at("read", path);
        let copies = self.download(digests)?;
        let list = read(&copies[0])?;
        let complaint = read(&copies[1])?;
        let files = api::Tree::decode(&list[..]).ok().and_then(files_in);
        Ok(Finished {
            exit_code: result.exit_code,
            files: files.ok_or_else(|| self.error("sent a list of outputs that cannot be read"))?,
            complaint: String::from_utf8_lossy(&[result.stderr_raw, complaint].concat()).into(),
        })
    }
}

/// Names that could lead out of a folder are left out.
fn files_in(tree: api::Tree) -> Option<BTreeMap<RepoPath, Digest>> {
    let named = |folder| (Digest::of(&Message::encode_to_vec(folder)), folder);
    let folders: HashMap<_, &api::Directory> = tree.children.iter().map(named).collect();
    let mut pending: Vec<_> = tree.root.iter().map(|root| (RepoPath::default(), root)).collect();
    let mut files = BTreeMap::new();
    let mut count = 0;
    let is_safe = |name: &str| crate::path::is_safe_name(name.as_bytes());
    while let Some((path, folder)) = pending.pop() {
        count += folder.files.len() + folder.directories.len();
        if count > MAX_OUTPUTS {
            return None;
        }
        for file in folder.files.iter().filter(|it| is_safe(&it.name)) {
            files.insert(path.join(&file.name), Digest::parse(file.digest.as_ref()?)?);
        }
        for inner in folder.directories.iter().filter(|it| is_safe(&it.name)) {
            let digest = Digest::parse(inner.digest.as_ref()?)?;
            if digest.size > 0 {
                pending.push((path.join(&inner.name), folders.get(&digest)?));
            }
        }
    }
    Some(files)
}
