//! Which credentials a command logs in with: those that its flags or variables name, or else a saved login.

mod proof;
pub(super) mod saved;

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::Args;
use pheme_broker::access::limits::PASSWORD_MAX_BYTES;
use pheme_client::{Client, Credentials};

use super::CommandError;
use super::output::harmless;
use crate::settings;

// These hold the secrets themselves. There are no such flags, since any user can list a process's arguments.
const TOKEN_VARIABLE: &str = "PHEME_TOKEN";
const PASSWORD_VARIABLE: &str = "PHEME_PASSWORD";

// Like all of `Target`'s flags, these are global.
#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct Login {
    /// Log in as this account, with the password in --password-file or PHEME_PASSWORD, or else at a prompt
    #[arg(
        long = "account",
        global = true,
        help_heading = "Connection",
        value_name = "NAME",
        env = "PHEME_ACCOUNT"
    )]
    login_account: Option<String>,

    /// The file whose first line is that password; - is standard input
    #[arg(
        long,
        global = true,
        help_heading = "Connection",
        value_name = "FILE",
        env = "PHEME_PASSWORD_FILE"
    )]
    #[arg(value_parser = settings::path())]
    password_file: Option<PathBuf>,

    /// Log in with the generated secret in this file, or else in PHEME_TOKEN; - is standard input
    #[arg(long, global = true, help_heading = "Connection", value_name = "FILE", env = "PHEME_TOKEN_FILE")]
    #[arg(value_parser = settings::path())]
    token_file: Option<PathBuf>,

    /// Standard input and the prompt give them only once, and a command may make several clients.
    #[arg(skip)]
    read: OnceLock<Option<Credentials>>,

    /// The key of the cluster that a shell is at, once it knows one.
    #[arg(skip)]
    pub(super) cluster_key: OnceLock<Vec<u8>>,
}

impl Login {
    /// The client, logged in. With a saved login it keeps only the addresses that prove to be that login's cluster.
    pub(super) async fn apply(&self, client: Client) -> Result<Client, CommandError> {
        match self.given()? {
            Some(credentials) => Ok(client.with_credentials(&credentials)?),
            None if client.has_certificate() => Ok(client.without_credentials()),
            None => saved::apply(client.without_credentials()).await,
        }
    }

    /// The same, for addresses that the user did not name. No credential goes to one without a proof.
    pub(super) async fn apply_unnamed(&self, client: Client) -> Result<Client, CommandError> {
        let Some(credentials) = self.given()? else { return self.apply(client).await };
        let key = self.cluster_key.get().ok_or_else(|| {
            let why = "these hosts were noted without a cluster's key, so they are sent no credentials";
            CommandError::NoAnswer(format!("{why}; name them with `add` or --server"))
        })?;
        // A certificate shows that no stranger has passed the challenge on.
        let client =
            proof::require(client, key.clone(), |it| it.identity.is_own_address || it.address.is_tls())?;
        Ok(client.with_credentials(&credentials)?)
    }

    /// Takes the client's cluster for the one that the shell is at, unless it knows one or this has no key.
    pub(super) async fn learn_cluster_key(&self, client: &Client) {
        if self.cluster_key.get().is_none()
            && let Ok(Some(cluster)) = saved::Cluster::of(client).await
        {
            self.cluster_key.get_or_init(|| cluster.key());
        }
    }

    /// The credentials that flags and variables name.
    pub(super) fn given(&self) -> Result<Option<Credentials>, CommandError> {
        if let Some(credentials) = self.read.get() {
            return Ok(credentials.clone());
        }
        let credentials = match (&self.login_account, &self.token_file, &self.password_file) {
            (Some(_), Some(_), _) => return Err(usage("--account and --token-file are both set; keep one")),
            (Some(account), None, _) => Some(self.password_of(account)?),
            (None, _, Some(_)) => return Err(usage("--password-file needs --account")),
            (None, Some(file), None) => Some(Credentials::Token(first_line(file)?)),
            (None, None, None) => variable(TOKEN_VARIABLE).map(Credentials::Token),
        };
        Ok(self.read.get_or_init(|| credentials).clone())
    }

    pub(super) fn password_of(&self, account: &str) -> Result<Credentials, CommandError> {
        let password = match (&self.password_file, variable(PASSWORD_VARIABLE)) {
            (Some(file), _) => first_line(file)?,
            (None, Some(password)) => password,
            (None, None) => prompt(&format!("Password or secret of {account}"), "--password-file")?,
        };
        Ok(Credentials::Password { account: account.to_owned(), password })
    }
}

fn usage(text: &str) -> CommandError {
    CommandError::Usage(text.to_owned())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Asks at the terminal, without echo. A script is told of `flag` instead of being left to hang.
pub(super) fn prompt(question: &str, flag: &str) -> Result<String, CommandError> {
    if !io::stderr().is_terminal() {
        return Err(CommandError::Usage(format!(
            "there is no terminal to ask for a password at; use {flag}"
        )));
    }
    rpassword::prompt_password(format!("{}: ", harmless(question))).map_err(|error| {
        CommandError::Local(format!("cannot read a password at the terminal ({error}); use {flag}"))
    })
}

/// The first line of a file, or of standard input for `-`. The rest of that is left for the command.
pub(super) fn first_line(path: &Path) -> Result<String, CommandError> {
    let (mut line, max_bytes) = (String::new(), PASSWORD_MAX_BYTES as u64 + 2);
    let read = match path == Path::new("-") {
        true => io::stdin().lock().take(max_bytes).read_line(&mut line),
        false => File::open(path).and_then(|file| BufReader::new(file.take(max_bytes)).read_line(&mut line)),
    };
    read.map_err(|error| CommandError::Local(format!("cannot read {path:?} ({error})")))?;
    let line = line.lines().next().filter(|line| !line.is_empty());
    line.map(str::to_owned).ok_or_else(|| CommandError::Local(format!("the first line of {path:?} is empty")))
}
