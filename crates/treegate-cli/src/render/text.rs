//! Small pieces of text.

use std::time::SystemTime;

use anstyle::{AnsiColor, Style};
use unicode_general_category::{GeneralCategory, get_general_category};

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default().bold();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// Others' text with nothing left in it that a terminal would obey.
pub fn clean(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |c: char| match c {
        '\n' | '\t' => c.to_string(),
        _ if c.is_control() || reorders(c) => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

/// As [`clean`], for code and names, where nothing may go unseen. Invisible characters and
/// carriage returns are spelled out too.
pub fn exact(text: &str) -> String {
    let is_invisible = |c: char| {
        use GeneralCategory::{Format, LineSeparator, ParagraphSeparator};
        // Fillers and variation selectors, but for the one that emoji commonly have.
        matches!(c, '\r' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}')
            || matches!(c, '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0e}' | '\u{e0000}'..='\u{e0fff}')
            || matches!(get_general_category(c), Format | LineSeparator | ParagraphSeparator)
    };
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| {
        if is_invisible(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    });
    clean(&shown)
}

/// Bytes as text, with those that are not UTF-8 spelled out, so that two of them can be told apart.
pub fn decode(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
}

/// As [`clean`], on one line.
pub fn line(text: &str) -> String {
    clean(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// As [`line`], cut off after so many characters.
pub fn short(text: &str, limit: usize) -> String {
    let text = line(text);
    text.char_indices().nth(limit).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// `text` as one word of a command that the user may paste.
pub fn quote(text: &str) -> String {
    let plain =
        !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+@:=".contains(c));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn time(milliseconds: u64) -> String {
    match milliseconds {
        0..1000 => format!("{milliseconds}ms"),
        1000..60_000 => format!("{:.1}s", milliseconds as f64 / 1000.0),
        _ => format!("{}m{:02}s", milliseconds / 60_000, milliseconds / 1000 % 60),
    }
}

pub fn ago(then: SystemTime) -> String {
    let seconds = then.elapsed().unwrap_or_default().as_secs();
    let (size, unit) = [(86_400, "d"), (3600, "h"), (60, "m")]
        .into_iter()
        .find(|(size, _)| seconds >= *size)
        .unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

/// Aligned columns under a heading. Cells may be styled, and an empty column takes no room.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> =
        [heading.map(|title| format!("{DIM}{title}{DIM:#}"))].into_iter().chain(rows).collect();
    let width = |cell: &String| {
        anstream::adapter::strip_str(cell).map(|part| part.chars().count()).sum::<usize>()
    };
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0));
    let padded =
        |(cell, room): (&String, usize)| format!("{cell}{}", " ".repeat(room - width(cell) + 2));
    rows.iter()
        .map(|row| {
            format!(
                "{}\n",
                row.iter()
                    .zip(widths)
                    .filter(|it| it.1 > 0)
                    .map(padded)
                    .collect::<String>()
                    .trim_end()
            )
        })
        .collect()
}
