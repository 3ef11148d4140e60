//! How permissions and new credentials are given on the command line.

use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use pheme_client::api::accounts::{LoginKind, NewCredential, Permission, ResourceKind, Secret};
use serde::de::DeserializeOwned;

use crate::commands::CommandError;
use crate::commands::credentials::{first_line, prompt};
use crate::settings;

pub(super) const ADMIN: &str = "admin";

/// `admin`, `ACTIONS:cluster` or `ACTIONS:KIND:NAME`.
#[derive(Clone, Debug)]
pub(crate) enum Right {
    Admin,
    Permissions(Vec<Permission>),
}

impl FromStr for Right {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == ADMIN {
            return Ok(Self::Admin);
        }
        let mut parts = text.splitn(3, ':');
        let (actions, kind, name) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
        let resource = kind.and_then(word).filter(|&kind| name.is_none() == (kind == ResourceKind::Cluster));
        let resource = resource.ok_or(
            "write ACTIONS:topic:NAME, ACTIONS:group:NAME, ACTIONS:mqtt:FILTER, ACTIONS:cluster or admin, such as \
             'read,write:topic:orders.*'",
        )?;
        let permission =
            |action| Some(Permission { action: word(action)?, resource, name: name.map(str::to_owned) });
        let permissions: Option<_> = actions.split(',').map(permission).collect();
        permissions.map(Self::Permissions).ok_or("the actions are read, write, manage and describe")
    }
}

/// The variant that the API spells so.
fn word<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_value(text.into()).ok()
}

/// Whether `admin` is among the rights, and the permissions that are.
pub(super) fn split(rights: Vec<Right>) -> (bool, Vec<Permission>) {
    let (mut is_admin, mut all) = (false, Vec::new());
    for right in rights {
        match right {
            Right::Admin => is_admin = true,
            Right::Permissions(permissions) => all.extend(permissions),
        }
    }
    (is_admin, all)
}

// With none of these, a secret is generated.
#[derive(Debug, Args)]
#[group(multiple = false)]
pub(crate) struct CredentialFlags {
    /// Ask for a password at the terminal, instead of generating a secret
    #[arg(long)]
    ask_password: bool,

    /// Take the password from the first line of this file; - is standard input
    #[arg(long, value_name = "FILE", value_parser = settings::path())]
    new_password_file: Option<PathBuf>,

    /// It logs in with a client certificate whose common name is the account's
    #[arg(long)]
    pub(super) certificate: bool,
}

impl CredentialFlags {
    pub(super) fn read(&self) -> Result<NewCredential, CommandError> {
        let ask = |question| prompt(question, "--new-password-file");
        let password = match &self.new_password_file {
            Some(file) => Some(first_line(file)?),
            None if self.ask_password => {
                let password = ask("New password")?;
                if password != ask("The same again")? {
                    return Err(CommandError::Usage(
                        "the two passwords differ; nothing was changed".to_owned(),
                    ));
                }
                Some(password)
            }
            None => None,
        };
        Ok(NewCredential {
            login: self.certificate.then_some(LoginKind::Certificate),
            password: password.map(Secret),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permission_is_shown_as_it_is_typed() {
        let typed = ["read,write:topic:orders.*", "admin", "read:group:a:b", "describe:cluster"];
        let (is_admin, permissions) = split(typed.iter().map(|text| text.parse().unwrap()).collect());
        let shown: Vec<_> = permissions.iter().map(ToString::to_string).collect();

        assert!(is_admin);
        assert_eq!(
            shown,
            ["read:topic:orders.*", "write:topic:orders.*", "read:group:a:b", "describe:cluster"]
        );
        for text in
            ["", "read", "read:topic", "eat:topic:a", "read,:topic:a", "read:shelf:a", "manage:cluster:a"]
        {
            assert!(text.parse::<Right>().is_err(), "{text}");
        }
    }
}
