//! Reads that one node makes at another, so that every partition can be read through any node.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::broker::Core;
use crate::limits::REMOTE_WAIT_MAX;
use crate::{Offset, Partition, ReadError, ReadLimit, Timestamp, Unavailable};

/// Each is answered with a `Result<_, ReadError>`, as the call of the same name is.
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    Fetch(Partition, Offset, ReadLimit),
    FindByTime(Partition, Option<Timestamp>),
    WaitForRecords(Vec<(Partition, Offset)>),
}

pub(crate) fn answer_peers(core: &Arc<Core>) {
    // The cluster belongs to the core, so it must not keep that alive.
    let weak = Arc::downgrade(core);
    core.cluster.answer_with(move |question| {
        let core = weak.upgrade();
        async move { answer(&*core?, postcard::from_bytes(&question).ok()?).await }.boxed()
    });
}

async fn answer(core: &Core, question: Question) -> Option<Bytes> {
    match question {
        Question::Fetch(partition, from, limit) => encode(&core.fetch(partition, from, limit).await),
        Question::FindByTime(partition, time) => encode(&core.find_by_time(partition, time).await),
        Question::WaitForRecords(positions) => {
            // The bound is what frees a wait whose asker has gone away.
            let _ = timeout(REMOTE_WAIT_MAX, core.wait_for_records(&positions)).await;
            encode(&Ok::<(), ReadError>(()))
        }
    }
}

/// A failure of this node's disk has no encoding, and so reaches the asker as no answer.
fn encode(message: &impl Serialize) -> Option<Bytes> {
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
        let leader =
            self.shards.of(partition).leadership().leader.filter(|&leader| leader != self.cluster.node_id());
        let answer =
            self.cluster.ask(leader.ok_or(Unavailable)?, encode(&question).ok_or(Unavailable)?).await?;
        postcard::from_bytes(&answer).map_err(|_| Unavailable)?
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
