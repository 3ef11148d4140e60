//! The nodes that clients are told of, and where they reach them.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use pheme_broker::{Leadership, NodeId};

use crate::connection::{Address, Session};
use crate::limits::LISTED_AFTER_FALL;

/// The key of a node's address in its profile.
const PROTOCOL: &str = "kafka";

/// The cluster's nodes, as they are at one moment.
pub(super) struct Nodes {
    up: Vec<NodeId>,
    listed: BTreeMap<NodeId, Address>,
    drained: Vec<NodeId>,
}

/// A node that is up and serves Kafka clients.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) id: BrokerId,
    pub(super) address: Address,
}

impl Nodes {
    pub(super) fn seen_from(session: &Session<'_>) -> Self {
        let cluster = session.node.broker.cluster();
        let (here, members) = (cluster.node_id(), cluster.members());
        let others = members.iter().map(|&(id, _)| id).filter(|&id| id != here && cluster.is_up(id));
        let up: Vec<_> = others.chain([here]).collect();
        // Clients forget the nodes that are not listed. If this one is the one that is cut off, that
        // would leave them with no way to the rest.
        let may_be_cut_off = !cluster.hears_majority();
        let listed = members
            .iter()
            .filter(|(id, _)| {
                may_be_cut_off || up.contains(id) || cluster.fell_within(*id, LISTED_AFTER_FALL)
            })
            .filter_map(|(id, profile)| Some((*id, Address::parse(profile.clients.get(PROTOCOL)?)?)))
            .chain([(here, session.advertised.clone())])
            .collect();
        let drained = up.iter().copied().filter(|&id| cluster.is_drained(id)).collect();
        Self { up, listed, drained }
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = (BrokerId, &Address)> {
        self.listed.iter().map(|(id, address)| (BrokerId(id.0), address))
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        self.up.contains(&node)
    }

    /// Any node serves administrative calls. The oldest is named, so that all nodes name the same.
    /// A drained one is the last choice, since clients may be unable to reach it.
    pub(super) fn controller(&self) -> BrokerId {
        let up = self.listed.keys().filter(|&&id| self.is_up(id));
        BrokerId(up.min_by_key(|id| self.drained.contains(id)).map_or(-1, |id| id.0))
    }

    /// Where a leader or coordinator is, if there is one that clients can use.
    pub(super) fn endpoint(&self, node: Option<NodeId>) -> Option<Endpoint> {
        let node = node.filter(|&node| self.is_up(node))?;
        Some(Endpoint { id: BrokerId(node.0), address: self.listed.get(&node)?.clone() })
    }
}

/// The leaders that a Produce or Fetch response names beside its errors, which saves the client a
/// pause and a Metadata request.
pub(super) struct Redirects {
    here: NodeId,
    nodes: Nodes,
    pub(super) endpoints: BTreeMap<BrokerId, Address>,
}

impl Redirects {
    pub(super) fn are_due_for(error_code: i16) -> bool {
        [ResponseError::NotLeaderOrFollower.code(), ResponseError::FencedLeaderEpoch.code()]
            .contains(&error_code)
    }

    pub(super) fn new(session: &Session<'_>) -> Self {
        let here = session.node.broker.node_id();
        Self { here, nodes: Nodes::seen_from(session), endpoints: BTreeMap::new() }
    }

    /// The id and epoch of a leader that is elsewhere.
    pub(super) fn add(&mut self, leadership: &Leadership) -> Option<(BrokerId, i32)> {
        let leader = self.nodes.endpoint(leadership.leader.filter(|&leader| leader != self.here))?;
        self.endpoints.insert(leader.id, leader.address);
        Some((leader.id, leadership.epoch.0))
    }
}
