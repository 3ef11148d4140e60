//! Groups whose partitions the server assigns.

use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::Step;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::TopicId;
use crate::broker::Core;
use crate::group::Groups;
use crate::shard::Shard;

#[derive(prost::Message)]
pub(crate) struct AssignedCommand {}

#[derive(Serialize, Deserialize)]
pub(crate) struct AssignedReply;

#[derive(prost::Message)]
pub(crate) struct AssignedSnapshot {}

#[derive(Clone, Default)]
pub(crate) struct AssignedStore {}

impl AssignedStore {
    pub(crate) fn snapshot(&self) -> AssignedSnapshot {
        AssignedSnapshot {}
    }

    pub(crate) fn restore(&mut self, _: AssignedSnapshot) {}

    pub(crate) fn forget_topic(&mut self, _: TopicId) {}
}

impl Shard {
    pub(crate) fn change_assigned(&mut self, _: Step, _: AssignedCommand) -> AssignedReply {
        AssignedReply
    }
}

/// What this node keeps outside the replicated state.
#[derive(Default)]
pub(crate) struct Runtime {}

/// A call from another node.
#[derive(Serialize, Deserialize)]
pub(crate) struct Question;

pub(crate) async fn answer(_: &Arc<Core>, _: &Groups, _: Question) -> Option<Bytes> {
    None
}

pub(crate) fn start(core: &Arc<Core>, _: &Arc<Groups>, _: &mut JoinSet<()>) {
    let _ = &core.assigned;
}
