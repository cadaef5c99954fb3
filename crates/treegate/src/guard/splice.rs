//! Putting stretches of a file's old text into its new text. All else stays byte for byte, so that a
//! formatter which is a gate finds nothing to object to.

use std::ops::Range;

/// A stretch of a text that can be found in another version of it.
pub(super) struct Section {
    /// What it is inside of. It is empty at the top of the file.
    pub scope: String,
    pub name: String,
    pub range: Range<usize>,
}

pub(super) struct Splice<'a> {
    old: &'a str,
    new: &'a str,
    replacements: Vec<(Range<usize>, String)>,
}

impl<'a> Splice<'a> {
    pub fn new(old: &'a str, new: &'a str) -> Self {
        Self { old, new, replacements: Vec::new() }
    }

    /// Gives the new text the old one's sections in place of its own. `end_of` says where a scope
    /// ends in the new text, if that still has it.
    pub fn put_back(
        &mut self,
        [old, new]: [&[Section]; 2],
        end_of: impl Fn(&str) -> Option<usize>,
    ) {
        let mut left: Vec<_> = new.iter().collect();
        for section in old {
            let text = &self.old[section.range.clone()];
            if let Some(same) = take_same(&mut left, section) {
                self.replacements.push((same.range.clone(), text.to_owned()));
            } else if let Some(end) = end_of(&section.scope) {
                let end = self.new[..end].trim_end().len();
                let gap = self.old[..section.range.start].trim_end().len()..section.range.start;
                let gap = Some(&self.old[gap]).filter(|it| it.contains('\n')).unwrap_or("\n");
                self.replacements.push((end..end, format!("{gap}{text}")));
            }
        }
        for section in left {
            let start = self.new[..section.range.start].trim_end().len();
            self.replacements.push((start..section.range.end, String::new()));
        }
    }

    /// Puts back only the sections that both texts have, and whose texts `differ` in a way that matters.
    pub fn put_back_common(
        &mut self,
        [old, new]: [&[Section]; 2],
        differ: impl Fn(&str, &str) -> bool,
    ) {
        let mut left: Vec<_> = new.iter().collect();
        for section in old {
            let text = &self.old[section.range.clone()];
            if let Some(same) = take_same(&mut left, section)
                && differ(text, &self.new[same.range.clone()])
            {
                self.replacements.push((same.range.clone(), text.to_owned()));
            }
        }
    }

    pub fn finish(mut self) -> String {
        self.replacements.sort_by_key(|(range, _)| (range.start, range.end));
        let mut text = String::new();
        let mut done = 0;
        for (range, replacement) in self.replacements {
            text += &self.new[done..range.start.max(done)];
            text += &replacement;
            done = range.end.max(done);
        }
        text + &self.new[done..]
    }
}

fn take_same<'s>(sections: &mut Vec<&'s Section>, like: &Section) -> Option<&'s Section> {
    let index = sections.iter().position(|it| it.scope == like.scope && it.name == like.name)?;
    Some(sections.remove(index))
}
