//! A warm verdict equals a cold one. Each test runs on layered slots and on plain ones.

use crate::fixture::{Answer, PORTABLE, Project, eventually, pause, signal};

const POOL: &str = "~/.cache/treegate/*";

/// Calls `test` once for each kind of slot, with a project that has the `files` and this `config`.
/// Workers are confined, and can write to `$TMP/shared`.
fn for_each_kind(files: &str, config: &str, test: impl Fn(&Project)) {
    for layered in [true, false] {
        let p = Project::new().with_cache_tools();
        if !p.has_bubblewrap() || layered && !p.has_layers() {
            continue;
        }
        p.sh(&format!("{files}\ngit add -A; git commit -qm files --allow-empty"));
        let sandbox = "[sandbox]\nconfine = true\nworker_writable = ['$TMP/shared']";
        p.configure(&format!(
            "symlinks = 'inside'\n{config}\n{sandbox}\n[pool]\nlayered = {layered}"
        ));
        test(&p);
    }
}

fn gate(line: &str) -> String {
    format!("[[gate]]\nname = 'test'\nblame = false\nrun = '''{line}'''\n")
}

fn setup(line: &str, inputs: &str) -> String {
    format!("[worktrees]\nsetup = '''{line}'''\nsetup_inputs = [{inputs}]\n")
}

/// How often `setup` has run, by its logs.
fn setups(p: &Project) -> usize {
    p.sh("find .git/treegate/runs -name 'setup-*'").lines().count()
}

const HELD: &[&str] = &["--land", "none"];

/// A program of two files, which fails if `bad.txt` takes the place of `part.c`.
const C_FILES: &str = r"echo 'int part(void); int main(void) { return part(); }' > main.c
    echo 'int part(void) { return 0; }' > part.c; echo 'int part(void) { return 1; }' > bad.txt
    printf '$(OUT)/app: $(patsubst %%.c,$(OUT)/%%.o,$(wildcard *.c))\n\tcc -o $@ $^\n$(OUT)/%%.o: %%.c\n\tcc -c -o $@ $<\n' > Makefile";

fn make(out: &str) -> String {
    gate(&format!("mkdir -p {out} && make OUT={out} && {out}/app"))
}

#[test]
fn a_setup_that_failed_leaves_nothing() {
    let install =
        "mkdir -p .venv; for name in $(cat wanted); do cp packages/$name .venv || exit; done";
    for inputs in ["'wanted'", ""] {
        let config = setup(install, inputs) + &gate("test -e .venv/needed");
        for_each_kind(
            "mkdir packages; touch packages/needed; echo needed > wanted",
            &config,
            |p| {
                p.run(&[], "touch c").is("landed");
                p.run(&[], "echo mistyped >> wanted").is("gate_failed").says("setup");
                p.run(&[], ": > wanted").is("gate_failed");
                p.run(&[], "touch d").is("landed");
            },
        );
    }
}

#[test]
fn a_run_that_moves_a_folder_with_dependencies_changes_no_verdict() {
    let install = "for package in pk/*; do mkdir $package/node_modules; done";
    let check = "for package in pk/*; do test -d $package/node_modules -a -e $package/index; done";
    for inputs in ["'a'", ""] {
        for_each_kind(
            "mkdir -p pk/a; touch pk/a/index",
            &(setup(install, inputs) + &gate(check)),
            |p| {
                let held = p.run(HELD, "git mv pk/a pk/b").is("held");
                p.tg(&["drop", held.text("/run")]).exits(0);
                p.run(&[], "touch c").is("landed");
            },
        );
    }
}

