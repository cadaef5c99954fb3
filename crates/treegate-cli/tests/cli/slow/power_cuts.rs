//! The order of the real program's system calls, on which surviving a power cut rests, and what
//! becomes of the damage that an earlier cut has left. `cargo bench --bench soak` makes real cuts.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::fixture::Project;

/// Follows a trace, and fails at the first call that gets ahead of a sync.
#[derive(Default)]
struct Disk {
    /// The files and folders whose content has been synced since it last changed.
    synced: BTreeSet<String>,
    /// In its batch mode git writes files out one by one, and the next sync then covers them all.
    written_out: BTreeSet<String>,
    /// The folders that have gained an object, a ref or the journal since they were last synced.
    unsynced_objects: BTreeSet<String>,
    unsynced_refs: BTreeSet<String>,
    /// How many of each kind were given their names.
    named: HashMap<&'static str, usize>,
}

impl Disk {
    fn follow(trace: &str, repo: &Path) -> Self {
        let (mut disk, mut unfinished) = (Self::default(), HashMap::new());
        for line in trace.lines() {
            let (pid, call) = line.split_once(' ').map(|(pid, call)| (pid, call.trim())).unwrap();
            match (call.strip_suffix(" <unfinished ...>"), call.split_once(" resumed>")) {
                (Some(start), _) => _ = unfinished.insert(pid, start),
                (_, Some((_, end))) => disk.call(&format!("{}{end}", unfinished[pid]), repo),
                _ => disk.call(call, repo),
            }
        }
        assert!(disk.unsynced_refs.is_empty(), "never synced: {:?}", disk.unsynced_refs);
        disk
    }

    fn call(&mut self, call: &str, repo: &Path) {
        let Some((name, arguments)) = call.strip_suffix("= 0").and_then(|it| it.split_once('('))
        else {
            return;
        };
        let paths = paths(arguments);
        match name {
            "fsync" | "fdatasync" => {
                self.unsynced_objects.remove(&paths[0]);
                self.unsynced_refs.remove(&paths[0]);
                self.synced.extend(
                    std::mem::take(&mut self.written_out).into_iter().chain([paths[0].clone()]),
                );
            }
            "syncfs" => {
                *self = Self {
                    named: std::mem::take(&mut self.named),
                    synced: std::mem::take(&mut self.synced),
                    ..Self::default()
                }
            }
            "sync_file_range" => self.written_out.extend([paths[0].clone()]),
            _ => self.rename(&paths[0], &paths[1], repo, call),
        }
    }

    fn rename(&mut self, from: &str, to: &str, repo: &Path, call: &str) {
        let was_synced = self.synced.remove(from);
        self.synced.extend(was_synced.then(|| to.to_owned()));
        let was_written_out = self.written_out.remove(from);
        self.written_out.extend(was_written_out.then(|| to.to_owned()));
        let Ok(inside) = Path::new(to).strip_prefix(repo) else { return };
        let folder = Path::new(to).parent().unwrap().to_str().unwrap().to_owned();
        let kind = match inside.iter().map(|it| it.to_str().unwrap()).collect::<Vec<_>>()[..] {
            [".git", "objects", fan, _] if fan.len() == 2 => "object",
            [".git", "treegate", "work.git", "objects", fan, _] if fan.len() == 2 => "object",
            [".git", "treegate", "work.git", "refs", ..] => "ref",
            [".git", "refs", ..] | [".git", "reftable", "tables.list"] => "ref",
            [".git", "treegate", "queues", _, "journal"] => "journal",
            [".git", "index"] => "index",
            [".git", "worktrees", _] => "slot",
            [".git", ..] => return,
            _ => "file",
        };
        *self.named.entry(kind).or_default() += 1;
        let data = if kind == "slot" {
            // A gate's index is in the repository that it is lent.
            let index = (!to.contains("-gate-")).then_some("index");
            ["commondir", "gitdir", "HEAD"]
                .into_iter()
                .chain(index)
                .all(|name| self.synced.remove(&format!("{from}/{name}")))
        } else {
            was_synced
        };
        assert!(data, "named before its data was synced: {call}");
        if kind == "object" {
            self.unsynced_objects.insert(folder);
            return;
        }
        assert!(
            self.unsynced_objects.is_empty(),
            "{:?} not synced before {call}",
            self.unsynced_objects
        );
        if matches!(kind, "journal" | "file") {
            assert!(
                self.unsynced_refs.is_empty(),
                "{:?} not synced before {call}",
                self.unsynced_refs
            );
        }
        self.unsynced_refs.extend(matches!(kind, "ref" | "journal").then_some(folder));
    }
}

