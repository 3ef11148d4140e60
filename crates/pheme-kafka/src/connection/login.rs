//! Who a connection acts as. That is decided once: by SASL if the client begins it, and otherwise, at its
//! first other call, by its certificate or by the rules for anonymous clients.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use pheme_broker::access::{Access, Origin, Principal, ScramStep};
use pheme_net::Peer;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::sasl::{Exchange, Mechanism};
use crate::fault::Fault;
use crate::limits::LOGIN_TIMEOUT;

pub(crate) struct Login {
    access: Access,
    peer: Peer,
    principal: SetOnce<Principal>,
    has_begun_sasl: AtomicBool,
    /// Present while the client owes a token.
    exchange: Mutex<Option<(Exchange, Tokens)>>,
}

/// How the tokens of an exchange travel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tokens {
    /// Each in a frame of its own, with no header.
    Bare,
    /// In SaslAuthenticate requests.
    Wrapped,
}

impl Login {
    pub(super) fn new(access: Access, peer: Peer) -> Self {
        Self {
            access,
            peer,
            principal: SetOnce::new(),
            has_begun_sasl: AtomicBool::new(false),
            exchange: Mutex::default(),
        }
    }

    pub(crate) fn principal(&self) -> Option<&Principal> {
        self.principal.get()
    }

    /// Whether the connection may still begin SASL.
    pub(crate) fn is_open(&self) -> bool {
        self.principal().is_none() && !self.has_begun_sasl.load(Ordering::Relaxed)
    }

    pub(crate) fn begin(&self, mechanism: Mechanism, tokens: Tokens) {
        self.has_begun_sasl.store(true, Ordering::Relaxed);
        let exchange = Exchange::new(mechanism, &self.access, self.origin());
        *self.exchange.lock() = Some((exchange, tokens));
    }

    pub(super) fn awaits_bare_token(&self) -> bool {
        self.principal().is_none() && matches!(*self.exchange.lock(), Some((_, Tokens::Bare)))
    }

    /// Takes the client's next token, and gives the one to answer with.
    pub(crate) async fn step(&self, token: &[u8]) -> Result<Vec<u8>, Fault> {
        let (mut exchange, tokens) = self.exchange.lock().take().ok_or(Fault::SaslOutOfTurn)?;
        match exchange.step(token).await? {
            ScramStep::Challenge(answer) => {
                *self.exchange.lock() = Some((exchange, tokens));
                Ok(answer)
            }
            ScramStep::Done { principal, reply } => {
                self.adopt(principal);
                Ok(reply)
            }
        }
    }

    /// Decides who a client is that goes on without SASL. Once that is known, checks that it still holds.
    pub(crate) fn settle(&self) -> Result<(), Fault> {
        match self.principal() {
            Some(principal) if principal.is_revoked() => Err(why_revoked(principal)),
            Some(_) => Ok(()),
            None => self.log_in_without_sasl().and_then(|()| self.settle()),
        }
    }

    #[cold]
    fn log_in_without_sasl(&self) -> Result<(), Fault> {
        if !self.is_open() {
            return Err(Fault::SaslOutOfTurn);
        }
        let certified = self.peer.certificate_name.as_ref().map(|name| {
            let refused = |cause| Fault::CertificateRefused { name: name.clone(), cause };
            self.access.with_certificate(self.origin(), name).map_err(refused)
        });
        let principal = match certified.unwrap_or(Err(Fault::LoginRequired)) {
            Ok(principal) => principal,
            // A certificate that names no account leaves its holder no worse off than none.
            Err(fault) => self.access.anonymous(self.origin()).map_err(|_| fault)?,
        };
        self.adopt(principal);
        Ok(())
    }

    /// Ends when the connection must: it has not logged in in time, or its login no longer holds.
    pub(super) async fn lapsed(&self) -> Fault {
        if timeout(LOGIN_TIMEOUT, self.principal.wait()).await.is_err() && self.log_in_without_sasl().is_err()
        {
            return Fault::SlowLogin;
        }
        let principal = self.principal.wait().await;
        principal.revoked().await;
        why_revoked(principal)
    }

    fn adopt(&self, principal: Principal) {
        tracing::debug!(peer = %self.peer.address, account = ?principal.name(), "a Kafka client logged in");
        let _ = self.principal.set(principal);
    }

    fn origin(&self) -> Origin {
        Origin { address: self.peer.address.ip(), is_loopback_listener: self.peer.is_loopback_listener }
    }
}

fn why_revoked(principal: &Principal) -> Fault {
    match principal.name() {
        "" => Fault::LoginRequired,
        _ if principal.is_unconfirmed() => Fault::Unconfirmed,
        name => Fault::Revoked(name.to_owned()),
    }
}
