//! Becoming a member: both sides of a join, and the memo by which a node that lost its data finds its way back.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pheme_storage::{StorageError, StoreSetup};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::cluster::Purpose;
use crate::directory::Action;
use crate::identity::Identity;
use crate::node::Node;
use crate::peer::{CallError, Hello, Lane, Link, Request, Transport};
use crate::{AdminError, ClusterOptions, NodeId, OpenError, Profile, survivor, takeover};

const RETRY_DELAY: Duration = Duration::from_millis(250);

/// A node listens on every interface and has not said at which address others reach it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error(
    "nobody can connect to {address}, so a node that gives it as its address cannot be one of several; start \
     that node with --{listener}-advertise HOST:PORT"
)]
pub struct Unadvertised {
    listener: String,
    address: String,
}

impl Profile {
    /// Checks that others can use its addresses, which only a node that is alone can do without.
    pub fn check_advertised(&self) -> Result<(), Unadvertised> {
        let clients = self.clients.iter().map(|(protocol, address)| (protocol.as_str(), address));
        let unusable = std::iter::once(("peer", &self.peer)).chain(clients).find(|(_, address)| {
            address.parse::<SocketAddr>().is_ok_and(|address| address.ip().to_canonical().is_unspecified())
        });
        unusable.map_or(Ok(()), |(listener, address)| {
            Err(Unadvertised { listener: listener.to_owned(), address: address.clone() })
        })
    }
}

/// What is fixed when a cluster is founded. `None` stands for any value.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// How many shards it has.
    pub shards: Option<usize>,
    /// How many copies of each it keeps.
    pub replication_factor: Option<usize>,
}

impl Layout {
    pub(crate) fn of(node: &Node) -> Self {
        // It is 0 on a node that has itself only just joined.
        let replication_factor = node.directory.machine().replication_factor as usize;
        Self {
            shards: Some(node.hosts.iter().filter(|host| !host.is_everywhere).count()),
            replication_factor: Some(replication_factor).filter(|&factor| factor > 0),
        }
    }

    fn check(self, required: Self) -> Result<(), AdminError> {
        let compare = |flag: &str, found, wanted| match (found, wanted) {
            (Some(found), Some(wanted)) if found != wanted => {
                Err(AdminError::LayoutDiffers { flag: flag.to_owned(), wanted, found })
            }
            (None, Some(_)) => {
                Err(AdminError::NoMajority("that node is still joining; try again".to_owned()))
            }
            _ => Ok(()),
        };
        compare("shards", self.shards, required.shards)?;
        compare("replication-factor", self.replication_factor, required.replication_factor)
    }
}

/// What a joining node needs to make its store.
#[derive(Serialize, Deserialize)]
pub(crate) struct Admission {
    pub(crate) identity: Identity,
    pub(crate) groups: usize,
    pub(crate) memo: Memo,
}

/// Kept beside the store, and readable without it.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Memo {
    /// The other nodes' peer addresses.
    #[prost(string, repeated, tag = 1)]
    pub(crate) peers: Vec<String>,
    /// Whether they keep copies of what this node holds.
    #[prost(bool, tag = 2)]
    pub(crate) is_replicated: bool,
    #[prost(string, tag = 3)]
    pub(crate) cluster: String,
}

impl Memo {
    /// `None` until the node is in its directory, and for one that has always been alone.
    pub(crate) fn of(node: &Node) -> Option<Self> {
        let directory = node.directory.machine();
        directory.member(node.id()).filter(|_| directory.last_node > NodeId::FOUNDER.0)?;
        let others = directory.members().filter(|(id, _)| *id != node.id());
        let peers = others.map(|(_, member)| member.profile.peer.clone()).collect();
        Some(Self {
            peers,
            is_replicated: directory.replication_factor > 1,
            cluster: node.identity.cluster.clone(),
        })
    }

    pub(crate) fn load(setup: &StoreSetup) -> Result<Self, StorageError> {
        Ok(setup.memo()?.and_then(|bytes| Self::decode(bytes).ok()).unwrap_or_default())
    }

    pub(crate) fn save(&self, setup: &StoreSetup) -> Result<(), StorageError> {
        setup.save_memo(&self.encode_to_vec())
    }
}

