//! The stored forms of accounts and of the commands that change them.

use std::fmt;

use bytes::Bytes;

use super::credential::Credential;
use super::{Action, Pattern, Permission, Scope};

#[derive(prost::Message)]
#[prost(skip_debug)]
pub(crate) struct AccountCommand {
    /// Its authority is checked where the command is applied, since the node that proposed it may have been behind.
    #[prost(message, required, tag = 1)]
    pub(super) author: Author,
    #[prost(string, tag = 2)]
    pub(super) name: String,
    #[prost(oneof = "Change", tags = "3, 4, 5, 6")]
    pub(super) change: Option<Change>,
    /// What a generated secret was derived from. The reply repeats it.
    #[prost(bytes = "bytes", tag = 7)]
    pub(super) seed: Bytes,
}

/// The default is an anonymous client.
#[derive(prost::Message)]
pub(super) struct Author {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(uint64, tag = 2)]
    pub(super) credential_serial: u64,
    #[prost(bool, tag = 3)]
    pub(super) is_operator: bool,
}

#[derive(prost::Oneof)]
#[prost(skip_debug)]
pub(super) enum Change {
    #[prost(message, boxed, tag = 3)]
    Create(Box<Creation>),
    #[prost(message, tag = 4)]
    Delete(()),
    #[prost(message, boxed, tag = 5)]
    SetCredential(Box<Credential>),
    #[prost(message, tag = 6)]
    Permit(Permitting),
}

#[derive(prost::Message)]
#[prost(skip_debug)]
pub(super) struct Creation {
    #[prost(message, required, tag = 1)]
    pub(super) credential: Credential,
    #[prost(message, required, tag = 2)]
    pub(super) permitting: Permitting,
    /// Counts only for the first account.
    #[prost(message, required, tag = 3)]
    pub(super) founding: Founding,
}

#[derive(prost::Message)]
pub(super) struct Permitting {
    #[prost(message, repeated, tag = 1)]
    pub(super) grant: Vec<SavedPermission>,
    #[prost(message, repeated, tag = 2)]
    pub(super) revoke: Vec<SavedPermission>,
    #[prost(bool, optional, tag = 3)]
    pub(super) is_admin: Option<bool>,
}

/// What is fixed when the first account is created.
#[derive(Clone, prost::Message)]
#[prost(skip_debug)]
pub(super) struct Founding {
    /// The cluster's signing key and its decoy salts are derived from this.
    #[prost(bytes = "bytes", tag = 1)]
    pub(super) cluster_key: Bytes,
    /// The digest of that request's idempotency key, if it had one.
    #[prost(fixed64, repeated, tag = 3)]
    pub(super) key_digest: Vec<u64>,
    #[prost(int64, tag = 4)]
    pub(super) time_ms: i64,
}

#[derive(prost::Message)]
#[prost(skip_debug)]
pub(crate) struct AccountSnapshot {
    #[prost(message, repeated, tag = 1)]
    pub(super) accounts: Vec<SavedAccount>,
    #[prost(uint64, tag = 2)]
    pub(super) last_serial: u64,
    #[prost(message, required, tag = 3)]
    pub(super) founding: Founding,
}

#[derive(prost::Message)]
#[prost(skip_debug)]
pub(super) struct SavedAccount {
    #[prost(string, tag = 1)]
    pub(super) name: String,
    #[prost(message, required, tag = 2)]
    pub(super) credential: Credential,
    #[prost(uint64, tag = 3)]
    pub(super) credential_serial: u64,
    #[prost(bool, tag = 4)]
    pub(super) is_admin: bool,
    #[prost(message, repeated, tag = 5)]
    pub(super) permissions: Vec<SavedPermission>,
    #[prost(int64, tag = 6)]
    pub(super) created_ms: i64,
}

#[derive(prost::Message)]
pub(super) struct SavedPermission {
    #[prost(uint32, tag = 1)]
    action: u32,
    #[prost(uint32, tag = 2)]
    kind: u32,
    #[prost(string, tag = 3)]
    text: String,
}

pub(super) fn save(permissions: &[Permission]) -> Vec<SavedPermission> {
    let save = |Permission { scope, action }: &Permission| {
        let (kind, text) = match scope.clone() {
            Scope::Topic(Pattern::Exact(name)) => (1, name),
            Scope::Topic(Pattern::Prefix(prefix)) => (2, prefix),
            Scope::Group(Pattern::Exact(name)) => (3, name),
            Scope::Group(Pattern::Prefix(prefix)) => (4, prefix),
            Scope::Mqtt(filter) => (5, filter),
            Scope::Cluster => (6, String::new()),
        };
        let action = match action {
            Action::Describe => 1,
            Action::Read => 2,
            Action::Write => 3,
            Action::Manage => 4,
        };
        SavedPermission { action, kind, text }
    };
    permissions.iter().map(save).collect()
}

/// A permission of an unknown kind allows nothing.
pub(super) fn load(permissions: Vec<SavedPermission>) -> impl Iterator<Item = Permission> {
    permissions.into_iter().filter_map(|SavedPermission { action, kind, text }| {
        let scope = match kind {
            1 => Scope::Topic(Pattern::Exact(text)),
            2 => Scope::Topic(Pattern::Prefix(text)),
            3 => Scope::Group(Pattern::Exact(text)),
            4 => Scope::Group(Pattern::Prefix(text)),
            5 => Scope::Mqtt(text),
            6 => Scope::Cluster,
            _ => return None,
        };
        let action = match action {
            1 => Action::Describe,
            2 => Action::Read,
            3 => Action::Write,
            4 => Action::Manage,
            _ => return None,
        };
        Some(Permission { scope, action })
    })
}

impl fmt::Debug for AccountCommand {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("AccountCommand").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for AccountSnapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("AccountSnapshot").finish_non_exhaustive()
    }
}
