//! `treegate trust`

use crate::failure::Done;
use crate::render::clean;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, session: &Session) -> Done {
    let workspace = session.open()?;
    let content = workspace.untrusted()?;
    content.as_deref().map(|content| workspace.trust(content)).transpose()?;
    session.print(&serde_json::json!({"approved": content}), || match &content {
        Some(content) => format!(
            "Approved for this repository, until these settings change:\n\n{}\n",
            clean(content)
        ),
        None => "Nothing in treegate.toml is waiting for approval.\n".to_owned(),
    })
}
