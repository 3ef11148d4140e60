//! `pheme account`, `pheme login`, `pheme logout` and `pheme whoami`.

mod arguments;
mod manage;

use clap::Subcommand;
use pheme_client::Credentials;
use pheme_client::api::accounts::{Account, Secret};
use serde_json::json;

use super::credentials::prompt;
use super::credentials::saved::{self, Cluster};
use super::output::{harmless, note, print};
use super::{CommandError, Target};

/// Each variant is a command of `pheme` itself.
#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Create, list, change and delete accounts
    #[command(after_help = "Examples:
  pheme account create admin
  pheme account create billing --grant 'read,write:topic:orders.*' --grant read:group:billing
  pheme account list")]
    Account {
        #[command(flatten)]
        target: Target,
        #[command(subcommand)]
        command: manage::Command,
    },
    /// Check a credential, and save it for later commands to this cluster
    #[command(after_help = "Examples:
  pheme login admin
  pheme login admin --password-file admin.password
  pheme login --token-file - < billing.secret")]
    Login {
        /// The account. A generated secret needs none
        name: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Forget the login that is saved for this cluster
    #[command(after_help = "Examples:\n  pheme logout\n  pheme logout --all")]
    Logout {
        /// Forget those of all clusters, which needs no server
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Show the account that commands run as
    #[command(after_help = "Examples:\n  pheme whoami\n  pheme whoami --token-file billing.secret")]
    Whoami {
        #[command(flatten)]
        target: Target,
    },
}

pub(super) async fn run(command: Command) -> Result<(), CommandError> {
    match command {
        Command::Account { target, command } => manage::run(&target, command).await,
        Command::Login { name, target } => log_in(&target, name).await,
        Command::Logout { all, target } => log_out(&target, all).await,
        Command::Whoami { target } => {
            let who = target.client().await?.who_am_i().await?;
            print(&target, &who, &who.account.as_ref().map_or("anonymous".to_owned(), describe));
            Ok(())
        }
    }
}

async fn log_in(target: &Target, name: Option<String>) -> Result<(), CommandError> {
    let client = target.anonymous()?;
    let no_accounts = || {
        CommandError::Refused(
            "this server has no accounts; create the first with `pheme account create NAME`".to_owned(),
        )
    };
    let cluster = Cluster::of(&client).await?.ok_or_else(no_accounts)?;
    let given = match name {
        Some(name) => Some(target.login.password_of(&name)?),
        None => target.login.given()?,
    };
    let credentials = match given {
        Some(credentials) => credentials,
        None => Credentials::Token(prompt("Generated secret", "--token-file, or name the account")?),
    };
    let client = cluster.confine(&client)?.with_credentials(&credentials)?;
    let account = client.who_am_i().await?.account.ok_or_else(no_accounts)?;
    let (Credentials::Token(password) | Credentials::Password { password, .. }) = credentials;
    cluster.save(&account.name, Secret(password))?;
    print(
        target,
        &account,
        &harmless(&format!("logged in as {}; saved in {:?}", account.name, cluster.path)),
    );
    Ok(())
}

async fn log_out(target: &Target, all: bool) -> Result<(), CommandError> {
    let outcome = if all {
        saved::forget_all().map(|()| "logged out of every cluster")?
    } else {
        let hint =
            |_: &_| note("only a node can say which cluster is meant; `pheme logout --all` needs none");
        let cluster = Cluster::of(&target.anonymous()?).await.inspect_err(hint)?;
        let had_login = cluster.map_or(Ok(false), |cluster| cluster.forget())?;
        if had_login { "logged out" } else { "no login is saved for this cluster" }
    };
    print(target, &json!({}), outcome);
    Ok(())
}

/// An account, with its permissions as `grant` and `revoke` take them.
fn describe(account: &Account) -> String {
    let heading = format!("{} logs in with a {}", account.name, account.login);
    let mut rights = rights(account);
    if rights.is_empty() {
        rights.push("no permissions".to_owned());
    }
    let lines: Vec<_> = std::iter::once(&heading).chain(&rights).map(|line| harmless(line)).collect();
    lines.join("\n  ")
}

fn rights(account: &Account) -> Vec<String> {
    let admin = account.is_admin.then(|| arguments::ADMIN.to_owned());
    admin.into_iter().chain(account.permissions.iter().map(ToString::to_string)).collect()
}
