//! Accounts, logins and permissions, for every protocol.
//!
//! Accounts live in the catalog, which every node has, so neither a login nor a check leaves the node. A login
//! gives a [`Principal`], and [`Principal::check`] is the one place that says what a client may do.

mod account;
mod admin;
mod credential;
mod identity;
pub mod limits;
mod login;
mod permission;
mod principal;
mod saved;
mod scram;
mod store;
mod throttle;

use std::sync::Arc;

pub use account::{Account, AccountError, LoginKind};
pub use admin::{Issued, NewAccount, PermissionChange, Retry};
pub use credential::{NewCredential, Secret};
pub use identity::Identity;
pub use login::{LoginError, Origin};
pub use permission::{Action, Pattern, Permission, Resource, Scope, filter_contains, is_filter};
pub use principal::{Denied, Principal};
pub(crate) use saved::{AccountCommand, AccountSnapshot};
pub use scram::{Scram, ScramHash, ScramStep};
pub(crate) use store::{AccountReply, AccountStore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use self::credential::Hasher;
use self::limits::{CONFIRM_INTERVAL, CUT_OFF_AFTER};
use self::principal::Gate;
use self::throttle::Throttle;
use crate::broker::Core;
use crate::{Broker, BrokerOptions};

/// Logs clients in, and manages accounts.
#[derive(Clone)]
pub struct Access {
    core: Arc<Core>,
}

impl Broker {
    /// Accounts and logins.
    pub fn access(&self) -> Access {
        Access { core: self.core.clone() }
    }
}

/// What this node keeps outside the replicated state.
pub(crate) struct Runtime {
    gate: Arc<Gate>,
    hasher: Hasher,
    throttle: Arc<Throttle>,
}

impl Runtime {
    pub(crate) fn new(store: &AccountStore, _: &BrokerOptions) -> Self {
        Self { gate: store.gate.clone(), hasher: Hasher::new(), throttle: Arc::new(Throttle::new()) }
    }
}

pub(crate) fn start(core: &Arc<Core>, tasks: &mut JoinSet<()>) {
    tasks.spawn(keep_confirming(core.clone()));
}

/// A minority of the nodes can hold a majority of a shard's copies. It would then serve revoked accounts for as long
/// as the split lasts, unless each node checks that it still hears of changes.
async fn keep_confirming(core: Arc<Core>) {
    let gate = &core.access.gate;
    let mut confirmed = Instant::now();
    loop {
        sleep(if gate.is_cut_off() { CONFIRM_INTERVAL / 5 } else { CONFIRM_INTERVAL }).await;
        if !gate.has_accounts() || timeout(CUT_OFF_AFTER / 2, core.cluster.catch_up()).await == Ok(Ok(())) {
            confirmed = Instant::now();
        }
        let is_cut_off = confirmed.elapsed() >= CUT_OFF_AFTER;
        match (gate.set_cut_off(is_cut_off), is_cut_off) {
            (false, true) => tracing::warn!("serving no account until a majority of the nodes confirms them"),
            (true, false) => tracing::info!("serving accounts again"),
            _ => {}
        }
    }
}
