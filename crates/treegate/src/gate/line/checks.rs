//! Which commands of a gate's line must succeed, and the calls that see to it.

use std::collections::HashMap;
use std::ops::Range;

use brush_parser::ast::{
    AndOr, AndOrList, Command, CommandPrefixOrSuffixItem, CompoundCommand, CompoundListItem,
    FunctionDefinition, Pipeline, SeparatorOperator, SourceLocation,
};

use super::idioms::{self, name};
use super::source::Source;
use crate::process::shell_quote;

/// So much of a command is shown when it fails.
const SHOWN: usize = 80;

/// The lowest status that is no mere answer, as that of a `grep` which finds nothing is.
const CANNOT_RUN: u32 = 126;
const NO_STATUS: u32 = 256;

/// What the line does with a command's status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// It is the gate's own status.
    Verdict,
    /// Nothing, so it has to be checked.
    Dropped,
    /// It decides what happens next, as after `if` or before `||`.
    Tested,
    /// The line says that it may fail, with `|| true` or `|| echo`.
    Excused,
}

struct Checks<'a> {
    source: &'a Source<'a>,
    /// The texts to add, each with its offset. Those at one offset are in order.
    additions: Vec<(usize, String)>,
    /// How many commands that feed a pipe have been numbered.
    feeders: usize,
    functions: Vec<&'a FunctionDefinition>,
    /// For each name, the most lenient use of a command that is called so.
    calls: HashMap<&'a str, Use>,
    /// True after `set +e`.
    goes_on: bool,
}

/// The `line` with its checks. The error says why it cannot be read.
pub(super) fn added_to(line: &str) -> Result<String, String> {
    if !line.trim().contains([';', '&', '|', '\n']) {
        return Ok(line.to_owned());
    }
    let mut additions = Checks::of(&Source::parse(line)?, Use::Verdict, &mut 0);
    additions.sort_by_key(|(offset, _)| *offset);
    let mut text = line.to_owned();
    for (offset, addition) in additions.iter().rev() {
        text.insert_str(*offset, addition);
    }
    Ok(text)
}

impl<'a> Checks<'a> {
    fn of(source: &'a Source<'a>, status: Use, feeders: &mut usize) -> Vec<(usize, String)> {
        let mut checks = Self {
            source,
            additions: Vec::new(),
            feeders: *feeders,
            functions: Vec::new(),
            calls: HashMap::new(),
            goes_on: false,
        };
        let items: Vec<_> = source.program.complete_commands.iter().flat_map(|it| &it.0).collect();
        checks.list(&items, status, true);
        // A function's callers usually come after it.
        while let Some(function) = checks.functions.pop() {
            checks.goes_on = false;
            let used = checks.calls.get(function.fname.value.as_str()).copied();
            checks.compound(&function.body.0, used.unwrap_or(Use::Tested).max(Use::Dropped));
        }
        *feeders = checks.feeders;
        checks.additions
    }

