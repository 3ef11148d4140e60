//! What a group's leader does to bring the group in line with the directory.
//!
//! One step at a time: add the missing copies as learners, wait until they are in step, make them the
//! voters, drop the others, tell the directory, and hand over to the preferred leader.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use openraft::{ChangeMembers, EmptyNode};
use tokio::time::{sleep, timeout};

use crate::directory::{Action, Settlement};
use crate::host::Host;
use crate::identity::CopyId;
use crate::limits::{HAND_OVER_TIMEOUT, LEADER_WAIT, ROUND_INTERVAL};
use crate::node::Node;
use crate::{NodeId, Term, proposer};

/// A group as its leader, this node, sees it.
struct Led<'a> {
    node: &'a Node,
    host: &'a Host,
    term: Term,
    own: CopyId,
    voters: BTreeSet<CopyId>,
    members: BTreeSet<CopyId>,
    in_step: BTreeSet<CopyId>,
}

pub(crate) async fn keep_stewarding(node: Arc<Node>) {
    loop {
        let led = node.hosts.iter().filter_map(|host| Led::of(&node, host));
        let steps = join_all(led.map(|led| timeout(LEADER_WAIT, led.step()))).await;
        let has_moved = steps.contains(&Ok(Some(())));
        sleep(if has_moved { ROUND_INTERVAL / 10 } else { ROUND_INTERVAL }).await;
    }
}

/// Gives away every group that this node leads and another can, and waits until others lead them.
pub(crate) async fn hand_over_all(node: &Node) {
    node.hosts.iter().filter_map(|host| host.raft()).for_each(|raft| raft.runtime_config().elect(false));
    let hand_over = async |host: &Arc<Host>| {
        let led = Led::of(node, host)?;
        let preferred = node.directory.machine().groups.get(host.replica.group)?.copies.clone();
        host.hand_over(
            node,
            led.term,
            led.successor(preferred.into_iter().chain(led.voters.iter().copied()))?,
        )
        .await;
        let mut leadership = host.leadership.subscribe();
        leadership.wait_for(|now| now.leader.is_some() && now.term > led.term).await.ok().map(drop)
    };
    let all = async {
        // A peer may have been handing a group to this node just then.
        while join_all(node.hosts.iter().map(hand_over)).await.contains(&Some(())) {}
    };
    if timeout(HAND_OVER_TIMEOUT, all).await.is_err() {
        tracing::warn!("stopping before every group had a new leader");
    }
}

impl<'a> Led<'a> {
    fn of(node: &'a Node, host: &'a Host) -> Option<Self> {
        let term = host.serving_term()?;
        let (_, report) =
            node.view.best_report(host.replica.group).filter(|(_, report)| report.term == term)?;
        let in_step = report
            .followers?
            .into_iter()
            .filter(|(_, progress)| progress.is_in_step)
            .map(|(copy, _)| copy)
            .collect();
        host.with_metrics(|metrics| {
            let membership = &metrics.membership_config;
            let (voters, members) =
                (membership.voter_ids().collect(), membership.nodes().map(|(&copy, _)| copy).collect());
            Self { node, host, term, own: metrics.id, voters, members, in_step }
        })
    }

    /// The first of `candidates` that could take over now.
    fn successor(&self, candidates: impl IntoIterator<Item = CopyId>) -> Option<CopyId> {
        candidates.into_iter().find(|copy| {
            let is_fit = self.voters.contains(copy) && self.in_step.contains(copy);
            *copy != self.own && is_fit && self.node.view.can_lead(NodeId::of(*copy))
        })
    }

    /// Takes the next step, if one is due and possible.
    async fn step(self) -> Option<()> {
        let (node, group) = (self.node, self.host.replica.group);
        let is_settled = || {
            let directory = node.directory.machine();
            directory.groups.get(group).map(|placement| placement.settled_in == directory.version)
        };
        if !is_settled()? {
            // Acting on an old directory could bring back a copy that its node has been told to drop.
            proposer::catch_up(node, &node.directory.host).await.ok()?;
        }
        let (version, aim, wanted) = {
            let directory = node.directory.machine();
            (directory.version, directory.groups[group].copies.clone(), directory.wanted_members(group))
        };
        // A leader elected during that wait may have changed the members since they were noted.
        self.host.serving_term().filter(|&term| term == self.term)?;
        let must_give_up =
            !aim.contains(&self.own) || !node.view.can_lead(node.id()) && *node.is_ready.borrow();
        let is_welcome = |copy: &CopyId| {
            let id = NodeId::of(*copy);
            !node.view.was_full_lately(id) && !node.directory.machine().is_drained(id)
        };
        let welcome = aim.iter().copied().filter(is_welcome);
        let successor = if must_give_up {
            self.successor(welcome.chain(aim.iter().copied()))
        } else if !is_welcome(&self.own) {
            self.successor(welcome)
        } else {
            let preferred = aim.first().copied().filter(is_welcome);
            self.successor(preferred.filter(|&copy| node.view.is_steady(NodeId::of(copy))))
        };
        if let Some(successor) = successor {
            self.host.hand_over(node, self.term, successor).await;
            return Some(());
        }
        if is_settled()? {
            return None;
        }
        // The membership may have moved on while the directory was asked.
        let current = Self::of(node, self.host).filter(|current| current.term == self.term)?;
        match current.next_change(aim.into_iter().collect(), wanted.into_iter().collect())? {
            Some(change) => self.host.raft()?.change_membership(change, true).await.ok().map(drop),
            None => {
                let settlement = Action::Settle(Settlement { group: group as u32, version });
                node.directory.propose(&settlement.into()).await.ok().map(drop)
            }
        }
    }

    /// `None` to wait, and `Some(None)` if the group is as it should be.
    fn next_change(
        &self,
        mut aim: BTreeSet<CopyId>,
        wanted: BTreeSet<CopyId>,
    ) -> Option<Option<ChangeMembers<CopyId, EmptyNode>>> {
        let (is_joint, is_committed) = self.host.with_metrics(|metrics| {
            let membership = &metrics.membership_config;
            (
                membership.get_joint_config().len() > 1,
                metrics.committed_membership_config.log_id() == membership.log_id(),
            )
        })?;
        if !is_committed {
            return None;
        }
        if !wanted.is_subset(&self.members) {
            let learners = wanted.difference(&self.members).map(|&copy| (copy, EmptyNode {}));
            return Some(Some(ChangeMembers::AddNodes(learners.collect())));
        }
        // The leader stays a voter until it has a successor.
        let must_leave = aim.insert(self.own);
        if is_joint || aim != self.voters {
            let are_new_ones_ready = aim.difference(&self.voters).all(|copy| self.in_step.contains(copy));
            let has_majority = 2 * aim.intersection(&self.in_step).count() > aim.len();
            return (are_new_ones_ready && has_majority)
                .then_some(Some(ChangeMembers::ReplaceAllVoters(aim)));
        }
        if must_leave {
            return None;
        }
        let unwanted: BTreeSet<_> = self.members.difference(&wanted).copied().collect();
        Some((!unwanted.is_empty()).then_some(ChangeMembers::RemoveNodes(unwanted)))
    }
}
