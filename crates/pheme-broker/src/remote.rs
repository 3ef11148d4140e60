//! Calls that one node makes at another, so that every partition and committed offset can be used through any node.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::broker::Core;
use crate::group::{Committed, GroupError, Groups, OffsetError};
use crate::limits::REMOTE_WAIT_MAX;
use crate::{
    Broker, NodeId, Offset, Partition, ReadError, ReadLimit, Take, Timestamp, TopicId, Unavailable, assigned,
    queue, schedule,
};

/// Each is answered with what the call of the same name returns.
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Fetch(Partition, Offset, ReadLimit),
    FindByTime(Partition, Option<Timestamp>),
    WaitForRecords(Vec<(Partition, Offset)>),
    CommitOffsets(String, Vec<(Partition, Committed)>),
    CommittedOffsets(String),
    Bounds(Partition),
    Read(Partition, Offset, Take),
    Held(schedule::Question),
    Layer(u16, Bytes),
    Assigned(assigned::Question),
    Queue(queue::Question),
    CatchUp,
}

pub(crate) fn answer_peers(core: &Arc<Core>, groups: &Arc<Groups>) {
    // The cluster belongs to the core, so it must not keep that alive.
    let weak = (Arc::downgrade(core), Arc::downgrade(groups));
    core.cluster.answer_with(move |question| {
        let (core, groups) = (weak.0.upgrade(), weak.1.upgrade());
        async move { answer(&core?, &*groups?, postcard::from_bytes(&question).ok()?).await }.boxed()
    });
}

async fn answer(core: &Arc<Core>, groups: &Groups, question: Question) -> Option<Bytes> {
    match question {
        Question::Fetch(partition, from, limit) => encode(&core.fetch(partition, from, limit).await),
        Question::FindByTime(partition, time) => encode(&core.find_by_time(partition, time).await),
        Question::CommitOffsets(group, offsets) => encode(&groups.commit(&group, None, offsets).await),
        Question::CommittedOffsets(group) => encode(&groups.all_committed(&group)),
        Question::Bounds(partition) => encode(&core.bounds(partition)),
        Question::Read(partition, from, take) => encode(&core.read(partition, from, take).await),
        Question::Layer(layer, question) => core.answerers.answer(layer, question).await,
        Question::Held(question) => schedule::answer(core, question).await,
        Question::Assigned(question) => assigned::answer(core, groups, question).await,
        Question::Queue(question) => queue::answer(core, groups, question).await,
        Question::CatchUp => encode(&core.cluster.catch_up().await),
        Question::WaitForRecords(positions) => {
            // The bound is what frees a wait whose asker has gone away.
            let _ = timeout(REMOTE_WAIT_MAX, core.wait_for_records(&positions)).await;
            encode(&Ok::<(), ReadError>(()))
        }
    }
}

/// A failure of this node's disk has no encoding, and so reaches the asker as no answer.
pub(crate) fn encode(message: &impl Serialize) -> Option<Bytes> {
    postcard::to_stdvec(message).ok().map(Bytes::from)
}

impl Core {
    /// The outcome of a read here, unless that was only that another node leads.
    pub(crate) async fn or_ask_leader<T: DeserializeOwned>(
        &self,
        here: Result<T, ReadError>,
        partition: Partition,
        question: Question,
    ) -> Result<T, ReadError> {
        match here {
            Err(ReadError::Unavailable(_)) => Box::pin(self.ask_leader(partition, question)).await,
            outcome => outcome,
        }
    }

    async fn ask_leader<T: DeserializeOwned>(
        &self,
        partition: Partition,
        question: Question,
    ) -> Result<T, ReadError> {
        self.ask(self.shards.of(partition).leadership().leader, question).await?
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        node: Option<NodeId>,
        question: Question,
    ) -> Result<T, Unavailable> {
        let node = node.filter(|&node| node != self.cluster.node_id()).ok_or(Unavailable)?;
        let answer = self.cluster.ask(node, encode(&question).ok_or(Unavailable)?).await?;
        postcard::from_bytes(&answer).map_err(|_| Unavailable)
    }

    /// Waits for records in partitions of one shard.
    pub(crate) async fn wait_at_leader(&self, positions: Vec<(Partition, Offset)>) {
        let (partition, _) = positions[0];
        if self.shards.of(partition).serving_term().is_some() {
            return self.wait_for_records(&positions).await;
        }
        // Any failure is for the fetch that follows to report.
        let _: Result<(), _> = self.ask_leader(partition, Question::WaitForRecords(positions)).await;
    }
}

impl Broker {
    /// Commits offsets at the group's coordinator, for a reader that is not a member. See [`Groups::commit`].
    pub async fn commit_offsets(
        &self,
        group: &str,
        offsets: Vec<(Partition, Committed)>,
    ) -> Result<Vec<Result<(), OffsetError>>, GroupError> {
        let here = self.groups().commit(group, None, offsets.clone()).await;
        self.or_ask_coordinator(here, group, Question::CommitOffsets(group.to_owned(), offsets)).await
    }

    /// All of a group's committed offsets, from its coordinator.
    pub async fn committed_offsets(
        &self,
        group: &str,
    ) -> Result<BTreeMap<(TopicId, i32), Committed>, GroupError> {
        let here = self.groups().all_committed(group);
        self.or_ask_coordinator(here, group, Question::CommittedOffsets(group.to_owned())).await
    }

    async fn or_ask_coordinator<T: DeserializeOwned>(
        &self,
        here: Result<T, GroupError>,
        group: &str,
        question: Question,
    ) -> Result<T, GroupError> {
        match here {
            Err(GroupError::NotCoordinator) => {
                self.core.ask(self.groups().coordinator(group), question).await?
            }
            outcome => outcome,
        }
    }
}
