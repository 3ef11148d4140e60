//! Keeps Kafka's members and those of [`assigned`](crate::assigned) from ever sharing a group.
//!
//! Kafka's are in the coordinator's memory before they are stored, and the others are nowhere until they
//! are stored. So both kinds pass through the runner's lock, under which each can see the other coming.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::driver::check_id;
use super::{GroupError, Groups};
use crate::Unavailable;
use crate::shard::{ShardCommand, ShardReply};

/// By group, how many joins have been proposed and not yet answered.
#[derive(Clone, Default)]
pub(super) struct Arrivals(Arc<Mutex<HashMap<String, usize>>>);

/// One of those.
struct Arrival(Arrivals, String);

impl Arrivals {
    fn begin(&self, group_id: &str) -> Arrival {
        *self.0.lock().entry(group_id.into()).or_default() += 1;
        Arrival(self.clone(), group_id.into())
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        let Self(Arrivals(counts), group_id) = self;
        let mut counts = counts.lock();
        if let Some(count @ 2..) = counts.remove(group_id) {
            counts.insert(std::mem::take(group_id), count - 1);
        }
    }
}

impl Groups {
    /// Queues the command that `build` makes, given whether the group has members that are Kafka clients.
    pub(crate) fn propose_assigned<B: FnOnce(bool) -> ShardCommand>(
        &self,
        group_id: &str,
        is_join: bool,
        build: B,
    ) -> Result<impl Future<Output = Result<ShardReply, Unavailable>> + Send + use<B>, GroupError> {
        check_id(group_id)?;
        let shard = self.runner.shards.at(self.shard_of(group_id));
        let reply = self.runner.step(group_id, |tenure, group, _| {
            let command = build(group.has_members());
            let budget = self.budget_for(&command)?;
            let arrival = (is_join && !group.has_members()).then(|| self.arrivals.begin(group_id));
            let reply = shard.propose_with(&command, Bytes::new(), Some(budget), Some(tenure.term));
            // The command goes ahead even if its caller does not stay.
            Ok::<_, GroupError>(tokio::spawn(async move {
                let _arrival = arrival;
                reply.await
            }))
        })??;
        Ok(async { reply.await.unwrap_or(Err(Unavailable)) })
    }

    /// Whether the group has members of the other kind, or is about to. To be asked under the runner's lock.
    pub(super) fn is_assigned_by_server(&self, group_id: &str) -> bool {
        // In this order, since an arrival ends only after its member is stored.
        let is_arriving = self.arrivals.0.lock().contains_key(group_id);
        is_arriving || self.runner.shards.at(self.shard_of(group_id)).machine().assigned.has(group_id)
    }
}
