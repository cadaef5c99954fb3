//! Which commands of a gate's line must succeed, and the calls that see to it.

use std::collections::HashMap;
use std::ops::Range;

use brush_parser::ast::{
    AndOr, AndOrList, Command, CommandPrefixOrSuffixItem, CompoundCommand, CompoundListItem,
    FunctionDefinition, Pipeline, SeparatorOperator,
};

use super::source::Source;
use crate::process::shell_quote;

/// So much of a command is shown when it fails.
const SHOWN: usize = 80;

/// What the line does with a command's status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// It is the gate's own status.
    Verdict,
    /// Nothing, so it has to be checked.
    Dropped,
    /// It decides what happens next, as after `if` or before `||`.
    Tested,
    /// The line says that it may fail, with `|| true`.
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
            let text = &self.source.text[extent.clone()];
            if name(&chain.first) == Some("set") {
                let sets_e =
                    |sign| text.split(' ').any(|it| it.starts_with(sign) && it.contains('e'));
                self.goes_on = sets_e('+') || self.goes_on && !sets_e('-');
            }
            let next = items.get(index + 1);
            let is_whole_line = is_outermost && self.source.ends_line(extent.end);
            let is_tested = self.goes_on
                || is_condition(chain, is_whole_line)
                || next.is_some_and(|it| self.reads_status(&it.0));
            let own = match next {
                _ if is_tested => Use::Tested,
                Some(_) => Use::Dropped,
                None => Use::Verdict,
            };
            may_fail = self.chain(chain, own.max(status)) || is_tested;
            if own.max(status) == Use::Dropped && !may_fail {
                let negation = if chain.first.bang { "! " } else { "" };
                let shown = shown(&format!("{negation}{text}"));
                // After `}` or `fi`, the next keyword needs no semicolon before it.
                let rest = self.source.text[extent.end..].trim_start_matches([' ', '\t']);
                let end = if rest.starts_with(|it: char| it.is_alphabetic() || it == '}') {
                    ";"
                } else {
                    ""
                };
                self.additions.push((extent.end, format!("; treegate_check $? {shown}{end}")));
            }
        }
        may_fail
    }

    /// Pipes that are joined by `&&` and `||`.
    fn chain(&mut self, chain: &'a AndOrList, status: Use) -> bool {
        let mut may_fail = false;
        for (index, (_, pipe)) in chain.iter().enumerate() {
            let fallback = chain.additional[index..].iter().find_map(|it| match it {
                AndOr::Or(fallback) => Some(fallback),
                AndOr::And(_) => None,
            });
            let own = match fallback.map(name) {
                Some(Some("true" | ":")) => Use::Excused,
                Some(_) => Use::Tested,
                None if pipe.bang => Use::Tested,
                None => Use::Verdict,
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
        for feeder in feeders {
            let Some(extent) = whole.as_ref().and(self.source.extent(feeder)) else { continue };
            self.feeders += 1;
            let number = self.feeders;
            self.additions.push((extent.start, format!("( treegate_watch $? {number} && :; ( ")));
            self.command(feeder, status.max(Use::Dropped));
            self.additions.push((extent.end, " ) )".to_owned()));
            afterwards +=
                &format!("; treegate_fed $? {number} {}", shown(&self.source.text[extent]));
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
        let (tested, repeated) = (status.max(Use::Tested), status.max(Use::Dropped));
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
        for (list, status) in parts {
            may_fail |= self.list(&Vec::from_iter(&list.0), status, false);
        }
        may_fail
    }

    /// The status of `name=$(command)` is that of the command.
    fn assignment(&mut self, item: &CommandPrefixOrSuffixItem, status: Use) -> Option<()> {
        let CommandPrefixOrSuffixItem::AssignmentWord(assignment, _) = item else { return None };
        let word = self.source.bytes(&assignment.loc);
        let (before, rest) = self.source.text[word.clone()].split_once("$(")?;
        let inner = rest.strip_suffix(')').or(rest.strip_suffix(")\""))?;
        if before.trim_end_matches('"').ends_with('=') && !inner.starts_with('(') {
            let start = word.start + before.len() + "$(".len();
            let additions = Checks::of(&Source::parse(inner).ok()?, status, &mut self.feeders);
            self.additions.extend(additions.into_iter().map(|(at, text)| (start + at, text)));
        }
        Some(())
    }

    /// Whether `chain` takes up the status of the command before it. To print it is not enough.
    fn reads_status(&self, chain: &AndOrList) -> bool {
        let text = self.extent(chain).map(|it| &self.source.text[it]).unwrap_or_default();
        let first_line = text.lines().next().unwrap_or_default();
        (first_line.contains("$?") || first_line.contains("${?"))
            && !matches!(name(&chain.first), Some("echo" | "printf" | "trap"))
            && !matches!(chain.first.seq.first(), Some(Command::Function(_)))
    }

    fn extent(&self, chain: &AndOrList) -> Option<Range<usize>> {
        Some(self.pipe_extent(&chain.first)?.start..self.pipe_extent(chain.iter().last()?.1)?.end)
    }

    fn pipe_extent(&self, pipe: &Pipeline) -> Option<Range<usize>> {
        Some(
            self.source.extent(pipe.seq.first()?)?.start..self.source.extent(pipe.seq.last()?)?.end,
        )
    }
}

/// Whether `chain` is a short form of `if`, as `grep -q BAD file && exit 1` is. So is `test -e x && rm x`,
/// except as a whole line, where it cannot be told from two checks.
fn is_condition(chain: &AndOrList, is_whole_line: bool) -> bool {
    let Some(AndOr::And(last)) = chain.additional.last() else { return false };
    leaves(last) || !is_whole_line && matches!(name(&chain.first), Some("test" | "["))
}

fn leaves(pipe: &Pipeline) -> bool {
    match &pipe.seq[..] {
        [Command::Compound(CompoundCommand::BraceGroup(group), _)] => {
            group.list.0.last().is_some_and(|it| leaves(&it.0.first))
        }
        _ => matches!(name(pipe), Some("exit" | "return" | "break" | "continue")),
    }
}

/// The name of the first command in `pipe`.
fn name(pipe: &Pipeline) -> Option<&str> {
    let Command::Simple(simple) = pipe.seq.first()? else { return None };
    Some(&simple.word_or_name.as_ref()?.value)
}

/// The start of a `command`, as one word for the shell.
fn shown(command: &str) -> String {
    shell_quote(&command.lines().next().unwrap_or_default().chars().take(SHOWN).collect::<String>())
}
