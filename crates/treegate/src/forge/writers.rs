//! Who may write to the repository.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Forge, encode};
use crate::error::Result;

#[derive(Deserialize)]
struct Access {
    permission: String,
}

#[derive(Deserialize)]
struct Team {
    id: u64,
    permission: String,
    units_map: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
pub(super) struct User {
    pub login: String,
}

impl Forge {
    /// It is false too where the forge does not say.
    pub fn may_write(&self, login: &str) -> Result<bool> {
        let path = self.path(&format!("/collaborators/{}/permission", encode(login)));
        match self.api.get_if_allowed::<Access>(&path)? {
            Ok(access) => Ok(is_write(&access.permission)),
            // Gitea tells that only to the repository's administrators.
            Err(403) if !self.is_github() => self.is_listed_as_writer(login),
            Err(_) => Ok(false),
        }
    }

    /// Those who can be assigned an issue are the writers, and in an organisation the teams of readers too.
    fn is_listed_as_writer(&self, login: &str) -> Result<bool> {
        let assignees: Vec<User> = self.api.list(&self.path("/assignees"), None)?;
        if assignees.iter().all(|it| it.login != login) {
            return Ok(false);
        }
        let teams = match self.api.get_if_allowed::<Vec<Team>>(&self.path("/teams"))? {
            // The owner is a person, and has no teams.
            Err(405) => return Ok(true),
            teams => teams.unwrap_or_default(),
        };
        let path =
            format!("users/{}/orgs/{}/permissions", encode(login), encode(&self.address.owner));
        if self
            .api
            .get_if_allowed::<serde_json::Value>(&path)?
            .is_ok_and(|it| it["is_owner"] == true)
        {
            return Ok(true);
        }
        // A team shows its members only to each other.
        for team in teams {
            let to_code = team.units_map.as_ref().and_then(|it| it.get("repo.code"));
            let is_writing =
                to_code.map_or(matches!(&*team.permission, "admin" | "owner"), |it| is_write(it));
            let member = format!("teams/{}/members/{}", team.id, encode(login));
            if is_writing && self.api.get_if_allowed::<IgnoredAny>(&member)?.is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn is_write(permission: &str) -> bool {
    matches!(permission, "write" | "maintain" | "admin" | "owner")
}
