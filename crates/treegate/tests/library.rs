//! The library's own interface, against real repositories.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use treegate::*;

struct Fixture {
    dir: tempfile::TempDir,
    repo: PathBuf,
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let script = "git init -q repo; cd repo; echo a > a; git add a
            git -c user.name=Test -c user.email=test@example.com -c commit.gpgSign=false commit -qm first";
        let mut command = std::process::Command::new("sh");
        command.args(["-ec", script]).env_clear().env("PATH", std::env::var("PATH").unwrap());
        assert!(command.current_dir(&dir).status().unwrap().success());
        Self { repo: dir.path().canonicalize().unwrap().join("repo"), dir }
    }

    fn builder(&self) -> WorkspaceBuilder {
        Workspace::builder(&self.repo).pool_dir(self.dir.path().join("pool"))
    }

    fn open(&self) -> Workspace {
        self.builder().open().unwrap()
    }
}

fn writes(name: &str) -> impl FnMut(&StepContext) -> Result<Value, WorkerError> {
    move |ctx| {
        std::fs::write(ctx.worktree_path().join(name), "step\n")?;
        Ok(json!({"tokens": 812}))
    }
}

#[test]
fn a_closure_lands_and_its_value_is_stored() {
    let fixture = Fixture::new();
    let history = fixture.dir.path().join("own.sqlite");
    let workspace = fixture.builder().history_path(&history).open().unwrap();
    let step = Step::new("notes").gate(Gate::command("test", ["test", "-s", "notes"]));
    let report = workspace.execute_step(&step, writes("notes")).unwrap();
    assert!(
        matches!(&report.changes[..], [FileChange { status: ChangeStatus::Added, old_path: None, path, .. }] if path == "notes")
    );
    assert_eq!(workspace.show("last").unwrap().value["tokens"], 812);
    assert!(
        fixture.repo.join("notes").exists()
            && history.exists()
            && fixture.open().log(&Filter::default(), 1).unwrap().is_empty()
    );
}

#[test]
fn errors_are_typed_and_carry_the_report() {
    let fixture = Fixture::new();
    let (workspace, step) = (fixture.open(), Step::new("step"));
    let error = workspace
        .execute_step(&step.clone().gate(Gate::shell("test", "echo why; false")), writes("b"))
        .unwrap_err();
    assert!(
        matches!(&error, Error::GateFailed { gate, output, .. } if gate == "test" && output == "why\n")
    );
    assert_eq!(error.report().unwrap().outcome, Outcome::GateFailed);

    let error = workspace.execute_step(&step, |ctx| {
        std::fs::write(fixture.repo.join("a"), "user\n")?;
        writes("a")(ctx)
    });
    assert!(matches!(error, Err(Error::Conflict { paths, .. }) if paths == [PathBuf::from("a")]));
    let error = workspace.execute_step(&step, |ctx| {
        Ok(std::fs::remove_dir_all(ctx.worktree_path()).map(|()| Value::Null)?)
    });
    assert!(matches!(error, Err(Error::Worktree { .. })));
    let error = workspace.execute_step(&step, |_| Err("no luck".into()));
    assert!(
        matches!(error, Err(Error::WorkerFailed { source, .. }) if source.to_string() == "no luck")
    );
}

#[test]
fn work_is_kept_through_a_drop_a_panic_and_a_cancellation() {
    let fixture = Fixture::new();
    let workspace = fixture.open();
    let ctx = workspace.isolate("../experiment").unwrap();
    assert_eq!(ctx.step_id(), "experiment");
    writes("dropped")(&ctx).unwrap();
    drop(ctx);
    let panics = || {
        workspace.execute_step(&Step::new("panics"), |ctx| {
            writes("panicked")(ctx).map(|_| panic!("on purpose"))
        })
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    let cancel = CancelToken::new();
    let result = workspace.execute_step(&Step::new("stops").cancel_token(cancel.clone()), |ctx| {
        cancel.cancel();
        writes("cancelled")(ctx)
    });
    assert!(matches!(result, Err(Error::Interrupted { .. })));

    let told: Vec<_> = workspace
        .log(&Filter::default(), 9)
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it.outcome, it.changes[0].path.display()))
        .collect();
    assert_eq!(told, ["interrupted cancelled", "worker_failed panicked", "held dropped"]);
    assert_eq!(
        (workspace.status().unwrap().pool.busy, std::fs::read_dir(&fixture.repo).unwrap().count()),
        (0, 2)
    );
}

struct Shouting;

impl Executor for Shouting {
    fn name(&self) -> &str {
        "shouting"
    }