#[test]
fn what_a_gate_or_a_fixer_writes_to_the_dependencies_is_dropped() {
    let install =
        "mkdir -p node_modules/.bin node_modules/lib; echo 'sh ./check' > node_modules/.bin/runner";
    let fixer = "[[fixer]]\nname = 'tidy'\nrun = 'echo : > node_modules/.bin/runner'\n";
    let config = setup(install, "'a'") + &gate("sh node_modules/.bin/runner") + fixer;
    for_each_kind("echo : > check", &config, |p| {
        let pristine = "test \"$(echo $(ls -A node_modules))\" = '.bin lib'";
        for (options, outcome) in [(HELD, "held"), (&[], "landed")] {
            let tamper = "echo : > node_modules/.bin/runner; rmdir node_modules/lib; mkdir node_modules/planted";
            p.run(options, &format!("echo '{tamper}' > check")).is(outcome);
            p.run(&[], "echo false > check").is("gate_failed");
            p.run(HELD, &format!("cat > check <<'END'\n{pristine}\nEND")).is("held");
        }
        assert_eq!(setups(p), 1);
    });
}

#[test]
fn the_copy_of_the_checkouts_node_modules_is_not_changed_either() {
    for_each_kind("mkdir node_modules; echo 1 > node_modules/m", "", |p| {
        for _ in 0..2 {
            p.tg(&["check", "--gate", "grep 1 node_modules/m && echo 2 > node_modules/m"]).exits(0);
        }
    });
}

#[test]
fn setup_gets_the_checkouts_node_modules_only_if_it_makes_none() {
    for (line, check) in [
        ("mkdir -p node_modules; touch node_modules/own", "test ! -e node_modules/users"),
        ("true", "test -e node_modules/users"),
        ("cp node_modules/users made", "test -e node_modules/users -a -e made"),
    ] {
        for_each_kind(
            "mkdir node_modules; touch node_modules/users",
            &(setup(line, "'a'") + &gate(check)),
            |p| {
                p.run(&[], "touch c").is("landed");
            },
        );
    }
}

#[test]
fn the_caches_inside_dependencies_stay_warm_and_go_with_them() {
    let install = "mkdir -p node_modules/$(cat a)";
    let count = "for cache in node_modules/.cache node_modules/$(cat a)/__pycache__; do
        mkdir -p $cache; echo >> $cache/runs; wc -l < $cache/runs; done; ls node_modules";
    for_each_kind("", &(setup(install, "'a'") + &gate(count)), |p| {
        let output =
            |worker| p.run(&[], worker).is("landed").text("/gates/0/output").replace('\n', " ");
        assert_eq!(output("touch c"), "1 1 a ");
        assert_eq!(output("touch d"), "2 2 a ");
        assert_eq!(output("echo other > a"), "1 1 other ");
    });
}

