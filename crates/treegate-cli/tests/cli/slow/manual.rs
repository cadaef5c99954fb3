//! The manual, as a reader would follow it.
//!
//! Each page starts in a fresh project, and its `sh` blocks run there in order. A line must succeed, unless
//! it ends in `# exits N`. Each `toml` block must be accepted. A comment on the line before a block can say
//! `file: PATH` to have it saved there, or `not run: REASON`.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::agents::define;
use crate::fixture::Project;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Each page with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let folders = [Path::new(ROOT).to_owned(), Path::new(ROOT).join("docs")];
    let files = folders.iter().flat_map(|it| it.read_dir().unwrap()).map(|it| it.unwrap().path());
    let pages = files.filter(|it| it.extension().is_some_and(|it| it == "md"));
    pages.map(|it| (it.clone(), std::fs::read_to_string(it).unwrap())).collect()
}

/// It has what the manual's examples take for granted. Its agents add a file for each task.
fn project() -> Project {
    let p = Project::new();
    p.write(
        "Makefile",
        "test:\n\ttest -s src/app.py\nlint dependencies:\n\ttrue\nschema format:\n\techo $@ >> a\n",
    );
    p.sh("mkdir src; echo old > src/app.py; echo Hello > README.md; echo 'echo new > \"$1\"' > codemod; chmod +x codemod
        git add -A; git commit -qm project; git clone -q --bare . $TMP/origin; git remote add origin $TMP/origin
        git switch -qc new-gates; echo '*.env' > .worktreeinclude; git add -A; git commit -qm gates; git switch -q main");
    let work = "echo done > src/$TREEGATE_RUN.txt";
    define(&p, work, &format!("[agents.claude]\nrun = '{work}'\n[agents.codex]\nrun = '{work}'"));
    p
}

#[test]
fn its_commands_work_and_its_files_are_accepted() {
    let block =
        Regex::new(r"(?s)(?:<!-- (file|not run): ([^\n]+) -->\n)?```(\w+)\n(.*?)```").unwrap();
    let (fails, mut scripts) = (Regex::new(r"(?m)^(.*)# exits (\d+)$").unwrap(), 0);
    let scratch = project();
    if !(scratch.has_bubblewrap() && scratch.can("make and jq", "make -v; jq -V")) {
        return;
    }
    scratch.configure("[[gate]]\nname = 'test'\nrun = 'true'");
    for (page, text) in pages() {
        println!("{}", page.display());
        let p = std::cell::LazyCell::new(project);
        for found in block.captures_iter(&text) {
            let (note, content) = (found.get(1).map(|it| it.as_str()), &found[4]);
            match (note, &found[3]) {
                (Some("not run"), _) => {}
                (Some(_), _) => p.write(&found[2], content),
                (None, "sh") => {
                    p.sh(&fails.replace_all(content, "code=0; $1 || code=$$?; test $$code = $2"));
                    scripts += 1;
                }
                (None, "toml") if content.contains("[[step]]") => {
                    scratch.write("../plan.toml", content);
                    scratch.tg(&["pipeline", "--dry-run", "../plan.toml"]).exits(0);
                }
                (None, "toml") => {
                    scratch.write("../repo/treegate.toml", content);
                    scratch.tg(&["trust"]).exits(0);
                }
                _ => {}
            }
        }
    }
    assert!(scripts > 25, "only {scripts} blocks ran");
}

#[test]
fn its_pre_push_hook_judges_what_is_pushed() {
    let p = project();
    p.configure("[[gate]]\nname = 'test'\nrun = 'make test'");
    p.sh(&format!(
        "cp {ROOT}/examples/pre-push.sh .git/hooks/pre-push; git push -q origin main
        : > src/app.py; git commit -qam broken; if git push origin main; then exit 1; fi
        echo mended > src/app.py; if git push origin main; then exit 1; fi"
    ));
}

#[test]
fn its_links_lead_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |wanted: regex::Match<'_>| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            assert!(
                target.exists() && found.get(2).is_none_or(has),
                "{}: {}",
                page.display(),
                &found[0]
            );
        }
    }
}

#[test]
fn it_quotes_only_messages_that_exist() {
    let sources =
        Project::new().sh(&format!("find {ROOT}/crates/*/src -name '*.rs' -exec cat {{}} +"));
    let sources = Regex::new(r"\\\n\s*").unwrap().replace_all(&sources, "");
    let page = include_str!("../../../../../docs/troubleshooting.md");
    let quoted: Vec<_> =
        page.lines().filter_map(|it| it.strip_prefix("### `")?.strip_suffix('`')).collect();
    assert!(quoted.len() > 5);
    assert_eq!(quoted.into_iter().filter(|it| !sources.contains(it)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn it_stays_short() {
    let is_generated = |page: &Path| page.ends_with("commands.md") || page.ends_with("settings.md");
    let mut words = 0;
    for (page, text) in pages() {
        if page.with_file_name("").ends_with("docs") && !is_generated(&page) {
            words += text.split_whitespace().count();
        }
    }
    assert!(words < 14_000, "the manual has {words} words");
}