/// The paths in a call's arguments. `strace -y` shows a descriptor's path in angle brackets.
fn paths(arguments: &str) -> Vec<String> {
    let (mut paths, mut folder) = (Vec::new(), None::<std::path::PathBuf>);
    for argument in arguments.trim_end().trim_end_matches(')').split(", ") {
        if let Some(name) = argument.strip_prefix('"') {
            paths.push(folder.take().unwrap_or_default().join(name.trim_end_matches('"')));
        } else if let Some((_, path)) = argument.split_once('<') {
            folder = Some(path.split('>').next().unwrap().into());
        }
    }
    let normal = |path: std::path::PathBuf| path.components().collect::<std::path::PathBuf>();
    paths.into_iter().chain(folder).map(|path| normal(path).to_str().unwrap().to_owned()).collect()
}

/// Each run has an uncommitted edit to store, and a real merge to make.
pub fn check_each_mode(p: &Project) {
    if !p.can("strace", "strace -f -o /dev/null true") {
        return;
    }
    p.sh("treegate warm; git branch side");
    let many = "mkdir many; for n in $(seq 70); do echo many $n > many/$n; done";
    for (line, mode, more, kinds) in [
        (10, "files", "true", "file journal object ref slot"),
        (20, "files", many, "file journal object ref slot"),
        (30, "none", "git commit -qam worker", "object ref slot"),
        (40, "commit", "true", "file index journal object ref slot"),
        (50, "branch --branch side", "true", "journal object ref slot"),
    ] {
        p.sh(&format!("git commit -qam before --allow-empty; echo {line} >> a; sed -i '1s/.*/user {line}/' lines
            git commit -qm user lines; git branch -f side"));
        let calls = "fsync,fdatasync,syncfs,sync_file_range,rename,renameat,renameat2,link,linkat";
        p.sh(&format!(
            "strace -f -y -qq -s 4096 -e signal=none -e trace={calls} -o $TMP/trace \
             treegate run --no-fence --sandbox none --gate true --from HEAD~ --land {mode} -- sh -c 'sed -i {line}s/.*/step/ lines; {more}'"
        ));
        let disk = Disk::follow(&p.sh("cat $TMP/trace"), &p.repo);
        let named: BTreeSet<_> = disk.named.into_keys().collect();
        assert_eq!(Vec::from_iter(named).join(" "), kinds, "{mode}");
    }
}

#[test]
fn data_is_synced_then_named_then_its_folder_is_synced_and_only_then_is_it_referred_to() {
    check_each_mode(&Project::new());
}

#[test]
fn objects_that_the_user_has_just_written_are_synced_before_a_ref_builds_on_them() {
    let p = Project::new();
    if p.can("strace", "strace -f -o /dev/null true") {
        let blob = p.sh("treegate run -- touch c > /dev/null; echo new > a; git commit -qam new; git rev-parse HEAD:a");
        let trace = p.sh(
            "strace -f -y -e trace=fsync -o $TMP/trace treegate run -- touch d; cat $TMP/trace",
        );
        let position = |text: &str| trace.find(text).unwrap();
        assert!(position(&blob[2..]) < position("refs/treegate/runs/"));
    }
}

/// A held run whose objects and ref are empty files, as after a cut on a disk that ignores syncs.
fn after_an_unsynced_run(worker: &str) -> Project {
    let p = Project::new();
    p.sh("git repack -adq; echo staged > b/y; git add b/y; sed -i 1s/.*/mine/ lines; sleep 0.1; ls .git/objects/??/* > $TMP/sound");
    p.run(&["--land", "none", "--from", "HEAD", "--gate", "true"], worker).is("held");
    p.sh("for file in $(ls .git/objects/??/* .git/treegate/work.git/objects/??/* | grep -vxFf $TMP/sound) .git/treegate/work.git/refs/treegate/runs/*; do rm $file; : > $file; done");
    p
}

const WORKER: &str = "echo step >> lines; echo step >> b/x";

#[test]
fn empty_objects_and_broken_refs_block_no_run() {
    let p = after_an_unsynced_run(WORKER);
    p.run(&["--from", "HEAD", "--gate", "grep mine lines"], WORKER).is("landed");
    p.run(&["--gate", "git diff HEAD~"], "touch c").is("landed");
    assert_eq!(
        p.sh("sed -n '1p;$p' lines; git add -A; git commit -qm all; git show HEAD:b/x"),
        "mine\nstep\nx\nstep"
    );
}

#[test]
fn doctor_names_empty_objects_and_broken_refs_and_its_cure_works() {
    let p = after_an_unsynced_run(WORKER);
    p.sh("git hash-object .gitignore | tr 0-9a-f 1-9a-f0 > .git/treegate/work.git/refs/treegate/runs/dangling; ! git store fsck");
    let told = p.sh("treegate doctor");
    assert!(
        told.contains("empty files") && told.matches("refs/treegate/runs/").count() == 2,
        "{told}"
    );
    let cure: Vec<_> = told.lines().filter(|line| line.starts_with("  ")).collect();
    p.sh(&format!("{}\ngit fsck; git store fsck; git log --all; git gc -q", cure.join("\n")));
    assert!(!p.sh("treegate doctor").contains("crash"));
    p.run(&["--from", "HEAD", "--gate", "grep mine lines"], WORKER).is("landed");
}

#[test]
fn doctor_blames_no_sound_ref_when_head_is_unborn_or_broken() {
    for damage in ["git checkout -q --orphan pages", ": > .git/refs/heads/main"] {
        let p = Project::new();
        p.run(&["--land", "none"], "touch c").is("held");
        assert!(!p.sh(&format!("{damage}; treegate doctor || :")).contains("refs/treegate/runs/"));
    }
}

#[test]
fn held_work_with_an_empty_object_does_not_land_and_doctor_names_its_ref() {
    let p = Project::new();
    let held = p.run(&["--land", "none"], "echo held > c").is("held");
    p.sh("file=.git/treegate/work.git/objects/$(echo held | git hash-object --stdin | sed 's,..,&/,'); chmod u+w $file; : > $file");
    assert!(p.sh("treegate doctor").contains(held.text("/ref")));
    p.tg(&["apply", "last", "--land", "branch", "--branch", "z"]).is("error").says("empty");
    assert_eq!(p.sh("git branch --list z"), "");
}

#[test]
fn a_killed_runs_work_is_saved_past_what_a_cut_left_of_its_ref() {
    let p = Project::new();
    let worker = "echo half > c; echo $TREEGATE_RUN > $TMP/run; touch $TMP/started; sleep 600";
    let child = p.start_run(&[], worker);
    p.wait_for("started");
    crate::fixture::signal(&child, rustix::process::Signal::KILL);
    crate::fixture::Answer::of(child);
    p.sh("ref=.git/treegate/work.git/refs/treegate/runs/$(cat $TMP/run); mkdir -p ${ref%/*}; touch $ref $ref.lock");
    assert_eq!(p.kept(&p.tg(&["show", "last"]), "c"), "half");
}
