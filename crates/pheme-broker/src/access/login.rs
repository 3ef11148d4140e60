//! The ways in.

use std::net::IpAddr;

use bytes::Bytes;

use super::credential::{PasswordHash, looks_generated, secret_digest};
use super::limits::PASSWORD_MAX_BYTES;
use super::principal::Who;
use super::store::Entry;
use super::throttle::Client;
use super::{Access, LoginKind, Principal};

/// Where a client comes from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// Its address.
    pub address: IpAddr,
    /// Whether the listener that it reached is bound to loopback.
    pub is_loopback_listener: bool,
}

/// Why a client is not let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    /// It gave no credential, and needs one.
    #[error("this server needs a login")]
    Required,
    /// It does not say whether the account exists.
    #[error("the account or its credential is wrong")]
    Failed,
    /// Wait for [`limits::RETRY_AFTER`](super::limits::RETRY_AFTER).
    #[error("too many logins from this address have failed; check the credential, and wait a few seconds")]
    TooManyAttempts,
    /// The message is not what the mechanism has at this point.
    #[error("the login message is malformed, or asks for channel binding or another identity")]
    Malformed,
    /// The credential was not looked at.
    #[error("too many passwords are waiting to be checked; try again")]
    Busy,
}

impl Access {
    /// Whether any account exists, as far as this node has heard. Once one does, one always will.
    pub fn has_accounts(&self) -> bool {
        self.core.access.gate.has_accounts()
    }

    /// Lets in a client that has no credential, if the rules allow that.
    pub fn anonymous(&self, origin: Origin) -> Result<Principal, LoginError> {
        let is_lasting = self.core.options.allow_anonymous;
        let is_let_in = is_lasting || (origin.is_loopback_listener && !self.has_accounts());
        is_let_in.then(|| self.principal(Who::Anonymous { is_lasting })).ok_or(LoginError::Required)
    }

    /// The process that opened the store. It has the store's key, and so may do anything.
    pub fn operator(&self) -> Principal {
        self.principal(Who::Operator)
    }

    /// Stands in for an account that left something to be done later, or with `""` for an anonymous client.
    /// It checks no credential, so never give it to a client.
    pub fn on_behalf_of(&self, name: &str) -> Option<Principal> {
        let who = match name {
            "" => Who::Anonymous { is_lasting: self.core.options.allow_anonymous },
            name => Who::Account(self.entry(name)?.seat),
        };
        Some(self.principal(who))
    }

    /// Logs in with a generated secret alone.
    pub async fn with_token(&self, origin: Origin, token: impl AsRef<[u8]>) -> Result<Principal, LoginError> {
        self.with_unguessable(origin, self.entry_of_secret(token.as_ref()))
    }

    /// Logs in with the name in a client certificate that the listener has verified.
    pub fn with_certificate(&self, origin: Origin, name: &str) -> Result<Principal, LoginError> {
        self.with_unguessable(origin, self.entry(name).filter(|entry| entry.credential.is_certificate))
    }

    /// Logs in with a password or a generated secret. Only the first use of a password on a node takes a slow hash.
    pub async fn with_password(
        &self,
        origin: Origin,
        name: &str,
        password: impl AsRef<[u8]>,
    ) -> Result<Principal, LoginError> {
        let password = password.as_ref();
        if looks_generated(password) || password.len() > PASSWORD_MAX_BYTES {
            let entry = self.entry_of_secret(password).filter(|entry| entry.account.name == name);
            return self.with_unguessable(origin, entry);
        }
        let entry = self.entry(name);
        let outcome = self.check_password(origin, name, entry.as_ref(), password).await;
        self.conclude(origin, entry, outcome)
    }

    async fn check_password(
        &self,
        origin: Origin,
        name: &str,
        entry: Option<&Entry>,
        password: &[u8],
    ) -> Result<(), LoginError> {
        let runtime = &self.core.access;
        let client = runtime.throttle.client(origin.address, name);
        let guess = runtime.hasher.fingerprint(entry.map_or(0, |entry| entry.seat.serial), password);
        let is_known_right = || {
            let is_known_right = entry.is_some_and(|entry| entry.seat.password.get() == Some(&guess));
            runtime.throttle.admit(client, guess, is_known_right).map(|()| is_known_right)
        };
        if is_known_right()? {
            return Ok(());
        }
        let turn = runtime.hasher.turn().await.ok_or(LoginError::Busy)?;
        // A login that was ahead in the queue may have settled it.
        if is_known_right()? {
            return Ok(());
        }
        let hash = entry.and_then(|entry| entry.credential.password.clone());
        let hash = hash.unwrap_or_else(PasswordHash::of_nothing);
        let seat = entry.map(|entry| entry.seat.clone());
        let (throttle, password) = (runtime.throttle.clone(), password.to_vec());
        let verify = move || {
            let is_right = hash.matches(&password);
            if let Some(seat) = seat.filter(|_| is_right) {
                seat.password.get_or_init(|| guess);
            }
            throttle.settle(client, guess, is_right)
        };
        turn.run(self.core.cluster.store().io(), verify).await.unwrap_or(Err(LoginError::Busy))
    }

    /// Ends a SCRAM login.
    pub(super) fn settle_proof(
        &self,
        origin: Origin,
        client: Client,
        entry: Option<Entry>,
        is_right: bool,
    ) -> Result<Principal, LoginError> {
        let is_secret = entry.as_ref().is_some_and(|entry| entry.account.login == LoginKind::Secret);
        let outcome =
            if is_right && is_secret { Ok(()) } else { self.core.access.throttle.judge(client, is_right) };
        self.conclude(origin, entry, outcome)
    }

    fn with_unguessable(&self, origin: Origin, entry: Option<Entry>) -> Result<Principal, LoginError> {
        let outcome =
            entry.as_ref().map(drop).ok_or_else(|| self.core.access.throttle.refuse(origin.address));
        self.conclude(origin, entry, outcome)
    }

    fn conclude(
        &self,
        origin: Origin,
        entry: Option<Entry>,
        outcome: Result<(), LoginError>,
    ) -> Result<Principal, LoginError> {
        if outcome == Err(LoginError::Failed) {
            // A name that is no account's may be a password typed in the wrong place.
            let account = entry.as_ref().map(|entry| tracing::field::debug(&entry.account.name));
            tracing::warn!(address = %origin.address, account, "a login failed");
        }
        outcome?;
        // The credential may have been replaced while it was being checked.
        let seat = entry.map(|entry| entry.seat).filter(|seat| seat.is_held());
        seat.map(|seat| self.principal(Who::Account(seat))).ok_or(LoginError::Failed)
    }

    pub(super) fn principal(&self, who: Who) -> Principal {
        Principal { who, gate: self.core.access.gate.clone() }
    }

    pub(super) fn entry(&self, name: &str) -> Option<Entry> {
        self.core.catalog.machine().accounts.named(name).cloned()
    }

    fn entry_of_secret(&self, secret: &[u8]) -> Option<Entry> {
        let digest = looks_generated(secret).then(|| secret_digest(secret))?;
        self.core.catalog.machine().accounts.with_secret(digest.as_ref()).cloned()
    }

    /// Empty until there is an account.
    pub(super) fn cluster_key(&self) -> Bytes {
        self.core.catalog.machine().accounts.founding.cluster_key.clone()
    }
}
