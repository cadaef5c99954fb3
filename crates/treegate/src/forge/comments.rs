//! What people have written on a pull request.

use serde::Deserialize;

use super::Forge;
use super::writers::User;
use crate::error::Result;

pub(crate) struct Comment {
    /// It tells this one from all others.
    pub key: String,
    pub author: String,
    /// True if Gitea counts a review by the same author, which it does only for writers.
    pub is_official: bool,
    pub text: String,
    /// The file and the line that it is about.
    pub place: Option<String>,
    /// The part of the diff that ends in that line.
    pub lines: String,
}

/// A comment, a review, or a comment on a line.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    id: u64,
    user: Option<User>,
    body: Option<String>,
    state: String,
    dismissed: bool,
    official: bool,
    comments_count: u64,
    pull_request_review_id: Option<u64>,
    resolver: Option<User>,
    path: Option<String>,
    line: Option<u64>,
    original_line: Option<u64>,
    position: Option<u64>,
    original_position: Option<u64>,
    diff_hunk: Option<String>,
}

impl Forge {
    /// By anybody at all. A review that is not sent yet or is dismissed does not count, nor do the words of an approval.
    pub fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let list = |path: String| self.api.list::<Entry>(&self.path(&path), None);
        // These are read first, so that none is of a review that is not known yet.
        let mut on_lines =
            if self.is_github() { list(format!("/pulls/{number}/comments"))? } else { Vec::new() };
        let (mut reviews, void): (Vec<_>, Vec<_>) = list(format!("/pulls/{number}/reviews"))?
            .into_iter()
            .partition(|it| !it.dismissed && !matches!(&*it.state, "PENDING" | "DISMISSED"));
        for review in reviews.iter().filter(|it| !self.is_github() && it.comments_count > 0) {
            on_lines.extend(list(format!("/pulls/{number}/reviews/{}/comments", review.id))?);
        }
        on_lines.retain(|it| {
            it.resolver.is_none()
                && void.iter().all(|review| Some(review.id) != it.pull_request_review_id)
        });
        let officials = reviews.iter().filter(|it| it.official && it.state != "REQUEST_REVIEW");
        let officials: Vec<_> =
            officials.filter_map(|it| Some(it.user.as_ref()?.login.clone())).collect();
        reviews.retain(|it| it.state != "APPROVED");
        let general = list(format!("/issues/{number}/comments"))?;
        let kinds = [("review", reviews), ("line", on_lines), ("comment", general)];
        let all =
            kinds.into_iter().flat_map(|(kind, all)| all.into_iter().map(move |it| (kind, it)));
        Ok(all.filter_map(|(kind, entry)| self.comment(kind, entry, &officials)).collect())
    }

    fn comment(&self, kind: &str, entry: Entry, officials: &[String]) -> Option<Comment> {
        // Gitea's "position" is a line of the file, and GitHub's is not.
        let lines = match self.is_github() {
            true => [entry.line, entry.original_line],
            false => [entry.position, entry.original_position],
        };
        let line = lines.into_iter().flatten().find(|it| *it > 0);
        Some(Comment {
            key: format!("{kind} {}", entry.id),
            is_official: officials.contains(&entry.user.as_ref()?.login),
            author: entry.user?.login,
            text: entry.body.filter(|it| !it.trim().is_empty())?,
            place: entry.path.map(|path| line.map_or(path.clone(), |it| format!("{path}:{it}"))),
            lines: entry.diff_hunk.unwrap_or_default(),
        })
    }
}
