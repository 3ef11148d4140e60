//! Where the secret that a cluster's nodes prove to each other comes from.

use std::env::{self, VarError};
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use pheme_storage::{KeyFileError, MasterKey};

use crate::key;

/// Holds the secret itself. There is no such flag, since any user can list a process's arguments.
pub(crate) const VARIABLE: &str = "PHEME_CLUSTER_SECRET";

/// Why there is no secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("both {VARIABLE} and --cluster-secret-file are set; keep one")]
    Twice,
    #[error("{VARIABLE} must hold 64 hexadecimal digits, as `openssl rand -hex 32` prints them")]
    MalformedVariable,
    #[error(
        "there is no cluster secret, since {0}; give --cluster-secret-file a copy of the file that the \
         other nodes use, or put its text in {VARIABLE}"
    )]
    File(#[from] KeyFileError),
    #[error(
        "this user has no configuration folder to keep the cluster secret in; give it with \
         --cluster-secret-file or {VARIABLE}"
    )]
    NoFolder,
}

/// The secret that the operator named, if any. Touches nothing.
pub(crate) fn given(file: Option<&Path>) -> Result<Option<MasterKey>, SecretError> {
    match (file, env::var(VARIABLE)) {
        (None, Err(VarError::NotPresent)) => Ok(None),
        (Some(file), Err(VarError::NotPresent)) => Ok(Some(key::read(file)?)),
        (Some(_), _) => Err(SecretError::Twice),
        (None, text) => {
            MasterKey::parse(&text.unwrap_or_default()).map(Some).ok_or(SecretError::MalformedVariable)
        }
    }
}

/// The secret that all of this user's nodes share, made on first use.
pub(crate) fn of_user() -> Result<MasterKey, SecretError> {
    let folder = dirs::config_dir().ok_or(SecretError::NoFolder)?.join("pheme");
    let path = folder.join("cluster.secret");
    if let Ok(secret) = key::read(&path) {
        return Ok(secret);
    }
    // Another node may be starting too, and have written none or half of the file.
    let lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let folder = File::open(&folder)?;
        folder.lock().map(|()| folder)
    };
    let _lock = lock().map_err(|source| KeyFileError::Io { path: path.clone(), source })?;
    match key::read(&path) {
        Err(KeyFileError::Missing { .. }) => {
            let secret = MasterKey::create(&path)?;
            tracing::info!(?path, "created a cluster secret; nodes on other machines need a copy");
            Ok(secret)
        }
        outcome => Ok(outcome?),
    }
}
