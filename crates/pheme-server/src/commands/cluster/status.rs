//! The tables of `pheme cluster status`.

use pheme_client::api::cluster::{ClusterStatus, Node, NodeRole, NodeState, RaftCopy, RaftGroup};

use crate::commands::output::{harmless, table};

pub(super) fn describe(status: &ClusterStatus) -> String {
    let health = match status.problem {
        Some(_) => "refusing writes",
        None if status.nodes.iter().any(|node| node.state == NodeState::Down) => "serving with a node down",
        None if status.is_settled => "settled",
        None => "moving copies",
    };
    let ClusterStatus { cluster, node, replication_factor, epoch, .. } = status;
    let nodes = status.nodes.iter().map(|node| node_row(node, &status.groups));
    format!(
        "cluster {}, as node {node} sees it: {health}\nreplication factor {replication_factor}, takeovers {epoch}\n\n{}\n\n{}",
        harmless(cluster),
        table(["NODE", "NAME", "ROLE", "STATE", "LEADS", "COPIES", "KAFKA", "HTTP", "PEER"], nodes),
        table(["SHARD", "LEADER", "TERM", "LAG", "COPIES"], status.groups.iter().map(group_row)),
    )
}

fn node_row(node: &Node, groups: &[RaftGroup]) -> [String; 9] {
    let shards = || groups.iter().filter(|group| group.shard.is_some());
    let role = match node.role {
        NodeRole::Full => "full",
        NodeRole::Tiebreaker => "tiebreaker",
    };
    let state = match (node.state, node.is_leaving) {
        (NodeState::Up, false) => "up",
        (NodeState::Up, true) => "leaving",
        (NodeState::Down, false) => "down",
        (NodeState::Down, true) => "down,leaving",
    };
    let address = |protocol| node.clients.get(protocol).cloned().unwrap_or_default();
    [
        node.id.to_string(),
        node.name.clone(),
        role.to_owned(),
        format!("{state}{}", if node.is_drained { ",drained" } else { "" }),
        shards().filter(|group| group.leader == Some(node.id)).count().to_string(),
        shards().filter(|group| group.copies.iter().any(|copy| copy.node == node.id)).count().to_string(),
        address("kafka"),
        address("http"),
        node.peer.clone(),
    ]
}

fn group_row(group: &RaftGroup) -> [String; 5] {
    let describe = |copy: &RaftCopy| match (copy.is_voter, copy.is_in_step || group.leader.is_none()) {
        (true, true) => copy.node.to_string(),
        (true, false) => format!("{}(behind)", copy.node),
        (false, _) => format!("{}(learner)", copy.node),
    };
    let lag = group.copies.iter().filter_map(|copy| copy.lag_entries).max();
    [
        group.shard.map_or_else(|| "metadata".to_owned(), |shard| shard.to_string()),
        group.leader.map_or_else(|| "none".to_owned(), |leader| leader.to_string()),
        group.term.to_string(),
        lag.map(|lag| lag.to_string()).unwrap_or_default(),
        group.copies.iter().map(describe).collect::<Vec<_>>().join(" "),
    ]
}
