//! `treegate.toml`: its errors, its forms, and its approval.

use crate::fixture::Project;

#[test]
fn a_wrong_config_names_the_line_and_the_mend_before_any_worker_starts() {
    let p = Project::new();
    let gate = "[[gate]]\nname = 'a'\nrun = 'true'\n";
    for (text, line, mend) in [
        ("\nprotetc = []".to_owned(), 2, "did you mean `protect`"),
        (format!("{gate}timout = '1s'"), 4, "did you mean `timeout`"),
        ("land = 'comit'".into(), 1, "did you mean `commit`"),
        ("protect = 'tests'".into(), 1, "write a list"),
        ("[worktrees]\nkeep = [5]".into(), 2, "put it in quotes"),
        (format!("{gate}cache = 'yes'"), 4, "true or false"),
        (format!("{gate}timeout = 10"), 4, "duration"),
        ("[[gate]]\nname = 'a'\nrun = 5".into(), 3, "a shell line"),
        ("[[gate]]\nname = 'a'\nrun = ' '".into(), 1, "empty"),
        (format!("{gate}{gate}"), 4, "duplicate"),
        (format!("{gate}needs = ['a']"), 1, "cycle"),
        (format!("{gate}needs = ['aa']"), 1, "did you mean `a`"),
        (format!("{gate}dir = '../out'"), 1, "inside"),
        ("[queue]\ndepth = 0".into(), 2, "nonzero"),
    ] {
        p.write("treegate.toml", &text);
        p.run(&[], "touch $TMP/ran").exits(2).says(&format!("line {line}:")).says(mend);
        p.tg(&["log"]).exits(0);
    }
    assert!(!p.tmp.join("ran").exists());
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let p = Project::new();
    p.write(
        "treegate.toml",
        "\u{feff}[[gate]]\r\nname = 'a'\r\nrun = '''\r\ncd b\r\ntest -f x\r\n'''\r\n",
    );
    assert_eq!(p.tg(&["check"]).exits(0).column("gates", "status"), "passed");
}

#[test]
fn setup_and_loosening_need_approval_of_their_exact_content() {
    let mut p = Project::new();
    let gate = "[[gate]]\nname = 'a'\nrun = 'true'\n";
    for text in [
        "[worktrees]\nsetup = 'true'".to_owned(),
        "[worktrees]\nsetup = 'true; true'".into(),
        "[sandbox]\nbackend = 'none'".into(),
        "[sandbox]\nreadable = ['~/.ssh']".into(),
        "[sandbox]\npass_env = ['TOKEN']".into(),
        format!("{gate}network = true"),
        format!("{}network = true", gate.replace("true", "curl")),
        format!("{gate}writable = ['~']"),
    ] {
        p.write("treegate.toml", &text);
        p.run(&[], "true").is("error").says("treegate trust");
        p.tg(&["new", "side"]).is("error").says("treegate trust");
        p.sh("treegate trust; echo '\n# a comment' >> treegate.toml");
        p.run(&[], "true").is("unchanged");
    }
    p.sh("cp -a . $TMP/clone");
    p.tg(&["-C", "$TMP/clone", "run", "--", "true"]).is("error");
    p.set("TREEGATE_TRUST", "1");
    p.tg(&["-C", "$TMP/clone", "run", "--", "true"]).is("unchanged");
}

#[test]
fn a_config_that_is_there_and_cannot_be_read_is_never_taken_for_no_gates() {
    for (damage, words) in [
        ("ln -s gone treegate.toml", "link"),
        ("ln -s treegate.toml treegate.toml", "link"),
        ("mkdir treegate.toml", "treegate.toml"),
        ("echo 'land = \"files\"' | iconv -t UTF-16 > treegate.toml", "UTF-16"),
        ("echo .env | iconv -t UTF-16 > .worktreeinclude", "UTF-16"),
        ("ln -s gone .worktreeinclude", "link"),
        (
            "touch treegate.toml; git add -A; git commit -qm config; git sparse-checkout set --no-cone /a",
            "sparse",
        ),
    ] {
        let p = Project::new();
        p.sh(damage);
        p.run(&[], "touch $TMP/ran").exits(2).says(words);
        assert!(!p.tmp.join("ran").exists());
    }
}