/// Asks these addresses in turn until one admits this node or refuses it for good. With `cluster`,
/// only a node of that cluster is asked.
pub(crate) async fn ask_to_join(
    options: &ClusterOptions,
    addresses: &[String],
    cluster: Option<&str>,
) -> Result<Admission, OpenError> {
    let peers = options.peers.as_ref().ok_or(OpenError::PeersOff)?;
    options.profile.check_advertised()?;
    let transport = Transport::new(peers, Hello { identity: None, address: options.profile.peer.clone() });
    let mut last_complaints = vec![String::new(); addresses.len()];
    loop {
        for (address, last_complaint) in addresses.iter().zip(&mut last_complaints) {
            let link = Link::new(transport.clone(), address.clone());
            let ask = async {
                let found = link.hello().await?.identity;
                if cluster.is_some_and(|cluster| found.is_none_or(|found| found.cluster != cluster)) {
                    return Err(CallError::Unreachable("it is in another cluster".to_owned()));
                }
                link.call(Lane::Calls, Request::Join(options.profile.clone(), options.required)).await
            };
            let complaint = match ask.await {
                Ok(Ok(admission)) => return Ok(admission),
                Ok(Err(error @ AdminError::NoMajority(_))) => error.to_string(),
                Ok(Err(refusal)) => return Err(OpenError::Refused { address: address.clone(), refusal }),
                Err(CallError::Untrusted(reason)) if cluster.is_none() => {
                    let refusal =
                        AdminError::Unreachable { address: address.clone(), reason: reason.to_owned() };
                    return Err(OpenError::Refused { address: address.clone(), refusal });
                }
                Err(error) => error.to_string(),
            };
            if std::mem::replace(last_complaint, complaint) != *last_complaint {
                tracing::warn!(through = ?address, "cannot join yet, and will keep trying: {last_complaint}");
            }
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// Adds the caller to this node's cluster.
pub(crate) async fn admit(
    node: &Arc<Node>,
    profile: Profile,
    required: Layout,
) -> Result<Admission, AdminError> {
    node.options.profile.check_advertised()?;
    profile.check_advertised()?;
    Layout::of(node).check(required)?;
    let same_address = |(id, member): (NodeId, &crate::directory::Member)| {
        (member.profile.peer == profile.peer).then_some(id)
    };
    let replaced: Vec<_> = node.directory.machine().members().filter_map(same_address).collect();
    if profile.peer == node.options.profile.peer {
        return Err(AdminError::AddressTaken(profile.peer));
    }
    if replaced.iter().any(|&id| node.view.is_up(id)) {
        // Most likely it is the caller's own earlier run, which will shortly be seen to be down.
        return Err(AdminError::NoMajority(format!("a node at {} is still up", profile.peer)));
    }
    if takeover::check(node).is_ok_and(|partner| replaced.contains(&partner))
        && node.directory.leadership().leader.is_none()
    {
        // The only other voter is back without its data, so it can never vote again.
        node.restart(Purpose::TakeOver);
    }
    if !replaced.is_empty()
        && !replaced.iter().any(|&id| survivor::can_do_without(node, id))
        && let Some(problem) = crate::status::problem(node)
    {
        // The caller gives up its old votes on admission, so every group must be able to do without them.
        return Err(AdminError::NoMajority(problem));
    }
    let NodeId(id) = crate::admin::change(node, Action::Join(profile.clone())).await?;
    tracing::info!(node = id, name = ?profile.name, address = ?profile.peer, "a node has joined");
    let mut memo = Memo::of(node).unwrap_or_default();
    memo.peers.retain(|address| *address != profile.peer);
    memo.peers.push(node.options.profile.peer.clone());
    Ok(Admission { identity: Identity { node: id, ..node.identity.clone() }, groups: node.hosts.len(), memo })
}

/// Whether this node could join a cluster and lose nothing by it.
pub(crate) fn is_fresh(node: &Node) -> bool {
    !has_joined(node) && node.hosts[1..].iter().all(|host| !host.replica.applied.lock().has_commands)
}

/// Whether this node is, or ever was, one of several.
pub(crate) fn has_joined(node: &Node) -> bool {
    node.id() != NodeId::FOUNDER || node.directory.machine().last_node > NodeId::FOUNDER.0
}

pub(crate) fn accept_invitation(node: &Arc<Node>, inviter: &Hello, layout: Layout) -> Result<(), AdminError> {
    if !is_fresh(node) {
        return Err(AdminError::NotFresh(node.options.profile.peer.clone()));
    }
    node.options.profile.check_advertised()?;
    layout.check(node.options.required)?;
    let (node, through) = (node.clone(), inviter.address.clone());
    // Later, so that the answer goes out first. Freshness is checked again once the store has stopped.
    tokio::spawn(async move {
        tokio::time::sleep(RETRY_DELAY / 5).await;
        node.restart(Purpose::Join { through });
    });
    Ok(())
}

/// A node of another cluster at a member's address is most likely that member, wiped. If it is fresh it is taken back.
pub(crate) async fn invite_back(node: &Node, link: &Link, found: &Hello) -> Result<(), CallError> {
    if found.identity.as_ref().is_none_or(|identity| identity.cluster == node.identity.cluster) {
        return Err(CallError::Unreachable("it has yet to rejoin after a takeover".to_owned()));
    }
    let invited: Result<(), AdminError> = link.call(Lane::Control, Request::Invite(Layout::of(node))).await?;
    invited.map_err(|refusal| {
        CallError::Unreachable(format!("a node of another cluster has its address: {refusal}"))
    })
}
