//! An account as administrators see it, and the ways in which a change to one can fail.

use serde::{Deserialize, Serialize};

use super::limits::{ACCOUNT_MAX_PERMISSIONS, MAX_ACCOUNTS, MAX_PERMISSIONS, NAME_MAX_BYTES};
use super::{Denied, Permission};
use crate::{OnceError, Timestamp, Unavailable};

/// An operator, a service or a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// Its name.
    pub name: String,
    /// How it logs in.
    pub login: LoginKind,
    /// Whether it may do everything, which includes managing accounts.
    pub is_admin: bool,
    /// What it may do otherwise, in order.
    pub permissions: Vec<Permission>,
    /// When it was created.
    pub created: Timestamp,
}

/// How an account proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LoginKind {
    /// With a generated secret, as a bearer token or as a password.
    Secret,
    /// With a password that somebody chose.
    Password,
    /// With a client certificate that bears its name.
    Certificate,
}

/// Why accounts were not read or changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccountError {
    /// The request breaks this rule.
    #[error("{0}")]
    Invalid(&'static str),
    /// Ask an administrator.
    #[error(transparent)]
    Denied(#[from] Denied),
    /// Choose another name.
    #[error("the account already exists")]
    AlreadyExists,
    /// There is no such account.
    #[error("the account does not exist")]
    Unknown,
    /// Nothing was changed, since whoever revokes must not be left thinking that access has ended.
    #[error(
        "the account does not have a permission that was to be revoked; name each exactly as it was granted"
    )]
    NotGranted,
    /// Make another administrator first.
    #[error("this is the last administrator; make another first")]
    LastAdmin,
    /// Delete accounts, or use prefixes.
    #[error(
        "a cluster holds at most {MAX_ACCOUNTS} accounts and {MAX_PERMISSIONS} permissions, and an account \
         {ACCOUNT_MAX_PERMISSIONS} permissions"
    )]
    Full,
    /// Try again.
    #[error("too many passwords are waiting to be hashed; try again")]
    Busy,
    /// The idempotency key cannot be honoured.
    #[error(transparent)]
    Repeated(#[from] OnceError),
    /// The change may or may not have been made. Try again.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// Names need no escaping in a URL, in basic authentication or in SCRAM.
pub(super) fn check_name(name: &str) -> Result<(), AccountError> {
    let is_valid = name.len() <= NAME_MAX_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    is_valid.then_some(()).ok_or(AccountError::Invalid(
        "an account's name has up to 253 ASCII letters, digits, '.', '_', '-' and '@', and starts with a letter or \
         digit",
    ))
}
