//! Work queues.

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
pub(crate) struct QueueCommand {}

#[derive(Serialize, Deserialize)]
pub(crate) struct QueueReply;

#[derive(prost::Message)]
pub(crate) struct QueueSnapshot {}

#[derive(Clone, Default)]
pub(crate) struct QueueStore {}

impl QueueStore {
    pub(crate) fn snapshot(&self) -> QueueSnapshot {
        QueueSnapshot {}
    }

    pub(crate) fn restore(&mut self, _: QueueSnapshot) {}

    pub(crate) fn forget_topic(&mut self, _: TopicId) {}

    /// The first offset of a partition that some queue has not finished with.
    pub(crate) fn first_owed(&self, _: TopicId, _: i32) -> Option<crate::Offset> {
        None
    }
}

impl Shard {
    pub(crate) fn change_queue(&mut self, _: Step, _: QueueCommand, _: Bytes) -> QueueReply {
        QueueReply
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
    let _ = &core.queues;
}
