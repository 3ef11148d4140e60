//! Sees to it that a server which other machines can reach has an account before it serves.

use std::env::{self, VarError};
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pheme_broker::Broker;
use pheme_broker::access::limits::PASSWORD_MAX_BYTES;
use pheme_broker::access::{AccountError, Secret};
use tokio::time::sleep;

use crate::process::announce;
use crate::settings::Settings;

/// Holds the first account's password. There is no such flag, since any user can list a process's arguments.
pub(crate) const VARIABLE: &str = "PHEME_ADMIN_PASSWORD";
const FIRST_ACCOUNT: &str = "admin";

/// The pause before the cluster is asked again, or looked at for an account.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Why the server cannot start with the logins that it has.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoginsError {
    #[error(
        "--{flag} {address} is beyond loopback, and there is no account to log in with; give the first one a \
         password with --admin-password-file or {VARIABLE}, or start on loopback and run `pheme account \
         create admin`, or add --allow-anonymous if that network is trusted"
    )]
    NoAccount { flag: &'static str, address: SocketAddr },
    #[error("both {VARIABLE} and --admin-password-file are set; keep one")]
    Twice,
    #[error("{VARIABLE} is not UTF-8; choose another password")]
    NotText,
    #[error("cannot read --admin-password-file {path:?} ({source}); it must be a UTF-8 text file")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("the password in --admin-password-file or {VARIABLE} cannot be used: {0}")]
    Password(AccountError),
    #[error("--reset-admin failed: {0}")]
    Reset(AccountError),
}

pub(crate) struct Logins {
    /// The flag and address of each client listener that other machines can reach.
    exposed: Vec<(&'static str, SocketAddr)>,
    allows_anonymous: bool,
    has_tls: bool,
    first_password: Option<Secret>,
    /// Taken when it is done, since the broker may be opened again.
    admin_to_reset: Option<String>,
}

impl Logins {
    /// Refuses what is sure to fail, before a store is made for it.
    pub(crate) fn plan(
        settings: &Settings,
        exposed: Vec<(&'static str, SocketAddr)>,
    ) -> Result<Self, LoginsError> {
        let logins = Self {
            exposed,
            allows_anonymous: settings.allow_anonymous,
            has_tls: settings.tls_cert.is_some(),
            first_password: first_password(settings.admin_password_file.as_deref())?,
            admin_to_reset: settings.reset_admin.clone(),
        };
        let is_store_new = match settings.data_dir().read_dir() {
            Ok(mut files) => files.next().is_none(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        let will_have_none = is_store_new
            && settings.join.is_none()
            && logins.first_password.is_none()
            && logins.admin_to_reset.is_none();
        logins.lack_of_account().filter(|_| will_have_none).map_or(Ok(logins), Err)
    }

    /// Whether nothing may be served until [`establish`](Self::establish) has returned.
    pub(crate) fn awaits_account(&self, broker: &Broker) -> bool {
        !broker.access().has_accounts() && (self.first_password.is_some() || self.lack_of_account().is_some())
    }

    /// Makes the accounts that the settings ask for, and returns once the listeners may serve. The node
    /// must have caught up with its cluster.
    pub(crate) async fn establish(&mut self, broker: &Broker) -> Result<(), LoginsError> {
        let access = broker.access();
        if let Some(password) = self.first_password.as_ref().filter(|_| !access.has_accounts()) {
            let create = || access.create_first_account(FIRST_ACCOUNT, password.clone());
            persist(create).await.map_err(LoginsError::Password)?;
        }
        if let Some(name) = &self.admin_to_reset {
            let secret = persist(|| access.reset_admin(name)).await.map_err(LoginsError::Reset)?;
            announce("secret", secret.expose());
            self.admin_to_reset = None;
        }
        if let Some(lack) = self.lack_of_account().filter(|_| !access.has_accounts()) {
            if broker.cluster().members().len() == 1 {
                return Err(lack);
            }
            // If it stopped, the others might lack the majority that creating an account takes.
            tracing::warn!("serving no clients until the cluster has an account: {lack}");
            while !access.has_accounts() {
                sleep(RETRY_INTERVAL).await;
            }
        }
        for (flag, address) in self.exposed.iter().filter(|_| !self.has_tls && access.has_accounts()) {
            tracing::warn!(
                "logins and messages cross the network in the clear on --{flag} {address}; add --tls-cert and \
                 --tls-key"
            );
        }
        Ok(())
    }

    /// What is wrong if there is no account.
    fn lack_of_account(&self) -> Option<LoginsError> {
        let &(flag, address) = self.exposed.first().filter(|_| !self.allows_anonymous)?;
        Some(LoginsError::NoAccount { flag, address })
    }
}

/// Tries again for as long as the cluster cannot answer.
async fn persist<T, Attempt>(attempt: impl Fn() -> Attempt) -> Result<T, AccountError>
where
    Attempt: Future<Output = Result<T, AccountError>>,
{
    loop {
        match attempt().await {
            Err(AccountError::Unavailable(_) | AccountError::Busy) => sleep(RETRY_INTERVAL).await,
            outcome => return outcome,
        }
    }
}

fn first_password(file: Option<&Path>) -> Result<Option<Secret>, LoginsError> {
    let password = Secret::from(match (file, env::var(VARIABLE)) {
        (None, Err(VarError::NotPresent)) => return Ok(None),
        (None, text) => text.map_err(|_| LoginsError::NotText)?,
        (Some(path), Err(VarError::NotPresent)) => {
            // Enough to tell that it is too long.
            let text = File::open(path)
                .and_then(|file| io::read_to_string(file.take(2 * PASSWORD_MAX_BYTES as u64)));
            let text = text.map_err(|source| LoginsError::Unreadable { path: path.to_owned(), source })?;
            text.trim_end_matches(['\r', '\n']).to_owned()
        }
        (Some(_), _) => return Err(LoginsError::Twice),
    });
    password.check_as_password().map_err(LoginsError::Password)?;
    Ok(Some(password))
}
