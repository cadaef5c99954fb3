//! Syntax colours. Red and green are left to the diff.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use ratatui::style::Style;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use crate::ui::style::{CYAN, DIM, PLAIN};

/// A longer line is probably generated, and could take seconds to parse.
const MAX_LINE: usize = 1000;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The innermost scope that begins with one of these gives the style.
static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    let styles = [
        ("comment", DIM.italic()),
        ("string", CYAN),
        ("constant", CYAN),
        ("keyword.operator", PLAIN),
        ("keyword", PLAIN.magenta()),
        ("storage", PLAIN.magenta()),
        ("entity.name", PLAIN.bold()),
        ("markup.heading", PLAIN.bold()),
    ];
    styles.into_iter().filter_map(|(name, style)| Some((Scope::new(name).ok()?, style))).collect()
});

/// Colours the lines of a file, one after the other.
pub struct Colours {
    syntax: Option<&'static SyntaxReference>,
    state: Option<(ParseState, ScopeStack)>,
}

impl Colours {
    pub fn of(path: &Path) -> Self {
        let names = [path.file_name(), path.extension()].into_iter().flatten();
        let syntax = names.filter_map(|it| SYNTAXES.find_syntax_by_extension(it.to_str()?)).next();
        Self { syntax, state: None }
    }

    /// Tells it that the next line does not follow the last.
    pub fn restart(&mut self) {
        self.state = None;
    }

    /// The style of each range of bytes that has one.
    pub fn next_line(&mut self, line: &str) -> Vec<(Range<usize>, Style)> {
        let Some(syntax) = self.syntax.filter(|_| line.len() <= MAX_LINE) else {
            return Vec::new();
        };
        let (parser, scopes) =
            self.state.get_or_insert_with(|| (ParseState::new(syntax), ScopeStack::new()));
        let line = format!("{line}\n");
        let steps = parser.parse_line(&line, &SYNTAXES).unwrap_or_default();
        let styled = ScopeRangeIterator::new(&steps, &line).filter_map(|(range, step)| {
            scopes.apply(step).ok()?;
            let style = |scope: &Scope| STYLES.iter().find(|it| it.0.is_prefix_of(*scope));
            Some((range, scopes.as_slice().iter().rev().find_map(style)?.1))
        });
        styled.filter(|(range, _)| !range.is_empty()).collect()
    }
}
