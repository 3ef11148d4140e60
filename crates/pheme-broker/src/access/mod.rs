//! Accounts, logins and permissions.

use std::sync::Arc;

use pheme_cluster::Step;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::broker::Core;

#[derive(prost::Message)]
pub(crate) struct AccountCommand {}

#[derive(Serialize, Deserialize)]
pub(crate) struct AccountReply;

#[derive(prost::Message)]
pub(crate) struct AccountSnapshot {}

#[derive(Clone, Default)]
pub(crate) struct AccountStore {}

impl AccountStore {
    pub(crate) fn apply(&mut self, _: Step, _: AccountCommand) -> AccountReply {
        AccountReply
    }

    pub(crate) fn snapshot(&self) -> AccountSnapshot {
        AccountSnapshot {}
    }

    pub(crate) fn restore(&mut self, _: AccountSnapshot) {}
}

/// What this node keeps outside the replicated state.
pub(crate) struct Runtime {}

impl Runtime {
    pub(crate) fn new(_: &AccountStore, _: &crate::BrokerOptions) -> Self {
        Self {}
    }
}

pub(crate) fn start(core: &Arc<Core>, _: &mut JoinSet<()>) {
    let _ = &core.access;
}
