//! Which credentials a command logs in with.

use clap::Args;
use pheme_client::{Client, Credentials};

use super::CommandError;

/// Holds the token itself. There is no such flag, since any user can list a process's arguments.
const TOKEN_VARIABLE: &str = "PHEME_TOKEN";

/// The flags that name credentials. Like all of [`super::Target`]'s, they are global.
#[derive(Debug, Args)]
pub(crate) struct Login {}

impl Login {
    pub(super) async fn apply(&self, client: Client) -> Result<Client, CommandError> {
        match std::env::var(TOKEN_VARIABLE) {
            Ok(token) => Ok(client.with_credentials(&Credentials::Token(token))?),
            Err(_) => Ok(client),
        }
    }
}
