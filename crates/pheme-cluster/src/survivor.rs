//! Letting one copy of a shard's two go on alone, once the other's node is down and being removed.
//!
//! It is a takeover for one group, in a cluster whose directory still has a majority. Three things make it safe:
//!
//! - The survivor is one of at most two in each of the shard's sets of voters. So nothing was committed
//!   without it, and the other copy, should it be alive, can neither commit nor be elected.
//! - A node that is itself being removed never does this. Every node sees removals in the directory's
//!   order, so at most one of the two can.
//! - It starts again only when any lease that it gave the other has run out.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use pheme_storage::StorageError;
use tokio::time::{Instant, sleep};

use crate::host::Host;
use crate::identity::CopyId;
use crate::limits::{DOWN_AFTER, ELECTION_TIMEOUT_MAX};
use crate::node::Node;
use crate::raft::log_store;
use crate::{NodeId, cluster, takeover};

/// With fewer, the directory needs both nodes too, and only a takeover of the whole cluster will do.
const NODES_MIN: usize = 3;

/// Whether every group has a leader, or will have one once `lost` is being removed.
pub(crate) fn can_do_without(node: &Node, lost: NodeId) -> bool {
    let has_other_copy = |voters: &[NodeId]| {
        let directory = node.directory.machine().clone();
        let can_go_on =
            |&other: &NodeId| other != lost && node.view.is_up(other) && !directory.is_leaving(other);
        directory.members().count() >= NODES_MIN
            && voters.len() == 2
            && voters.contains(&lost)
            && voters.iter().any(can_go_on)
    };
    node.hosts.iter().all(|host| {
        let leadership = host.leadership.borrow().clone();
        leadership.leader.is_some() || !host.is_everywhere && has_other_copy(&leadership.voters)
    })
}

/// This node's copy of a shard, if that needs a node which is gone and may go on without it.
fn stranded_copy(node: &Node, host: &Host) -> Option<CopyId> {
    let own = host.replica.copy().filter(|_| !host.is_everywhere)?;
    let membership = host.replica.membership();
    let is_needed =
        membership.get_joint_config().iter().all(|voters| voters.len() <= 2 && voters.contains(&own));
    let down: Vec<_> = membership.voter_ids().map(NodeId::of).filter(|&id| !node.view.is_up(id)).collect();
    let directory = node.directory.machine();
    let may_go_on = directory.members().count() >= NODES_MIN
        && directory.member(node.id()).is_some_and(|member| !member.is_leaving)
        && down.iter().any(|&id| directory.is_leaving(id));
    (is_needed && may_go_on).then_some(own)
}

/// Watches for stranded copies. It stops and starts groups, so it runs in the task that does that.
#[derive(Default)]
pub(crate) struct Survivor {
    stranded_since: Option<Instant>,
}

impl Survivor {
    /// Frees the copies that are stranded, and says whether to look again though the directory stays as it is.
    pub(crate) async fn look(&mut self, node: &Arc<Node>) -> Result<bool, StorageError> {
        let is_any_leaving = node.directory.machine().members().any(|(_, member)| member.is_leaving);
        let is_stranded = |host: &&Arc<Host>| is_any_leaving && stranded_copy(node, host).is_some();
        let stranded: Vec<_> = node.hosts.iter().filter(is_stranded).cloned().collect();
        if stranded.is_empty() {
            self.stranded_since = None;
        // A node that has only just started has yet to hear who is up.
        } else if self.stranded_since.get_or_insert_with(Instant::now).elapsed() >= DOWN_AFTER {
            self.stranded_since = None;
            go_on_alone(node, &stranded).await?;
        }
        Ok(is_any_leaving)
    }
}

async fn go_on_alone(node: &Arc<Node>, hosts: &[Arc<Host>]) -> Result<(), StorageError> {
    join_all(hosts.iter().map(|host| host.stop())).await;
    sleep(ELECTION_TIMEOUT_MAX).await;
    // No record from before may follow the checkpoint, or replay would undo the change.
    log_store::flush(&node.store).await?;
    let stopped = hosts.to_vec();
    let change = move |node: &Node| {
        // Only now are the memberships certain to stay as they are.
        for (host, copy) in stopped.iter().filter_map(|host| Some((host, stranded_copy(node, host)?))) {
            tracing::warn!(group = host.replica.group, "a shard goes on from its only remaining copy");
            takeover::make_only_voter(host, copy, None);
        }
    };
    node.checkpoint(change).await?;
    try_join_all(hosts.iter().map(|host| cluster::start_group(node, host))).await.map(drop)
}