    fn execute(&self, job: &Job<'_>) -> std::io::Result<Exit> {
        job.write_output(b"HEY ")?;
        job.run(job.argv())
    }
}

#[test]
fn threads_share_a_workspace_an_executor_and_an_observer() {
    let (fixture, ends) = (Fixture::new(), Arc::new(Mutex::new(Vec::new())));
    let heard = ends.clone();
    let observer = move |event: &Event| {
        if let EventKind::Finished { outcome, .. } = event.kind {
            heard.lock().unwrap().push(outcome);
        }
    };
    let workspace = fixture.builder().executor(Shouting).observer(observer).open().unwrap();
    std::thread::scope(|scope| {
        for name in ["0", "1", "2", "3", "4", "5"] {
            let workspace = &workspace;
            scope.spawn(move || {
                let report = workspace
                    .execute_step(
                        &Step::new(name).gate(Gate::shell("own", format!("cat {name}"))),
                        writes(name),
                    )
                    .unwrap();
                assert_eq!(
                    (report.sandbox.as_deref(), &*report.gates[0].output),
                    (Some("shouting"), "HEY step\n")
                );
            });
        }
    });
    assert_eq!(*ends.lock().unwrap(), [Outcome::Landed; 6]);
}

#[test]
fn named_worktrees() {
    let fixture = Fixture::new();
    let workspace = fixture.open();
    let tree = workspace.create_worktree("feature/tk-421").unwrap();
    assert!(
        matches!(workspace.create_worktree("feature/tk-421"), Err(Error::WorktreeExists { path, .. }) if path == tree.path())
    );
    assert_eq!(
        (workspace.worktree("feature/tk-421").unwrap(), workspace.worktrees().unwrap().len()),
        (tree.clone(), 2)
    );
    assert!(workspace.cleanup_worktree(tree.path(), Cleanup::default()).unwrap().branch_deleted);
    assert!(workspace.worktree("feature/tk-421").is_err());
}

#[test]
fn a_pipeline_registers_its_worktrees_and_releases_only_its_own() {
    let fixture = Fixture::new();
    let workspace = fixture.open();
    let other = workspace.isolate("other").unwrap();
    let pipeline =
        Pipeline::parse("[[step]]\nid = 's'\nrun = 'touch $TREEGATE_ITEM'\neach = ['x', 'y']")
            .unwrap();
    let registry = workspace.run_pipeline(&pipeline).unwrap().worktrees;
    assert!(registry.entries().iter().all(
        |entry| entry.repo_root == fixture.repo && entry.worktree_path != other.worktree_path()
    ));
    assert_eq!((registry.count(), workspace.status().unwrap().pool.busy), (2, 1));

    let copy = registry.entries();
    registry.register(WorktreeEntry::new("late", "src/../tests", "."));
    assert_eq!(
        (copy.len(), &registry.entries()[2].worktree_path),
        (2, &std::fs::canonicalize("tests").unwrap())
    );
}

#[test]
fn the_public_types_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Workspace, Step, StepContext, Pipeline, Report, Error, WorktreeRegistry, CancelToken)>(
    );
}

#[test]
fn a_report_has_its_kind_and_says_what_can_be_done_next() {
    let fixture = Fixture::new();
    let (workspace, step) = (fixture.open(), Step::new("step"));
    let last = || {
        let report = workspace.show("last").unwrap();
        let actions: Vec<_> =
            report.next_actions().iter().map(|it| it.action.to_string()).collect();
        format!("{}: {}", report.kind, actions.join(" "))
    };
    let gated = step.clone().gate(Gate::shell("test", "test ! -e b"));
    workspace.execute_command(&gated, ["touch", "b"]).unwrap_err();
    assert_eq!(last(), "run: diff apply shell continue");
    workspace.execute_step(&step.clone().protect("b"), writes("b")).unwrap_err();
    assert_eq!(last(), "run: diff shell apply_protected");

    let applied = workspace.apply("last", &step.clone().allow_protected(true)).unwrap();
    assert_eq!(last(), "apply: undo");
    assert_eq!(applied.obstacle(Action::Apply), Some(Obstacle::InPlace));
    workspace.check(&gated).unwrap_err();
    assert_eq!(last(), "check: show");
    workspace.undo("last", &step).unwrap();
    assert_eq!(last(), "undo: undo");
    let undone = workspace.show(applied.run.as_str()).unwrap();
    assert_eq!(undone.obstacle(Action::Undo), Some(Obstacle::NotInPlace));

    // A step's name says nothing of its kind.
    workspace.execute_command(&Step::new("check"), ["true"]).unwrap();
    assert_eq!(last(), "run: ");
}
