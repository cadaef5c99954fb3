//! The tasks of Make, just and Task, as far as they are plain lists of commands.

use super::files::{Files, scalar, scalars};

pub(super) const RUNNERS: [&str; 3] = ["make", "just", "task"];

/// One task.
pub(super) struct Task {
    /// The tasks that run before it.
    pub needs: Vec<String>,
    pub script: String,
}

/// It is `None` if the folder has no such task for that `runner`.
pub(super) fn find(files: &Files<'_>, runner: &str, name: &str) -> Option<Task> {
    let text = |names: &[&str]| names.iter().find_map(|it| files.read(it));
    match runner {
        "make" => of_recipes(
            &text(&["GNUmakefile", "makefile", "Makefile"])?,
            name,
            &[["$(", ")"], ["${", "}"]],
        ),
        "just" => of_recipes(
            &text(&["justfile", "Justfile", ".justfile"])?,
            name,
            &[["{{", "}}"], ["{{ ", " }}"]],
        ),
        _ => {
            let file = ["Taskfile.yml", "Taskfile.yaml"].into_iter().find(|it| files.has(it))?;
            let task = files.yaml(file)["tasks"][name].take();
            let commands =
                [&task["cmds"], &task["cmd"], &task].into_iter().find(|it| !it.is_null())?;
            let line = |it: &serde_json::Value| {
                let called = it["task"].as_str().map(|name| format!("task {name}"));
                scalar(it).or(scalar(&it["cmd"])).or(called).unwrap_or("$unknown".into())
            };
            let lines: Vec<_> = commands
                .as_array()
                .map_or(vec![line(commands)], |it| it.iter().map(line).collect());
            let enter = task["dir"].as_str().map(|it| format!("cd {it}\n")).unwrap_or_default();
            Some(Task {
                needs: scalars(&task["deps"]),
                script: enter + &lines.join("\n").replace("{{.CLI_ARGS}}", ""),
            })
        }
    }
}

/// Make and just write a task alike. `marks` are what stands before and after the name of a variable.
fn of_recipes(text: &str, name: &str, marks: &[[&str; 2]]) -> Option<Task> {
    let text = text.replace("\\\n", " ");
    let mut variables = vec![("MAKE".to_owned(), "make".to_owned())];
    let mut task = None;
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let line = line.split(" #").next().unwrap_or_default();
        let assignment = line
            .split_once('=')
            .map(|(left, value)| (left.trim_end_matches([':', '?', ' ']), value));
        if let Some((variable, value)) = assignment.filter(|it| !it.0.contains([' ', '\t', ':'])) {
            variables.push((variable.into(), value.trim().trim_matches('"').into()));
            continue;
        }
        let Some((head, needs)) =
            line.split_once(':').filter(|_| !line.starts_with([' ', '\t', '#']))
        else {
            continue;
        };
        let mut words = head.trim_start_matches('@').split_whitespace();
        if !words.clone().any(|it| it == name) || needs.contains('=') {
            continue;
        }
        // A parameter of just's that takes any number of arguments is empty.
        let parameters = words.by_ref().filter_map(|it| it.strip_prefix('*')?.split('=').next());
        variables.extend(parameters.map(|it| (it.to_owned(), String::new())));
        let task = task.get_or_insert(Task { needs: Vec::new(), script: String::new() });
        task.needs.extend(needs.split_whitespace().map(String::from));
        while let Some(command) = lines.next_if(|it| it.is_empty() || it.starts_with([' ', '\t'])) {
            // Each line has a shell of its own.
            task.script +=
                &format!("cd -\n{}\n", command.trim_start().trim_start_matches(['@', '-', '+']));
        }
    }
    let mut task = task?;
    // A value may name a variable that was set before it.
    for (variable, value) in variables.iter().rev() {
        for [start, end] in marks {
            task.script = task.script.replace(&format!("{start}{variable}{end}"), value);
        }
    }
    Some(task)
}
