//! `pheme account`.

use clap::Subcommand;
use pheme_client::Client;
use pheme_client::api::accounts::{
    Account, IssuedAccount, NewAccount, NewCredential, PermissionChange, Secret,
};
use serde_json::json;

use super::arguments::{CredentialFlags, Right, split};
use super::{describe, rights};
use crate::commands::credentials::saved::Cluster;
use crate::commands::output::{harmless, note, print, table};
use crate::commands::{CommandError, Target};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Create an account, and print its secret
    ///
    /// The first account is an administrator. From then on clients must log in, so its credential is saved for
    /// this user's later commands.
    #[command(after_help = "Examples:
  pheme account create admin --ask-password
  pheme account create billing --grant 'read,write:topic:orders.*' --grant read:group:billing > billing.secret
  pheme account create sensor-1 --certificate --grant write:topic:readings")]
    Create {
        /// The account's name
        name: String,
        /// A permission, as `pheme account grant` takes it; may be repeated
        #[arg(long, value_name = "PERMISSION")]
        grant: Vec<Right>,
        #[command(flatten)]
        credential: CredentialFlags,
    },
    /// List the accounts
    #[command(after_help = "Examples:\n  pheme account list\n  pheme account list --json")]
    List,
    /// Show an account's permissions
    #[command(after_help = "Examples:\n  pheme account show billing")]
    Show {
        /// The account
        name: String,
    },
    /// Give an account permissions
    #[command(after_help = "\
A permission is ACTIONS:topic:NAME, ACTIONS:group:NAME, ACTIONS:mqtt:FILTER, ACTIONS:cluster or admin.
The actions are read, write, manage and describe. A name that ends in * is a prefix.

Examples:
  pheme account grant billing 'read,write:topic:orders.*' read:group:billing
  pheme account grant monitor describe:cluster
  pheme account grant operator admin")]
    Grant {
        /// The account
        name: String,
        /// What it may do
        #[arg(required = true, value_name = "PERMISSION")]
        rights: Vec<Right>,
    },
    /// Take permissions away, from open connections too
    #[command(after_help = "Examples:\n  pheme account revoke billing 'write:topic:orders.*'")]
    Revoke {
        /// The account
        name: String,
        /// As `pheme account show` prints them
        #[arg(required = true, value_name = "PERMISSION")]
        rights: Vec<Right>,
    },
    /// Replace an account's secret or password, and close its connections
    #[command(after_help = "Examples:
  pheme account reset billing > billing.secret
  pheme account reset admin --ask-password")]
    Reset {
        /// The account
        name: String,
        #[command(flatten)]
        credential: CredentialFlags,
    },
    /// Delete an account, and close its connections
    #[command(after_help = "Examples:\n  pheme account delete billing")]
    Delete {
        /// The account
        name: String,
    },
}

pub(super) async fn run(target: &Target, command: Command) -> Result<(), CommandError> {
    let client = target.client().await?;
    let show = |account: Account| print(target, &account, &describe(&account));
    match command {
        Command::Create { name, grant, credential } => {
            create(target, &client, name, grant, &credential).await?
        }
        Command::List => {
            let accounts = client.accounts().await?;
            let row = |account: &Account| {
                [account.name.clone(), account.login.to_string(), rights(account).join(" ")]
            };
            print(target, &accounts, &table(["ACCOUNT", "LOGIN", "PERMISSIONS"], accounts.iter().map(row)));
        }
        Command::Show { name } => show(client.account(&name).await?),
        Command::Grant { name, rights } => {
            let (is_admin, grant) = split(rights);
            let change = PermissionChange { grant, revoke: Vec::new(), is_admin: is_admin.then_some(true) };
            show(client.change_permissions(&name, &change).await?);
        }
        Command::Revoke { name, rights } => {
            let (is_admin, revoke) = split(rights);
            let change = PermissionChange { grant: Vec::new(), revoke, is_admin: is_admin.then_some(false) };
            show(client.change_permissions(&name, &change).await?);
        }
        Command::Reset { name, credential } => {
            let saved_at = saved_at(&client, &name).await;
            let credential = credential.read()?;
            let issued = client.set_credential(&name, &credential).await?;
            announce(target, &issued, "replaced the credential of");
            saved_at.map_or(Ok(()), |cluster| keep(&cluster, issued, credential.password))?;
        }
        Command::Delete { name } => {
            let saved_at = saved_at(&client, &name).await;
            client.delete_account(&name).await?;
            print(target, &json!({ "name": name }), &harmless(&format!("deleted account {name}")));
            saved_at.map(|cluster| cluster.forget()).transpose()?;
        }
    }
    Ok(())
}

async fn create(
    target: &Target,
    client: &Client,
    name: String,
    rights: Vec<Right>,
    credential: &CredentialFlags,
) -> Result<(), CommandError> {
    let is_first = !client.who_am_i().await?.has_accounts;
    if is_first && credential.certificate {
        let why = "the first account needs a secret or a password, so that nobody is locked out; leave out --certificate";
        return Err(CommandError::Usage(why.to_owned()));
    }
    let (NewCredential { login, password }, (is_admin, permissions)) = (credential.read()?, split(rights));
    let new = NewAccount { name, login, password, is_admin, permissions };
    let issued = client.create_account(&new).await?;
    // First, so that the secret is not lost if it cannot be saved.
    announce(target, &issued, "created account");
    if is_first {
        note("it is the first account, and an administrator; clients must now log in");
        let unproved = || CommandError::Refused("the login could not be saved; run `pheme login`".to_owned());
        keep(&Cluster::of(client).await?.ok_or_else(unproved)?, issued, new.password)?;
    }
    Ok(())
}

/// A secret goes to standard output alone, so that it can be sent to a file.
fn announce(target: &Target, issued: &IssuedAccount, deed: &str) {
    let sentence = format!("{deed} {}", issued.account.name);
    match &issued.secret {
        Some(secret) => {
            note(&format!("{sentence}; its secret is shown only this once"));
            print(target, issued, &harmless(&secret.0));
        }
        None => print(target, issued, &harmless(&sentence)),
    }
}

/// The cluster, if the login that is saved for it is this account's.
async fn saved_at(client: &Client, name: &str) -> Option<Cluster> {
    let is_saved =
        |cluster: &Cluster| cluster.login().is_ok_and(|login| login.is_some_and(|it| it.account == name));
    Cluster::saved(client).await.filter(is_saved)
}

/// Makes a new credential the cluster's saved login.
fn keep(cluster: &Cluster, issued: IssuedAccount, password: Option<Secret>) -> Result<(), CommandError> {
    let Some(password) = issued.secret.or(password) else { return cluster.forget().map(drop) };
    cluster.save(&issued.account.name, password)?;
    note(&format!("saved its login in {:?}", cluster.path));
    Ok(())
}
