//! Creating, reading, changing and deleting accounts.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::account::check_name;
use super::credential::{Credential, random};
use super::limits::{ACCOUNT_MAX_PERMISSIONS, SPREAD_TIMEOUT};
use super::principal::Who;
use super::saved::{self, Author, Change, Creation, Founding, Permitting};
use super::{
    Access, Account, AccountCommand, AccountError, Action, NewCredential, Origin, Permission, Principal,
    Resource, Secret,
};
use crate::limits::REPLY_KEPT_FOR;
use crate::once::digest;
use crate::remote::Question;
use crate::topic::{CatalogAction, CatalogReply};
use crate::{Once, OnceError, Unavailable};

/// An account to create.
#[derive(Clone, Debug)]
pub struct NewAccount {
    /// Its name.
    pub name: String,
    /// How it logs in.
    pub credential: NewCredential,
    /// Whether it may do everything. The first account may, whatever this says.
    pub is_admin: bool,
    /// What it may do otherwise.
    pub permissions: Vec<Permission>,
}

impl NewAccount {
    /// An account with a generated secret, which may do nothing.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            credential: NewCredential::Secret,
            is_admin: false,
            permissions: Vec::new(),
        }
    }
}

/// A change to what an account may do. All of it is made, or none.
#[derive(Clone, Debug, Default)]
pub struct PermissionChange {
    /// Permissions to add, if it lacks them.
    pub grant: Vec<Permission>,
    /// Permissions that it has, to take away.
    pub revoke: Vec<Permission>,
    /// Whether it is an administrator from now on.
    pub is_admin: Option<bool>,
}

/// Makes a request that issues a credential act once, and give the same secret each time.
#[derive(Clone, Copy)]
pub struct Retry<'a> {
    /// Names the request.
    pub once: Once,
    /// The idempotency key itself. It is not stored, and the secret cannot be had again without it.
    pub key: &'a [u8],
}

/// An account that has just been given a credential.
#[derive(Clone, Debug)]
pub struct Issued {
    /// The account.
    pub account: Account,
    /// Its secret, if one was generated.
    pub secret: Option<Secret>,
}

/// A change shows on every node that is up by the time its call returns.
impl Access {
    /// Up to `max_count` accounts, in order of name, whose names come after `after`.
    pub fn accounts(
        &self,
        by: &Principal,
        after: &str,
        max_count: usize,
    ) -> Result<Vec<Arc<Account>>, AccountError> {
        by.check(Action::Describe, Resource::Accounts)?;
        Ok(self.core.catalog.machine().accounts.after(after).take(max_count).cloned().collect())
    }

    /// One account. Each may see itself.
    pub fn account(&self, by: &Principal, name: &str) -> Result<Arc<Account>, AccountError> {
        check_self_or_admin(by, name)?;
        self.entry(name).map(|entry| entry.account).ok_or(AccountError::Unknown)
    }

    /// Creates an account.
    pub async fn create_account(
        &self,
        by: &Principal,
        new: NewAccount,
        retry: Option<Retry<'_>>,
    ) -> Result<Issued, AccountError> {
        if !matches!(by.who, Who::Founder) {
            by.check(Action::Manage, Resource::Accounts)?;
        }
        check_name(&new.name)?;
        let change =
            PermissionChange { grant: new.permissions, revoke: Vec::new(), is_admin: Some(new.is_admin) };
        let permitting = change.checked()?;
        let key_digest = retry.iter().flat_map(|retry| digest(&[retry.key])).collect();
        let founding = Founding { cluster_key: random::<32>().to_vec().into(), key_digest, time_ms: 0 };
        let create = |credential| Change::Create(Box::new(Creation { credential, permitting, founding }));
        let issued = self.issue(by, &new.name, new.credential, retry, create).await?;
        tracing::info!(account = ?new.name, by = ?by.name(), "created an account");
        Ok(issued)
    }

    /// Creates the first account, unless there is any, and says whether it did. Of nodes that race, one does.
    pub async fn create_first_account(&self, name: &str, password: Secret) -> Result<bool, AccountError> {
        let new = NewAccount { credential: NewCredential::Password(password), ..NewAccount::named(name) };
        match self.create_account(&self.principal(Who::Anonymous { is_lasting: false }), new, None).await {
            Err(AccountError::Denied(_)) => Ok(false),
            created => created.map(|_| true),
        }
    }

    /// Lets in a client that repeats the request with which it created the first account. That request shut
    /// anonymous clients out, and if its reply was lost then nobody has the secret.
    pub fn founder(&self, origin: Origin, idempotency_key: &[u8]) -> Option<Principal> {
        let Founding { key_digest, time_ms, .. } = self.core.catalog.machine().accounts.founding.clone();
        let is_repeat = time_ms >= self.core.options.clock.now().minus(REPLY_KEPT_FOR).0
            && key_digest == digest(&[idempotency_key]);
        let was_let_in = origin.is_loopback_listener || self.core.options.allow_anonymous;
        (is_repeat && was_let_in).then(|| self.principal(Who::Founder))
    }

    /// Replaces an account's credential, which ends its logins. Each may replace its own password or secret.
    pub async fn set_credential(
        &self,
        by: &Principal,
        name: &str,
        credential: NewCredential,
        retry: Option<Retry<'_>>,
    ) -> Result<Issued, AccountError> {
        check_self_or_admin(by, name)?;
        let issued =
            self.issue(by, name, credential, retry, |new| Change::SetCredential(Box::new(new))).await?;
        tracing::info!(account = ?name, by = ?by.name(), "replaced an account's credential");
        Ok(issued)
    }

