//! The cluster as one node sees it, for operators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::node::Node;
use crate::{Cluster, NodeId, Role, Term, survivor, takeover};

/// The cluster as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The cluster's identity.
    pub cluster: String,
    /// The node that says so.
    pub node: NodeId,
    /// How many takeovers there have been.
    pub epoch: u64,
    /// How many copies of each shard it keeps, given enough nodes.
    pub replication_factor: u32,
    /// Whether every copy is where it should be.
    pub is_settled: bool,
    /// Why writes are being refused, and what to do, if they are.
    pub problem: Option<String>,
    /// Its nodes.
    pub nodes: Vec<NodeStatus>,
    /// Its Raft groups.
    pub groups: Vec<GroupStatus>,
}

/// One node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Its number.
    pub id: NodeId,
    /// Its name, or nothing.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// Whether it is heard from.
    pub state: NodeState,
    /// Whether it is being removed.
    pub is_leaving: bool,
    /// Whether leaders are kept off it.
    pub is_drained: bool,
    /// Where peers reach it.
    pub peer: String,
    /// Where clients reach it, by protocol.
    pub clients: BTreeMap<String, String>,
}

/// Whether a node is heard from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum NodeState {
    Up,
    Down,
}

/// One Raft group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupStatus {
    /// Its number among the shards, or `None` for metadata, which every node has.
    pub shard: Option<usize>,
    /// Its leader, if one reaches a majority.
    pub leader: Option<NodeId>,
    /// The node that should lead it when all are up.
    pub preferred_leader: Option<NodeId>,
    /// Its term.
    pub term: Term,
    /// Its copies.
    pub copies: Vec<CopyStatus>,
}

/// One copy of a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyStatus {
    /// The node that holds it.
    pub node: NodeId,
    /// Whether it counts towards a majority. One that is being made does not.
    pub is_voter: bool,
    /// Whether it is up and keeping up.
    pub is_in_step: bool,
    /// How many entries it is behind the leader, if there is one.
    pub lag_entries: Option<u64>,
}

impl Cluster {
    /// The cluster as this node sees it now.
    pub fn status(&self) -> Status {
        let node = &*self.node;
        let directory = node.directory.machine().clone();
        let nodes = directory.members().map(|(id, member)| NodeStatus {
            id,
            name: member.profile.name.clone(),
            role: member.profile.role(),
            state: if node.view.is_up(id) { NodeState::Up } else { NodeState::Down },
            is_leaving: member.is_leaving,
            is_drained: member.is_drained,
            peer: member.profile.peer.clone(),
            clients: member.profile.clients.clone(),
        });
        let mut shards = 0..;
        let groups = node.hosts.iter().map(|host| {
            let (group, leadership) = (host.replica.group, host.leadership.borrow().clone());
            let preferred = directory.groups.get(group).and_then(|placement| placement.copies.first());
            GroupStatus {
                shard: if host.is_everywhere { None } else { shards.next() },
                leader: leadership.leader,
                preferred_leader: preferred.map(|&copy| NodeId::of(copy)),
                term: leadership.term,
                copies: copies(node, group),
            }
        });
        Status {
            cluster: node.identity.cluster.clone(),
            node: node.id(),
            epoch: node.identity.epoch.takeovers,
            replication_factor: directory.replication_factor,
            is_settled: directory.version > 0 && directory.is_settled(),
            problem: problem(node),
            nodes: nodes.collect(),
            groups: groups.collect(),
        }
    }
}

fn copies(node: &Node, group: usize) -> Vec<CopyStatus> {
    let Some((_, report)) = node.view.best_report(group) else { return Vec::new() };
    let followers = report.followers.unwrap_or_default();
    let learners = followers.keys().filter(|copy| !report.voters.contains(copy));
    let describe = |copy| CopyStatus {
        node: NodeId::of(copy),
        is_voter: report.voters.contains(&copy),
        is_in_step: followers.get(&copy).is_some_and(|progress| progress.is_in_step),
        lag_entries: followers.get(&copy).map(|progress| progress.lag_entries),
    };
    report.voters.iter().chain(learners).copied().map(describe).collect()
}

/// Why some group has no leader, and what an operator can do.
pub(crate) fn problem(node: &Node) -> Option<String> {
    let leaderless = node.hosts.iter().filter(|host| host.leadership.borrow().leader.is_none()).count();
    if leaderless == 0 {
        return None;
    }
    if let Ok(partner) = takeover::check(node) {
        return Some(format!(
            "writes are refused because node {partner} is down and each must be on both nodes; bring it back, or run \
             `pheme cluster takeover` here to go on without it"
        ));
    }
    let members: Vec<_> = node.directory.machine().members().map(|(id, _)| id).collect();
    let down: Vec<_> = members.into_iter().filter(|&id| !node.view.is_up(id)).collect();
    let cause = match down[..] {
        [] => "an election is under way".to_owned(),
        [id] if survivor::can_do_without(node, id) => {
            format!("bring back node {id}, or run `pheme cluster remove {id}` to go on from the other copies")
        }
        _ => {
            format!("bring back {}", Vec::from_iter(down.iter().map(|id| format!("node {id}"))).join(" or "))
        }
    };
    Some(format!(
        "{leaderless} of {} Raft groups have no leader that reaches a majority, and refuse writes; {cause}",
        node.hosts.len()
    ))
}
