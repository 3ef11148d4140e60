//! An operator's changes to the cluster.

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::cluster::Purpose;
use crate::directory::{Action, Drain};
use crate::limits::{ROUND_INTERVAL, SLOW_CALL_TIMEOUT};
use crate::node::Node;
use crate::peer::{CallError, Lane, Request};
use crate::{Cluster, Layout, NodeId, Unadvertised, status, survivor, takeover};

/// Why the cluster was not changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the messages say it all")]
pub enum AdminError {
    #[error("cannot reach {address}: {reason}")]
    Unreachable { address: String, reason: String },
    #[error("the node at {0} holds data or belongs to another cluster; start it on an empty data folder")]
    NotFresh(String),
    #[error("{0} is the peer address of the node that was asked; each node needs its own")]
    AddressTaken(String),
    #[error("the node at {0} agreed to join and has not; its log says why")]
    DidNotJoin(String),
    #[error(
        "the cluster has --{flag} {found} and the new node was given {wanted}; start it without that flag"
    )]
    LayoutDiffers { flag: String, wanted: usize, found: usize },
    #[error("a cluster has at most {limit} nodes")]
    TooManyNodes { limit: usize },
    #[error("no node has the id, name or peer address {0:?}")]
    UnknownNode(String),
    #[error("several nodes are called {0:?}; give the id")]
    AmbiguousNode(String),
    #[error("that is the last node that serves clients")]
    LastNode,
    /// The change may or may not have been made. Try again.
    #[error("{0}")]
    NoMajority(String),
    #[error("node {0} is up, so there is nothing to take over; `pheme cluster remove` takes a node out")]
    PartnerUp(NodeId),
    #[error(
        "a takeover is for clusters of two voting nodes, where each has every acknowledged write; this has {voters}"
    )]
    NotTwo { voters: usize },
    #[error("this node is a tiebreaker or lacks a whole copy of some shard, so it cannot go on alone")]
    NotWhole,
    #[error(transparent)]
    Unadvertised(#[from] Unadvertised),
}

pub(crate) async fn change(node: &Node, action: Action) -> Result<NodeId, AdminError> {
    node.directory.propose(&action.into()).await.map_err(|_| no_majority(node))?
}

fn no_majority(node: &Node) -> AdminError {
    AdminError::NoMajority(
        status::problem(node).unwrap_or_else(|| "the cluster is between leaders; try again".to_owned()),
    )
}

impl Cluster {
    /// Has the fresh node at this peer address join, and returns once it is a member. Copies then
    /// move to it in the background. Naming a member again changes nothing.
    pub async fn add(&self, address: &str) -> Result<NodeId, AdminError> {
        let node = &*self.node;
        let unreachable = |error: CallError| AdminError::Unreachable {
            address: address.to_owned(),
            reason: error.to_string(),
        };
        node.options.profile.check_advertised()?;
        let link = node.link_to(address).map_err(unreachable)?;
        let member = async || {
            let found = link.hello().await?.identity.filter(|found| found.cluster == node.identity.cluster);
            Ok(found
                .map(|found| NodeId(found.node))
                .filter(|&id| node.directory.machine().member(id).is_some()))
        };
        if let Some(id) = member().await.map_err(unreachable)? {
            return Ok(id);
        }
        if node.directory.leadership().leader.is_none() {
            return Err(no_majority(node));
        }
        link.call::<Result<(), AdminError>>(Lane::Control, Request::Invite(Layout::of(node)))
            .await
            .map_err(unreachable)??;
        let joined = async {
            loop {
                sleep(ROUND_INTERVAL / 4).await;
                if let Ok(Some(id)) = member().await {
                    return id;
                }
            }
        };
        timeout(SLOW_CALL_TIMEOUT, joined).await.map_err(|_| AdminError::DidNotJoin(address.to_owned()))
    }

    /// Starts to remove the node with this id, name or peer address, be it up or dead. It stays in
    /// [`Cluster::status`] until its copies are made again elsewhere, and then it stops.
    pub async fn remove(&self, which: &str) -> Result<NodeId, AdminError> {
        let (node, id) = (&*self.node, self.find(which)?);
        // A group without a leader cannot let the node go, and may have no other copy.
        if !node.view.is_up(id) && !survivor::can_do_without(node, id) {
            return Err(no_majority(node));
        }
        change(node, Action::Remove(id.0)).await.map(|_| id)
    }

    /// Starts to move leaders off the node with this id, name or peer address and keeps them off, or
    /// lets them return. The node keeps its copies and its votes, and leads a shard if no other can.
    pub async fn drain(&self, which: &str, is_drained: bool) -> Result<NodeId, AdminError> {
        let id = self.find(which)?;
        change(&self.node, Action::Drain(Drain { node: id.0, is_drained })).await.map(|_| id)
    }

    /// Whether leaders are kept off a node, so that clients should not be sent to it.
    pub fn is_drained(&self, node: NodeId) -> bool {
        self.node.directory.machine().is_drained(node)
    }

    fn find(&self, which: &str) -> Result<NodeId, AdminError> {
        let members = self.members();
        let by_id: Vec<_> = members.iter().filter(|(id, _)| id.to_string() == which).collect();
        let by_name = members
            .iter()
            .filter(|(_, profile)| !which.is_empty() && (profile.name == which || profile.peer == which));
        match if by_id.is_empty() { by_name.collect() } else { by_id }[..] {
            [] => Err(AdminError::UnknownNode(which.to_owned())),
            [&(id, _)] => Ok(id),
            _ => Err(AdminError::AmbiguousNode(which.to_owned())),
        }
    }

    /// Lets this node of two go on without the other, which is returned. The node stops with
    /// [`Stop::Restart`](crate::Stop::Restart), and takes over as it opens again.
    pub fn take_over(&self) -> Result<NodeId, AdminError> {
        takeover::check(&self.node).inspect(|_| self.node.restart(Purpose::TakeOver))
    }
}