    /// Grants and revokes permissions.
    pub async fn change_permissions(
        &self,
        by: &Principal,
        name: &str,
        change: PermissionChange,
        once: Option<Once>,
    ) -> Result<Account, AccountError> {
        by.check(Action::Manage, Resource::Accounts)?;
        let (account, _) =
            self.propose(by, name, Change::Permit(change.checked()?), Bytes::new(), once).await?;
        tracing::info!(account = ?name, by = ?by.name(), ?change, "changed an account's permissions");
        Ok(account)
    }

    /// Deletes an account, which ends its logins.
    pub async fn delete_account(
        &self,
        by: &Principal,
        name: &str,
        once: Option<Once>,
    ) -> Result<(), AccountError> {
        by.check(Action::Manage, Resource::Accounts)?;
        self.propose(by, name, Change::Delete(()), Bytes::new(), once).await?;
        tracing::info!(account = ?name, by = ?by.name(), "deleted an account");
        Ok(())
    }

    /// Makes `name` an administrator with a new secret, creating it if need be. It is the way back in for an
    /// operator who has the store but no credential.
    pub async fn reset_admin(&self, name: &str) -> Result<Secret, AccountError> {
        let by = self.operator();
        let issued = match self
            .create_account(&by, NewAccount { is_admin: true, ..NewAccount::named(name) }, None)
            .await
        {
            Err(AccountError::AlreadyExists) => {
                let issued = self.set_credential(&by, name, NewCredential::Secret, None).await?;
                let promotion = PermissionChange { is_admin: Some(true), ..PermissionChange::default() };
                self.change_permissions(&by, name, promotion, None).await?;
                issued
            }
            created => created?,
        };
        Ok(issued.secret.expect("a secret was asked for"))
    }

    async fn issue(
        &self,
        by: &Principal,
        name: &str,
        new: NewCredential,
        retry: Option<Retry<'_>>,
        change: impl FnOnce(Credential) -> Change,
    ) -> Result<Issued, AccountError> {
        let (seed, unrepeatable) = (random::<32>(), random::<32>());
        let key = retry.map_or(&unrepeatable[..], |retry| retry.key);
        let is_generated = matches!(new, NewCredential::Secret);
        let credential = match new {
            NewCredential::Certificate => Credential::of_certificate(),
            NewCredential::Secret => self.hash(Credential::of_secret, Secret::derive(key, &seed)).await?,
            NewCredential::Password(password) => {
                password.check_as_password()?;
                self.hash(Credential::of_password, password).await?
            }
        };
        let once = retry.map(|retry| retry.once);
        let (account, first_seed) =
            self.propose(by, name, change(credential), seed.to_vec().into(), once).await?;
        Ok(Issued { account, secret: is_generated.then(|| Secret::derive(key, &first_seed)) })
    }

    async fn hash(&self, hash: fn(&Secret) -> Credential, text: Secret) -> Result<Credential, AccountError> {
        let turn = self.core.access.hasher.turn().await.ok_or(AccountError::Busy)?;
        Ok(turn.run(self.core.cluster.store().io(), move || hash(&text)).await.ok_or(Unavailable)?)
    }

    async fn propose(
        &self,
        by: &Principal,
        name: &str,
        change: Change,
        seed: Bytes,
        once: Option<Once>,
    ) -> Result<(Account, Bytes), AccountError> {
        check_name(name).map_err(|_| AccountError::Unknown)?;
        let author = Author {
            name: by.name().into(),
            credential_serial: by.seat().map_or(0, |seat| seat.serial),
            is_operator: matches!(by.who, Who::Operator),
        };
        let command = AccountCommand { author, name: name.into(), change: Some(change), seed };
        let changed = match self.core.change_catalog(CatalogAction::ChangeAccount(command), once).await? {
            CatalogReply::AccountChanged(reply) => reply.0?,
            CatalogReply::Repeated(refusal) => return Err(refusal.into()),
            _ => return Err(OnceError::Mismatch.into()),
        };
        self.spread().await;
        // A copy records what is committed only with its next entry. Without one, a node that crashed and came back
        // with no majority would not know the account that has to take the cluster over.
        drop(self.core.change_catalog(CatalogAction::Echo(Bytes::new()), None));
        Ok(changed)
    }

    /// A node that does not answer either catches up by itself or finds that it is cut off.
    async fn spread(&self) {
        let cluster = &self.core.cluster;
        let up = cluster.members().into_iter().map(|(node, _)| node).filter(|&node| cluster.is_up(node));
        let others = up.filter(|&node| node != cluster.node_id());
        let asks = others.map(|node| self.core.ask::<Result<(), Unavailable>>(Some(node), Question::CatchUp));
        let _ = timeout(SPREAD_TIMEOUT, join_all(asks.collect::<Vec<_>>())).await;
    }
}

fn check_self_or_admin(by: &Principal, name: &str) -> Result<(), AccountError> {
    if by.account().is_some_and(|own| own.name == name) {
        return Ok(());
    }
    Ok(by.check(Action::Manage, Resource::Accounts)?)
}

impl PermissionChange {
    fn checked(&self) -> Result<Permitting, AccountError> {
        if self.grant.len().max(self.revoke.len()) > ACCOUNT_MAX_PERMISSIONS {
            return Err(AccountError::Full);
        }
        self.grant.iter().chain(&self.revoke).try_for_each(Permission::check)?;
        Ok(Permitting {
            grant: saved::save(&self.grant),
            revoke: saved::save(&self.revoke),
            is_admin: self.is_admin,
        })
    }
}
