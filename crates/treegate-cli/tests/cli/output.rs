//! What people read. `INSTA_UPDATE=always cargo test` writes the snapshots in `output/` again.

use crate::fixture::Project;

/// Compares the status and the output of each of `commands` with the snapshot called `name`.
#[track_caller]
fn check(p: &Project, name: &str, commands: &[&str]) {
    let transcript = |command: &&str| {
        let output = p.command("sh", &["-c", command]).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let section =
            |name, text: String| if text.is_empty() { text } else { format!("--- {name}\n{text}") };
        let (stdout, stderr) = (section("stdout", stdout), section("stderr", stderr));
        format!("$ {command}\n{stderr}{stdout}--- exit {}\n\n", output.status.code().unwrap())
    };
    let mut text = commands
        .iter()
        .map(transcript)
        .collect::<String>()
        .replace(p.tmp.to_str().unwrap(), "$TMP");
    for report in p.tg(&["log"]).json.as_array().unwrap() {
        for id in ["run", "pipeline"].iter().filter_map(|key| report[key].as_str()) {
            text = text.replace(id, "[run-id]");
        }
    }
    let filters = vec![
        (r"\d{4}-\d\d-\d\dT[\d:]+Z", "[date]"),
        (r"\b[0-9a-f]{40}\b|\b[0-9a-f]{10}\b", "[commit]"),
        (r" *\b(\d+ms|[\d.]+s)\b *", " [time] "),
        (r"(?m)(\[time\]) [─█▒░ ]*$", "$1"),
        (r"\[time\] ([)\n])", "[time]$1"),
        (r"(TIME|OUTCOME|AGE) +", "$1 "),
    ];
    insta::with_settings!({
        filters => filters, snapshot_path => "output", prepend_module_to_snapshot => false, omit_expression => true
    }, { insta::assert_snapshot!(name, text) });
}

fn project() -> Project {
    let p = Project::new();
    p.configure(
        "[sandbox]\nbackend = 'none'\n[[gate]]\nname = 'test'\nrun = '! grep bad a'\n[[gate]]\nname = 'docs'\nrun = 'true'",
    );
    p
}

#[test]
fn a_run_that_lands() {
    let commands = [
        "treegate run --name fix --only test -- sh -c 'echo working; echo good >> a'",
        "treegate show last",
        "treegate undo last",
        "treegate run --land commit --no-gates -- git mv a c",
    ];
    check(&project(), "lands", &commands);
}

#[test]
fn runs_that_do_not_land() {
    let commands = [
        "treegate run -- sh -c 'echo bad >> a'",
        "treegate run -- sh -c 'touch c; exit 7'",
        "treegate run -- ln -s a link",
        "echo mine >> a; treegate run --land commit --retries 2 -- sh -c 'echo step >> a'",
        "treegate run --land none -- touch c",
        "treegate run --only tset -- true",
    ];
    check(&project(), "does_not_land", &commands);
}

#[test]
fn an_atomic_pipeline_with_an_optional_step() {
    let p = project();
    let plan = "atomic = true\n[[step]]\nid = 'one'\nrun = 'touch one'
        [[step]]\nid = 'extra'\nrun = 'echo no luck; false'\noptional = true\nneeds = ['one']";
    std::fs::write(p.tmp.join("plan.toml"), plan).unwrap();
    check(&p, "atomic_pipeline", &["treegate pipeline ../plan.toml", "treegate log"]);
}
