//! From a branch to the name of its folder.

use crate::ids::short_name;

/// The names to try in turn: the plain one, then those with a suffix.
pub(super) fn folder_names(branch: &str) -> impl Iterator<Item = String> + '_ {
    let mut plain = String::new();
    for c in branch.to_lowercase().chars() {
        match c {
            _ if plain.len() > 100 => break,
            '/' | ' ' => plain.push('-'),
            '<' | '>' | ':' | '"' | '\\' | '|' | '?' | '*' => {}
            _ if c.is_control() => {}
            _ => plain.push(c),
        }
    }
    let plain = plain.trim_matches(['.', '-']).to_owned();
    let stem = if plain.is_empty() { "branch".to_owned() } else { plain.clone() };
    let suffixed = (0u32..).map(move |round| {
        format!("{stem}-{:.6}", short_name(format!("{branch} {round}").as_bytes()))
    });
    Some(plain).filter(|plain| !plain.is_empty()).into_iter().chain(suffixed)
}
