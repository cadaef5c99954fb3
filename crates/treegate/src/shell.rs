//! A rough reading of shell text, to find the files that it may run. It expands nothing.

const INTERPRETERS: [&str; 15] = [
    ".", "bash", "bun", "dash", "deno", "node", "perl", "php", "python", "ruby", "sh", "source",
    "ts-node", "tsx", "zsh",
];

/// The words of each command, without their quotes.
pub(crate) fn commands(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = text.lines().filter(|it| !it.trim_start().starts_with('#'));
    lines.flat_map(|it| it.split([';', '&', '|', '(', ')', '`'])).map(|command| {
        let words = command.split(|it: char| it.is_whitespace() || "\"'".contains(it));
        words.filter(|it| !it.is_empty()).collect()
    })
}

/// Whether `program` runs the file that it is given. It may have a folder and a version, as in `bin/python3.12`.
pub(crate) fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    name == "."
        || INTERPRETERS
            .contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.'))
}
