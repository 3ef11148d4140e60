//! Logins that are saved in the user's configuration folder, one for each cluster.
//!
//! A login is filed under its cluster's public key, and is sent only to a node that has just signed a challenge with
//! that key. So it follows the cluster to other nodes and new ports, and is kept from whatever takes over an old one.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pheme_client::api::accounts::Secret;
use pheme_client::{Client, Credentials};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::proof::{self, Proof, prove};
use crate::commands::CommandError;
use crate::commands::output::note;

/// How long a node that is starting is waited for.
const PROOF_PATIENCE: Duration = Duration::from_secs(10);

/// How long the other nodes are waited for once one has answered.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLogin {
    pub(crate) account: String,
    pub(crate) password: Secret,
    /// Whether it may be sent only over TLS.
    is_tls: bool,
    /// Where the user logged in, if the node there does not advertise that address, as behind a proxy.
    other_addresses: Vec<String>,
}

/// A cluster, and those of a client's addresses that have proved to belong to it.
pub(crate) struct Cluster {
    /// Its login's file.
    pub(crate) path: PathBuf,
    proofs: Vec<Proof>,
}

/// The client with its cluster's saved login, or as it is if there is none.
pub(super) async fn apply(client: Client) -> Result<Client, CommandError> {
    let Some(cluster) = Cluster::saved(&client).await else { return Ok(client) };
    let Some(login) = cluster.login()? else { return Ok(client) };
    let trusted: Vec<_> =
        cluster.proofs.iter().filter(|proof| login.may_go_to(proof)).map(|it| &it.address).collect();
    if trusted.is_empty() {
        note("the saved login is not for this address; `pheme login` saves it for this one too");
        return Ok(client);
    }
    let credentials =
        Credentials::Password { account: login.account.clone(), password: login.password.0.clone() };
    let client = proof::require(client.at(trusted)?, cluster.key(), move |proof| login.may_go_to(proof))?;
    Ok(client.with_credentials(&credentials)?)
}

/// Forgets the logins of all clusters.
pub(crate) fn forget_all() -> Result<(), CommandError> {
    let folder = folder()?;
    if_found(fs::remove_dir_all(&folder)).map(drop).map_err(|error| local("remove", &folder, &error))
}

impl SavedLogin {
    fn may_go_to(&self, Proof { address, identity }: &Proof) -> bool {
        (identity.is_own_address && (address.is_tls() || !self.is_tls))
            || self.other_addresses.contains(&address.to_string())
    }
}

impl Cluster {
    /// The cluster at the client's addresses, unless it has no accounts.
    pub(crate) async fn of(client: &Client) -> Result<Option<Self>, CommandError> {
        Self::find(client, |_| true).await
    }

    /// The same, if a login is saved for it. Without any saved login, no request is spent on asking.
    pub(crate) async fn saved(client: &Client) -> Option<Self> {
        fs::read_dir(folder().ok()?).ok()?.next()?.ok()?;
        Self::find(client, Path::exists).await.ok()?
    }

    /// The first cluster to answer whose file is wanted. It fails only if no address answers.
    async fn find(client: &Client, is_wanted: fn(&Path) -> bool) -> Result<Option<Self>, CommandError> {
        let client = &client.clone().without_credentials().with_patience(PROOF_PATIENCE);
        let mut answers: FuturesUnordered<_> =
            client.addresses().into_iter().map(|it| prove(client, it)).collect();
        let (mut failure, mut has_answer) = (None, false);
        while let Some(answer) = answers.next().await {
            has_answer |= answer.is_ok();
            let Ok(Some(first)) = answer.map_err(|error| failure = Some(error)) else { continue };
            let key = first.identity.public_key.clone();
            let path = folder()?.join(BASE64_URL_SAFE_NO_PAD.encode(&key) + ".json");
            if !is_wanted(&path) {
                continue;
            }
            let mut proofs = vec![first];
            while let Ok(Some(answer)) = timeout(STRAGGLER_WAIT, answers.next()).await {
                proofs.extend(answer.ok().flatten().filter(|proof| proof.identity.public_key == key));
            }
            let order = client.addresses();
            proofs.sort_by_key(|proof| order.iter().position(|address| *address == proof.address));
            return Ok(Some(Self { path, proofs }));
        }
        failure.filter(|_| !has_answer).map_or(Ok(None), |error| Err(error.into()))
    }

    pub(super) fn key(&self) -> Vec<u8> {
        self.proofs[0].identity.public_key.clone()
    }

    /// The client, kept to the addresses that have proved to be this cluster's.
    pub(crate) fn confine(&self, client: &Client) -> Result<Client, CommandError> {
        let proved = client.at(self.proofs.iter().map(|proof| &proof.address))?;
        Ok(proof::require(proved, self.key(), |_| true)?)
    }

    pub(crate) fn login(&self) -> Result<Option<SavedLogin>, CommandError> {
        let text = if_found(fs::read(&self.path)).map_err(|error| local("read", &self.path, &error))?;
        // The parser's own message could quote the password.
        let damaged = |_| CommandError::Local(format!("{:?} is damaged; run `pheme login` again", self.path));
        text.map(|text| serde_json::from_slice(&text).map_err(damaged)).transpose()
    }

    /// Saves a login in the place of any other, for the addresses that that one had too.
    pub(crate) fn save(&self, account: &str, password: Secret) -> Result<(), CommandError> {
        let mut other_addresses =
            self.login().ok().flatten().map(|old| old.other_addresses).unwrap_or_default();
        let others = self.proofs.iter().filter(|proof| !proof.identity.is_own_address);
        other_addresses.extend(others.map(|proof| proof.address.to_string()));
        other_addresses.sort();
        other_addresses.dedup();
        let is_tls = self.proofs.iter().all(|proof| proof.address.is_tls());
        let login = SavedLogin { account: account.to_owned(), password, is_tls, other_addresses };
        let folder = folder()?;
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            // It is made with mode 0600.
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&serde_json::to_vec_pretty(&login)?)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            File::open(&folder)?.sync_all()
        };
        write().map_err(|error| local("write", &self.path, &error))
    }

    /// Says whether there was a login to forget.
    pub(crate) fn forget(&self) -> Result<bool, CommandError> {
        let removed =
            if_found(fs::remove_file(&self.path)).map_err(|error| local("remove", &self.path, &error))?;
        Ok(removed.is_some())
    }
}

fn folder() -> Result<PathBuf, CommandError> {
    let missing = || {
        CommandError::Local("this user has no configuration folder to keep logins in; set HOME".to_owned())
    };
    Ok(dirs::config_dir().ok_or_else(missing)?.join("pheme").join("logins"))
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn local(verb: &str, path: &Path, error: &io::Error) -> CommandError {
    CommandError::Local(format!("cannot {verb} {path:?} ({error})"))
}
