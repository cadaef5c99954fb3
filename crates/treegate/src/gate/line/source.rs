//! A shell line's syntax, and where in its text each command begins and ends.

use std::ops::Range;

use brush_parser::ast::{self, Command, CompoundCommand, SourceLocation};
use brush_parser::{ParserOptions, SourceSpan, Token};

/// The operators that end a command.
const ENDS: [&str; 10] = ["\n", ";", "&", "&&", "||", "|", "|&", ";;", ";&", ";;&"];

pub(super) struct Source<'a> {
    pub text: &'a str,
    pub program: ast::Program,
    /// Those of the commands, without the bodies of here-documents.
    tokens: Vec<Token>,
    /// The parser counts characters. This has the byte at which each begins.
    offsets: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        // With extended globs, `!(a)` would be a pattern.
        let options = ParserOptions { enable_extended_globbing: false, ..Default::default() };
        let all =
            brush_parser::uncached_tokenize_str(&format!("{text}\n"), &options.tokenizer_options());
        let all = all.map_err(|error| error.to_string())?;
        let program =
            brush_parser::parse_tokens(&all, &options).map_err(|error| error.to_string())?;
        // After `<<` come the tag, the body, and the tag again.
        let is_in_document = |index: usize| {
            let opens = |back| {
                index.checked_sub(back).is_some_and(|it| is_operator(&all[it], &["<<", "<<-"]))
            };
            opens(2) || opens(3)
        };
        let tokens = (0..all.len()).filter(|it| !is_in_document(*it)).map(|it| all[it].clone());
        let offsets = text.char_indices().map(|(offset, _)| offset).collect();
        Ok(Self { text, program, tokens: tokens.collect(), offsets })
    }

    pub fn bytes(&self, span: &SourceSpan) -> Range<usize> {
        let offset = |index: usize| self.offsets.get(index).copied().unwrap_or(self.text.len());
        offset(span.start.index)..offset(span.end.index)
    }

    /// All of `command`, with its redirections, which the parser leaves out of its positions. It is
    /// `None` for a command that has nothing else.
    pub fn extent(&self, command: &Command) -> Option<Range<usize>> {
        let (known, is_simple) = match command {
            Command::Simple(simple) => (first_word(simple)?, true),
            Command::Compound(CompoundCommand::IfClause(clause), _) => {
                (self.span_of_if(clause)?, false)
            }
            Command::Compound(compound, _) => (compound.location()?, false),
            other => (other.location()?, false),
        };
        let mut first =
            self.tokens.iter().position(|it| it.location().end.index > known.start.index)?;
        let mut last =
            self.tokens.iter().rposition(|it| it.location().start.index < known.end.index)?;
        while first >= 2 && is_redirection(&self.tokens[first - 2]) {
            first -= 2;
            first -= usize::from(first > 0 && self.is_descriptor(first - 1));
        }
        let mut depth = 0;
        while let Some(next) = self.tokens.get(last + 1) {
            let belongs = match next {
                _ if depth > 0 => true,
                Token::Operator(..) => !is_operator(next, &ENDS) && next.to_str() != ")",
                Token::Word(..) => {
                    is_simple || is_redirection(&self.tokens[last]) || self.is_descriptor(last + 1)
                }
            };
            if !belongs {
                break;
            }
            depth += i32::from(is_operator(next, &["("])) - i32::from(is_operator(next, &[")"]));
            last += 1;
        }
        Some(
            self.bytes(self.tokens[first].location()).start
                ..self.bytes(self.tokens[last].location()).end,
        )
    }

    /// Whether nothing but a comment follows `offset` on its line.
    pub fn ends_line(&self, offset: usize) -> bool {
        let rest = self.text[offset..].trim_start_matches([' ', '\t', ';']);
        rest.is_empty() || rest.starts_with(['\n', '#'])
    }

    /// The parser gives only the place of the word `if`.
    fn span_of_if(&self, clause: &ast::IfClauseCommand) -> Option<SourceSpan> {
        let body = clause.elses.iter().flatten().last().map_or(&clause.then, |it| &it.body);
        let last = self.extent(body.0.last()?.0.iter().last()?.1.seq.last()?)?;
        let is_end =
            |it: &&Token| it.to_str() == "fi" && self.bytes(it.location()).start >= last.end;
        let end = self.tokens.iter().find(is_end)?.location().end.clone();
        Some(SourceSpan { start: clause.loc.start.clone(), end })
    }

    /// Whether the token at `index` is the number in a redirection such as `2>`.
    fn is_descriptor(&self, index: usize) -> bool {
        let token = &self.tokens[index];
        let is_attached = |next: &Token| {
            is_redirection(next) && next.location().start.index == token.location().end.index
        };
        token.to_str().bytes().all(|it| it.is_ascii_digit())
            && self.tokens.get(index + 1).is_some_and(is_attached)
    }
}

fn first_word(command: &ast::SimpleCommand) -> Option<SourceSpan> {
    let mut prefix = command.prefix.iter().flat_map(|it| &it.0);
    prefix.find_map(SourceLocation::location).or_else(|| command.word_or_name.as_ref()?.location())
}

fn is_operator(token: &Token, among: &[&str]) -> bool {
    matches!(token, Token::Operator(text, _) if among.contains(&text.as_str()))
}

fn is_redirection(token: &Token) -> bool {
    matches!(token, Token::Operator(text, _) if text.contains(['<', '>']))
}