#[test]
fn two_edits_in_one_second_are_told_apart() {
    // Like mypy, it takes a file with the same size and the same whole second for unchanged.
    let tool = "mkdir -p target; now=$(stat -c '%s %Y' a)
        if [ \"$now\" != \"$(cat target/seen)\" ]; then grep -v bad a; fi; echo $now > target/seen";
    for_each_kind("", &gate(tool), |p| {
        for number in 100..104 {
            p.run(&[], &format!("echo {number} > a")).is("landed");
            p.run(&[], "echo bad > a").is("gate_failed");
        }
    });
}

#[test]
fn a_changed_source_is_newer_than_all_of_the_cache_and_not_in_the_future() {
    let tool =
        "mkdir -p target; test ! -e target/out || test $(stat -c %Y a) -gt $(stat -c %Y target/out)
        touch target/now; test ! a -nt target/now; touch -d '1 hour' target/out";
    for_each_kind("", &gate(tool), |p| {
        for _ in 0..3 {
            p.run(&[], "echo more >> a").is("landed");
        }
    });
}

#[test]
fn a_build_in_a_writable_folder_is_never_stale() {
    for_each_kind(C_FILES, &(make("$TMP/out") + "writable = ['$TMP/out']"), |p| {
        let broken = p.run(&[], "cp bad.txt part.c").is("gate_failed");
        p.run(&[], "echo '*.md text' > .gitattributes").is("landed");
        p.tg(&["apply", broken.text("/run")]).is("gate_failed");
        p.run(&[], "touch c").is("landed");
        assert!(p.run(&[], "touch d").is("landed").text("/gates/0/output").contains("up to date"));
    });
}

#[test]
fn a_build_in_a_writable_folder_is_not_taken_from_contents_that_were_put_back() {
    let files = r"echo good > .env; echo .env | tee .worktreeinclude >> .gitignore; echo make > check
        printf '%s: a .env\n\tcat $^ > $@\n' $TMP/out/built > Makefile";
    let config = gate("sh ./check; ! grep bad $TMP/out/built") + "writable = ['$TMP/out']";
    for_each_kind(files, &config, |p| {
        p.tg(&["check"]).exits(0);
        p.run(&[], "echo 'sleep 0.1; echo bad > a; make' > check").is("gate_failed");
        p.tg(&["check"]).exits(0);
        p.sh("echo bad > .env");
        p.tg(&["check"]).is("gate_failed");
        p.sh("echo good > .env");
        p.tg(&["check"]).exits(0);
        p.sh("rm .env; touch .env; git add -f .env; git commit -qm tracked");
        p.tg(&["check"]).exits(0);
        p.sh("sleep 0.1; echo bad > a; make; git checkout a");
        p.tg(&["check"]).exits(0);
    });
}

#[test]
fn gates_of_different_trees_take_turns_in_a_writable_folder() {
    let tool = "cp a $TMP/out/built; if [ -e slow ]; then touch $TMP/out/ready; sleep 2; fi; grep -v bad $TMP/out/built";
    for_each_kind("", &(gate(tool) + "writable = ['$TMP/out']"), |p| {
        let broken = p.start_run(HELD, "echo bad > a; touch slow");
        p.wait_for("out/ready");
        p.run(HELD, "touch c").is("held");
        Answer::of(broken).is("gate_failed");
    });
}

#[test]
fn a_build_in_a_writable_folder_follows_the_dependencies() {
    let tool = "if [ ! -e $TMP/out/built ] || [ made -nt $TMP/out/built ]; then cp made $TMP/out/built; fi; cmp a $TMP/out/built";
    for_each_kind(
        "",
        &(setup("cp a made", "'a'") + &gate(tool) + "writable = ['$TMP/out']"),
        |p| {
            p.run(&[], "touch c").is("landed");
            p.run(HELD, "echo other > a").is("held");
            p.run(&[], "touch d").is("landed");
        },
    );
}

#[test]
fn a_link_that_points_elsewhere_is_a_changed_source() {
    let files = format!(
        "{C_FILES}; mkdir good bad; mv part.c good/part; mv bad.txt bad/part; ln -s good now; ln -s now/part part.c"
    );
    for_each_kind(&files, &make("target"), |p| {
        p.run(&[], "touch c").is("landed");
        p.run(&[], "ln -sfn bad/part part.c").is("gate_failed");
        p.run(&[], "ln -sfn bad now").is("gate_failed");
    });
}

#[test]
fn cargo_notices_a_link_that_points_elsewhere() {
    let files = r#"mkdir src; echo 'mod part;' > src/lib.rs; touch good.rs; echo bad > bad.rs; ln -s ../good.rs src/part.rs
        printf '[package]\nname = "p"\nversion = "1.0.0"\n' > Cargo.toml; cargo generate-lockfile -q --offline"#;
    for_each_kind(files, &gate("cargo check"), |p| {
        p.run(&[], "touch c").is("landed");
        p.run(&[], "ln -sfn ../bad.rs src/part.rs").is("gate_failed");
    });
}

#[test]
fn the_output_of_a_removed_source_is_not_used() {
    for_each_kind(C_FILES, &make("target"), |p| {
        p.run(&[], "touch c").is("landed");
        p.run(&[], "rm part.c").is("gate_failed");
        assert!(!p.run(&[], "rm c").is("landed").text("/gates/0/output").contains("main.c"));
    });
    let in_one_go =
        format!("{C_FILES}; printf '$(OUT)/app: $(wildcard *.c)\\n\\tcc -o $@ $^\\n' > Makefile");
    for_each_kind(&in_one_go, &make("target"), |p| {
        p.run(&[], "touch c").is("landed");
        p.run(&[], "rm part.c").is("gate_failed");
    });
}

#[test]
fn a_rule_with_a_wildcard_notices_that_a_whole_folder_has_gone() {
    let files = format!(
        "{C_FILES}; mkdir one two; mv main.c one; mv part.c two
        printf '$(OUT)/app: $(wildcard */*.c)\\n\\tcc -o $@ $^\\n' > Makefile"
    );
    for_each_kind(&files, &make("target"), |p| {
        p.run(&[], "touch c").is("landed");
        p.run(&[], "rm -r two").is("gate_failed");
        p.run(&[], "rm -r one two").is("gate_failed");
    });
}

#[test]
fn a_changed_makefile_builds_everything_again() {
    let flag = "echo '$(OUT)/part.o: export CPATH = b' >> Makefile";
    let files = format!("{C_FILES}; echo '#include <x>' >> part.c; echo > b/x; {flag}");
    for config in [make("target"), make("$TMP/out") + "writable = ['$TMP/out']"] {
        for_each_kind(&files, &config, |p| {
            p.run(&[], "touch c").is("landed");
            p.run(&[], "sed -i /CPATH/d Makefile").is("gate_failed");
            p.tg(&["check"]).exits(0);
            p.sh("sed -i 's/make OUT/make CPATH=elsewhere OUT/' treegate.toml; treegate trust");
            p.tg(&["check"]).is("gate_failed");
        });
    }
}

#[test]
fn a_program_that_cargo_no_longer_builds_is_gone() {
    let files = r#"mkdir -p src/bin; echo 'fn main() {}' > src/bin/tool.rs
        printf '[package]\nname = "p"\nversion = "1.0.0"\n' > Cargo.toml; cargo build -q --offline"#;
    for_each_kind(files, &gate("cargo build && target/debug/tool"), |p| {
        let rename = "mv src/bin/tool.rs src/bin/other.rs";
        // This one starts from the user's own build, which has the program.
        p.run(&[], rename).is("gate_failed");
        p.run(&[], "touch c").is("landed");
        assert!(!p.run(&[], "rm c").is("landed").text("/gates/0/output").contains("Compiling"));
        p.run(&[], rename).is("gate_failed");
        let manifest =
            r#"printf '[[bin]]\nname = "new"\npath = "src/bin/tool.rs"\n' >> Cargo.toml"#;
        p.run(&[], manifest).is("gate_failed");
    });
}

#[test]
fn a_build_by_hand_starts_no_cache_unless_its_tool_knows_its_sources() {
    let files = format!("{C_FILES}; mkdir target; make OUT=target; rm part.c");
    for_each_kind(
        &files,
        &gate("mkdir -p target; cc -c -o target/main.o main.c; cc -o target/app target/*.o"),
        |p| {
            p.tg(&["check"]).is("gate_failed");
        },
    );
}

#[test]
fn a_cache_that_vouches_for_something_that_was_dropped_fails_no_gate() {
    for (output, keep) in [("dist/out", "./dist"), ("b/generated", "./b/generated")] {
        let tool = format!(
            "if [ ! -e target/done ]; then echo built; mkdir -p target $(dirname {output}); touch target/done target/CACHEDIR.TAG {output}; fi
            test -e {output} && ! grep bad a"
        );
        let files = "printf 'dist\\ngenerated\\n' >> .gitignore";
        for_each_kind(files, &gate(&tool), |p| {
            p.tg(&["check"]).exits(0);
            assert!(p.run(&[], "touch c").is("landed").text("/warnings/0").contains(keep));
            p.run(&[], "echo bad > a").is("gate_failed");
        });
        for_each_kind(
            files,
            &format!("[worktrees]\nkeep = ['target', '{keep}']\n{}", gate(&tool)),
            |p| {
                p.tg(&["check"]).exits(0);
                assert_eq!(p.run(&[], "touch c").is("landed").text("/gates/0/output"), "");
                // This drops the output, and leaves the cache that has a tag.
                p.run(&[], "touch Makefile").is("landed");
            },
        );
    }
}

#[test]
fn a_failure_stands_if_what_was_dropped_has_proved_harmless() {
    let tool = "mkdir -p target; echo >> target/runs; wc -l < target/runs; grep -qv bad a; touch report.log";
    for_each_kind("", &gate(tool), |p| {
        p.run(&[], "touch c").is("landed");
        p.run(&[], "touch d").is("landed");
        let failed = p.run(&[], "echo bad > a").is("gate_failed");
        assert!(failed.text("/gates/0/output").starts_with("3\n"));
    });
}

#[test]
fn a_cache_goes_with_its_folder_and_comes_back_with_it() {
    let tool = "mkdir -p target; if [ -e b/x ]; then mkdir -p b/target; echo >> b/target/runs; wc -l < b/target/runs; else test ! -e b; fi";
    for_each_kind("", &gate(tool), |p| {
        let output = |worker| p.run(&[], worker).is("landed").text("/gates/0/output").to_owned();
        let workers = ["touch c", "touch d", "rm -r b", "mkdir b; touch b/x", "touch e"];
        assert_eq!(workers.map(output), ["1\n", "2\n", "", "1\n", "2\n"]);
    });
}

#[test]
fn whatever_setup_has_looked_at_is_an_input() {
    for inputs in ["", "'a'"] {
        let config = setup("cp tmpl conversion.py", inputs) + &gate("grep good conversion.py");
        for_each_kind("echo good > tmpl", &config, |p| {
            p.run(&[], "echo more >> lines; touch b/new").is("landed");
            assert!(PORTABLE || setups(p) == 1);
            p.run(&[], "echo bad > tmpl").is("gate_failed");
        });
    }
    let install = "mkdir node_modules; cat b/* linked/file > node_modules/all; test ! -e optional/deep || echo bad > node_modules/all";
    let files = "mkdir real; touch real/file real/other; ln -s real linked";
    for_each_kind(files, &(setup(install, "") + &gate("! grep bad node_modules/all")), |p| {
        p.run(&[], "echo more | tee -a a >> real/other; touch c").is("landed");
        assert!(PORTABLE || setups(p) == 1);
        for worker in
            ["echo bad > b/new", "echo bad > real/file", "mkdir optional; touch optional/deep"]
        {
            p.run(&[], worker).is("gate_failed");
        }
    });
}

#[test]
fn a_file_that_an_installer_opens_is_an_input_even_if_it_is_not_named() {
    let install = "mkdir node_modules; ls -R > /dev/null; cat $(cat wanted) patches/*.patch > node_modules/all; test ! -d package";
    let files = "mkdir patches; touch patches/one.patch; echo b/x > wanted";
    let config = setup(install, "'wanted'") + &gate("! grep bad node_modules/all");
    for_each_kind(files, &config, |p| {
        p.run(&[], "echo more >> a; touch notes.txt patches/notes.txt").is("landed");
        assert_eq!(setups(p), 1);
        for worker in
            ["echo bad > b/x", "echo bad > patches/two.patch", "mkdir package; touch package/x"]
        {
            // Elsewhere nothing tells what it has opened.
            if !PORTABLE {
                p.run(&[], worker).is("gate_failed");
            }
        }
    });
}

#[test]
fn setup_follows_a_link_that_led_nowhere_and_the_tags() {
    let install = "cat local > made || echo good > made";
    for_each_kind("ln -s b/local local", &(setup(install, "") + &gate("grep good made")), |p| {
        p.run(&[], "touch c").is("landed");
        p.run(&[], "echo bad > b/local").is("gate_failed");
    });
    let config = setup("git tag > version", "'a'") + &gate("git tag | cmp version");
    for_each_kind("git tag v1", &config, |p| {
        p.tg(&["check"]).exits(0);
        if !PORTABLE {
            p.sh("git tag v2");
            p.tg(&["check"]).exits(0);
        }
    });
}

#[test]
fn setup_runs_again_for_a_folder_that_a_step_adds_to_a_sparse_checkout() {
    let config = setup("cat */x > made", "") + &gate("! grep bad made");
    for_each_kind("mkdir other; touch other/x", &config, |p| {
        p.sh("git sparse-checkout set b");
        p.tg(&["check"]).exits(0);
        p.run(&[], "git sparse-checkout add other; echo bad > other/x").is("gate_failed");
    });
}

#[test]
fn what_one_steps_setup_has_made_serves_no_step_with_another_script() {
    let config = setup("sh ./install", "'a'") + &gate("test -e node_modules/fine");
    for_each_kind(
        "echo 'mkdir node_modules; grep bad a || touch node_modules/fine' > install",
        &config,
        |p| {
            p.run(HELD, "echo bad > a; echo 'touch node_modules/fine' >> install").is("held");
            p.run(&[], "echo bad > a").is("gate_failed");
        },
    );
}

#[test]
fn what_setup_has_built_starts_the_build_cache() {
    let build = "mkdir -p target; touch target/CACHEDIR.TAG; make OUT=target";
    for_each_kind(C_FILES, &(setup(build, "'a'") + &make("target")), |p| {
        p.run(&[], "cp bad.txt part.c").is("gate_failed");
        assert!(
            p.run(&[], "echo >> main.c").is("landed").text("/gates/0/output").contains("main.c")
        );
        assert!(p.run(&[], "touch c").is("landed").text("/gates/0/output").contains("up to date"));
        assert_eq!(setups(p), 1);
    });
}

/// It prints who has built in the cache before, and fails until there is a file `mended`.
const SIGNS: &str = "mkdir -p target; touch target/signs $XDG_CACHE_HOME/signs; cmp target/signs $XDG_CACHE_HOME/signs
    xargs < target/signs; tail -n 1 a | tee -a target/signs >> $XDG_CACHE_HOME/signs; ! grep -q bad a || test -e mended";

#[test]
fn only_the_tip_and_what_lands_give_a_build_cache_and_a_retry_has_its_own() {
    for_each_kind("", &gate(SIGNS), |p| {
        let signs = |answer: Answer| answer.text("/gates/0/output").trim().to_owned();
        p.tg(&["check"]).exits(0);
        p.run(HELD, "echo held >> a").is("held");
        p.run(&[], "echo bad >> a").is("gate_failed");
        assert_eq!(signs(p.run(&[], "echo landed >> a").is("landed")), "a");
        let worker = "if grep bad a; then touch mended; else echo bad >> a; fi";
        assert_eq!(signs(p.run(&["--retries", "1"], worker).is("landed")), "a landed bad");
    });
}

#[test]
fn the_steps_of_an_atomic_pipeline_share_a_build_cache_that_lands_with_them() {
    for_each_kind("", &gate(SIGNS), |p| {
        let plan = |last: &str| {
            let one = "[[step]]\nid = 'one'\nrun = 'echo one >> a'";
            p.write("../plan.toml", &format!("atomic = true\n{one}\n[[step]]\nid = 'two'\nneeds = ['one']\nrun = 'echo {last} >> a'"));
            p.tg(&["pipeline", "../plan.toml"])
        };
        plan("bad").exits(4);
        plan("two").exits(0);
        assert!(p.tg(&["check"]).text("/gates/0/output").starts_with("one two"));
    });
}

#[test]
fn a_retry_does_not_take_a_half_written_output_for_done() {
    let files = r"printf 'target/out: a\n\tmkdir -p target; grep -v bad a > $@\n' > Makefile";
    for_each_kind(files, &gate("make"), |p| {
        p.run(&["--retries", "1"], "grep bad a && touch c || echo bad > a").is("gate_failed");
    });
}

#[test]
fn a_cache_that_ignores_itself_is_kept_and_is_no_part_of_a_change() {
    for_each_kind(
        "echo 'x: int = 110' > code.py",
        &gate("mypy -v code.py 2>&1 | grep -c 'Parsing .*pyi' || :"),
        |p| {
            if p.can("mypy", "mypy --version") {
                assert_ne!(p.run(&[], "touch c").is("landed").text("/gates/0/output"), "0\n");
                for name in ["d", "e"] {
                    let worker = format!(
                        "echo '{name} = 1' >> code.py; test ! -e .mypy_cache || mypy code.py"
                    );
                    let answer = p.run(&[], &worker).is("landed");
                    assert_eq!(
                        (answer.text("/gates/0/output"), &*answer.column("changes", "path")),
                        ("0\n", "code.py")
                    );
                }
            }
        },
    );
}

#[test]
fn a_pool_that_is_always_busy_stays_small_and_warm() {
    let p = Project::new();
    if !p.has_bubblewrap() || !p.has_layers() {
        return;
    }
    let tool = "mkdir -p target; head -c 5000000 /dev/urandom > target/big; echo >> target/runs; wc -l < target/runs";
    p.configure(&(gate(tool) + "[sandbox]\nconfine = true\nworker_writable = ['$TMP/shared']\n[pool]\nmax_size = '40MB'"));
    let start = |number: usize| {
        let child =
            p.start_run(&[], &format!("touch f{number}; {}", pause(&format!("shared/{number}"))));
        p.wait_for(&format!("shared/{number}.waiting"));
        child
    };
    let mut alive = std::collections::VecDeque::from([start(1), start(2)]);
    for number in 1..=14 {
        if number <= 12 {
            alive.push_back(start(number + 2));
        }
        p.sh(&format!("rm $TMP/shared/{number}.waiting"));
        let answer = Answer::of(alive.pop_front().unwrap()).is("landed");
        assert_eq!(answer.text("/gates/0/output"), format!("{number}\n"));
        let count = |script: &str| p.sh(script).parse::<u64>().unwrap();
        assert!(count(&format!("du -sm {POOL} | cut -f1")) <= 20);
        assert!(count(&format!("ls -d {POOL}/base-*/stack/*/ | wc -l")) <= 8);
    }
}

#[test]
fn a_cold_check_that_disagrees_says_so_and_drops_the_warm_state() {
    let config = setup("mkdir node_modules", "'a'")
        + &gate("test -e target/x -o -e $XDG_CACHE_HOME/x")
        + "cache = true";
    for_each_kind("", &config, |p| {
        p.sh("mkdir target; touch target/x target/CACHEDIR.TAG");
        p.tg(&["check"]).exits(0);
        let cold = p.tg(&["check", "--cold"]).is("gate_failed");
        assert!(cold.text("/warnings/0").contains("gate `test` failed now, and passed"));
        p.tg(&["check"]).is("gate_failed");
        assert_eq!(setups(p), 3);

        // One that agrees leaves all as it was.
        assert_eq!(
            p.tg(&["check", "--cold"]).is("gate_failed").json["warnings"],
            serde_json::json!([])
        );
        p.tg(&["check"]).is("gate_failed");
        assert_eq!(setups(p), 4);
        let leftovers = format!("git worktree list | grep /cold/ || :; ls {POOL} | grep cold || :");
        assert_eq!(p.sh(&leftovers), "");

        let killed =
            p.start(&["check", "--cold", "--keep-going", "--gate", "echo begun; sleep 600"]);
        eventually("the gate", || {
            !p.sh("grep -rl begun --include '*.log' .git/treegate/runs || :").is_empty()
        });
        signal(&killed, rustix::process::Signal::KILL);
        Answer::of(killed);
        eventually("the cold pool to go", || {
            p.sh(&format!("treegate log > /dev/null; {leftovers}")).is_empty()
        });
    });
}

#[test]
fn dependencies_and_caches_that_have_lost_a_file_are_made_again() {
    let tool = "test -s node_modules/m; test ! -e target || test -s target/out; mkdir -p target; echo 1 > target/out";
    for_each_kind(
        "",
        &(setup("mkdir node_modules; echo 1 > node_modules/m", "'a'") + &gate(tool)),
        |p| {
            p.tg(&["check"]).exits(0);
            // This stands for a power cut, after which the machine has another id.
            let boot = p.sh("cat /proc/sys/kernel/random/boot_id");
            p.sh(&format!(
                "cd {POOL}; find . '(' -name m -o -name out ')' -exec truncate -s 0 {{}} +
            grep -rlF {boot} . | xargs sed -i 's/{boot}/{}/'",
                "0".repeat(boot.len())
            ));
            p.tg(&["check"]).exits(0);
        },
    );
}