    /// Commands that run one after the other. Returns `true` if the last may fail without harm.
    fn list(&mut self, items: &[&'a CompoundListItem], status: Use, is_outermost: bool) -> bool {
        let mut may_fail = false;
        for (index, CompoundListItem(chain, separator)) in items.iter().copied().enumerate() {
            let extent = self.extent(chain);
            let Some(extent) = extent.filter(|_| matches!(separator, SeparatorOperator::Sequence))
            else {
                continue;
            };
            if name(&chain.first) == Some("set") {
                self.goes_on =
                    idioms::goes_on(&self.source.text[extent.clone()]).unwrap_or(self.goes_on);
            }
            let next = items.get(index + 1);
            let is_handled = self.goes_on
                || next.is_some_and(|it| self.reads_status(&it.0))
                || idioms::ends_by_leaving(chain);
            let is_whole_line = is_outermost && self.source.ends_line(extent.end);
            let guarded = idioms::after_condition(chain).filter(|_| !is_whole_line);
            let guarded = guarded.and_then(|it| Some(self.pipe_extent(it)?.start..extent.end));
            let used = status.max(match next {
                _ if is_handled => Use::Tested,
                Some(_) => Use::Dropped,
                None => Use::Verdict,
            });
            let guarded = guarded.filter(|_| used == Use::Dropped);
            self.additions.extend(guarded.iter().map(|it| (it.start, "{ ".to_owned())));
            may_fail = self.chain(chain, used) || is_handled || guarded.is_some();
            let check = match guarded {
                Some(guarded) => format!("{}; }}", self.check_of(guarded, false)),
                None if used == Use::Dropped && !may_fail => {
                    self.check_of(extent.clone(), chain.first.bang)
                }
                None => continue,
            };
            // After `}` or `fi`, the next keyword needs no semicolon before it.
            let rest = self.source.text[extent.end..].trim_start_matches([' ', '\t']);
            let end =
                if rest.starts_with(|it: char| it.is_alphabetic() || it == '}') { ";" } else { "" };
            self.additions.push((extent.end, check + end));
        }
        may_fail
    }

    fn check_of(&self, command: Range<usize>, is_negated: bool) -> String {
        let negation = if is_negated { "! " } else { "" };
        format!(
            "; treegate_check $? {}",
            shown(&format!("{negation}{}", &self.source.text[command]))
        )
    }

    /// Pipes that are joined by `&&` and `||`.
    fn chain(&mut self, chain: &'a AndOrList, status: Use) -> bool {
        let mut may_fail = false;
        for (index, (_, pipe)) in chain.iter().enumerate() {
            let fallback = chain.additional[index..].iter().find_map(|it| match it {
                AndOr::Or(fallback) => Some(fallback),
                AndOr::And(_) => None,
            });
            let own = match fallback {
                Some(it) if matches!(name(it), Some("true" | ":" | "echo" | "printf")) => {
                    Use::Excused
                }
                Some(it) if !idioms::gives_up(it) => Use::Tested,
                _ if pipe.bang => Use::Tested,
                _ => Use::Verdict,
            };
            may_fail = self.pipe(pipe, own.max(status));
        }
        may_fail && chain.additional.is_empty()
    }

    fn pipe(&mut self, pipe: &'a Pipeline, status: Use) -> bool {
        let Some((last, feeders)) = pipe.seq.split_last() else { return false };
        let whole =
            self.pipe_extent(pipe).filter(|_| !feeders.is_empty() && status != Use::Excused);
        self.additions.extend(whole.iter().map(|it| (it.start, "{ ".to_owned())));
        let mut afterwards = String::new();
        let goes_on = self.goes_on;
        for (index, feeder) in feeders.iter().enumerate() {
            let Some((whole, mut extent)) = whole.as_ref().zip(self.source.extent(feeder)) else {
                continue;
            };
            if index == 0 {
                extent.start = whole.start;
            }
            self.feeders += 1;
            let number = self.feeders;
            self.additions.push((extent.start, format!("( treegate_watch $? {number} && :; ( ")));
            self.command(feeder, status.max(Use::Dropped));
            self.goes_on = goes_on;
            self.additions.push((extent.end, " ) )".to_owned()));
            let shown = shown(&self.source.text[extent]);
            // `!` would make a pass of a command that cannot run, or of git's fatal error.
            let least = if pipe.bang { CANNOT_RUN } else { NO_STATUS };
            afterwards += &format!("; treegate_fed $? {number} {shown} {least}");
        }
        let may_fail = self.command(last, status);
        self.additions.extend(whole.map(|it| (it.end, afterwards + "; }")));
        may_fail
    }

    fn command(&mut self, command: &'a Command, status: Use) -> bool {
        match command {
            Command::Compound(compound, _) => return self.compound(compound, status),
            Command::Function(function) => self.functions.push(function),
            Command::Simple(simple) => match &simple.word_or_name {
                Some(name) => {
                    let used = self.calls.entry(&name.value).or_insert(status);
                    *used = status.max(*used);
                }
                None => {
                    for item in simple.prefix.iter().flat_map(|it| &it.0) {
                        self.assignment(item, status);
                    }
                }
            },
            Command::ExtendedTest(..) => {}
        }
        false
    }

    fn compound(&mut self, compound: &'a CompoundCommand, status: Use) -> bool {
        let tested = status.max(Use::Tested);
        let repeated = status.max(Use::Dropped);
        let parts = match compound {
            CompoundCommand::BraceGroup(group) => vec![(&group.list, status)],
            CompoundCommand::Subshell(subshell) => vec![(&subshell.list, status)],
            CompoundCommand::ForClause(each) => vec![(&each.body.list, repeated)],
            CompoundCommand::ArithmeticForClause(each) => vec![(&each.body.list, repeated)],
            CompoundCommand::WhileClause(it) | CompoundCommand::UntilClause(it) => {
                vec![(&it.0, tested), (&it.1.list, repeated)]
            }
            CompoundCommand::CaseClause(case) => {
                case.cases.iter().flat_map(|it| &it.cmd).map(|it| (it, status)).collect()
            }
            CompoundCommand::IfClause(clause) => {
                let mut parts = vec![(&clause.condition, tested), (&clause.then, status)];
                for branch in clause.elses.iter().flatten() {
                    parts.extend(branch.condition.iter().map(|it| (it, tested)));
                    parts.push((&branch.body, status));
                }
                parts
            }
            CompoundCommand::Arithmetic(_) | CompoundCommand::Coprocess(_) => Vec::new(),
        };
        let mut may_fail = false;
        let goes_on = self.goes_on;
        for (list, status) in parts {
            may_fail |= self.list(&Vec::from_iter(&list.0), status, false);
        }
        if matches!(compound, CompoundCommand::Subshell(_)) {
            // Its `set +e` ends with it.
            may_fail &= self.goes_on == goes_on;
            self.goes_on = goes_on;
        }
        may_fail
    }

    /// The status of `name=$(command)` is that of the command.
    fn assignment(&mut self, item: &CommandPrefixOrSuffixItem, status: Use) -> Option<()> {
        let CommandPrefixOrSuffixItem::AssignmentWord(assignment, _) = item else { return None };
        let word = self.source.bytes(&assignment.loc);
        let (variable, value) = self.source.text[word.clone()].split_once('=')?;
        let bare = value.trim_matches('"');
        let in_backquotes = || {
            bare.strip_prefix('`')?.strip_suffix('`').filter(|it| !it.contains(['`', '\\', '\'']))
        };
        let inner =
            bare.strip_prefix("$(").and_then(|it| it.strip_suffix(')')).or_else(in_backquotes)?;
        if !inner.starts_with('(') {
            let start = word.start + variable.len() + "=".len() + value.find(['(', '`'])? + 1;
            let additions = Checks::of(&Source::parse(inner).ok()?, status, &mut self.feeders);
            self.additions.extend(additions.into_iter().map(|(at, text)| (start + at, text)));
        }
        Some(())
    }

    /// Whether `chain` takes up the status of the command before it. To print it is not enough.
    fn reads_status(&self, chain: &AndOrList) -> bool {
        let text = self.extent(chain).map(|it| &self.source.text[it]).unwrap_or_default();
        let first_line = text.lines().next().unwrap_or_default();
        let mut unquoted = first_line.split('\'').step_by(2);
        unquoted.any(|it| it.contains("$?") || it.contains("${?"))
            && !matches!(name(&chain.first), Some("echo" | "printf" | "trap"))
            && !matches!(chain.first.seq.first(), Some(Command::Function(_)))
    }

    fn extent(&self, chain: &AndOrList) -> Option<Range<usize>> {
        Some(self.pipe_extent(&chain.first)?.start..self.pipe_extent(chain.iter().last()?.1)?.end)
    }

    fn pipe_extent(&self, pipe: &Pipeline) -> Option<Range<usize>> {
        // To some shells, `time` is a command like any other.
        let timed =
            pipe.timed.as_ref().and_then(SourceLocation::location).map(|it| self.source.bytes(&it));
        Some(
            timed.or(self.source.extent(pipe.seq.first()?))?.start
                ..self.source.extent(pipe.seq.last()?)?.end,
        )
    }
}

/// The start of a `command`, as one word for the shell.
fn shown(command: &str) -> String {
    shell_quote(&command.lines().next().unwrap_or_default().chars().take(SHOWN).collect::<String>())
}
