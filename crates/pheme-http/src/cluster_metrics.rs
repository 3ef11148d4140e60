//! The cluster as a few gauges without labels, worked out when they are scraped.

use pheme_broker::cluster::{self, NodeState};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::Status;

pub(crate) fn measure(status: &cluster::Status) -> Registry {
    let up = status.nodes.iter().filter(|node| node.state == NodeState::Up).count();
    let led_by = |leader| status.groups.iter().filter(|group| group.leader == leader).count() as u64;
    let copies = status.groups.iter().flat_map(|group| &group.copies);
    let lag = copies.filter_map(|copy| copy.lag_entries).max().unwrap_or(0);

    let mut registry = Registry::with_prefix(Status::METRICS_PREFIX);
    for (name, help, value) in [
        ("cluster_nodes", "Nodes of the cluster", status.nodes.len() as u64),
        ("cluster_nodes_up", "Nodes that this one hears from, itself included", up as u64),
        ("cluster_groups_leaderless", "Raft groups that refuse writes for want of a leader", led_by(None)),
        ("cluster_groups_led", "Raft groups that this node leads", led_by(Some(status.node))),
        ("cluster_greatest_lag_entries", "How far the slowest copy is behind its leader", lag),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    registry
}
