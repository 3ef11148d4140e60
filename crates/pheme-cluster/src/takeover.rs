//! Letting one node of two go on alone.
//!
//! Every acknowledged write is on both nodes, so the survivor's logs are whole. With the groups
//! stopped, each log gets one more entry, in a higher term, that makes the survivor its only voter, and
//! the node's epoch rises. One checkpoint saves all of that at once. Peers compare epochs on meeting,
//! and the one that was left behind sets its data aside and joins again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::{EmptyNode, EntryPayload, LogIdOptionExt};
use prost::Message;
use tokio::time::sleep;

use crate::cluster::Purpose;
use crate::directory::{Action, Directory, DirectoryCommand, Survivor};
use crate::host::Host;
use crate::identity::{CopyId, Epoch};
use crate::limits::{DOWN_AFTER, QUICK_CALL_TIMEOUT, ROUND_INTERVAL};
use crate::node::Node;
use crate::raft::change::Change;
use crate::raft::{Command, Entry, LogId, Membership, Payload, Proposal, Vote};
use crate::{AdminError, Boot, Group, NodeId, Role};

/// The other node, if it is down and this one may go on without it.
pub(crate) fn check(node: &Node) -> Result<NodeId, AdminError> {
    let partner = partner(&node.hosts, node.options.profile.role())?;
    if node.view.is_up(partner) { Err(AdminError::PartnerUp(partner)) } else { Ok(partner) }
}

/// The one other voter, if this node certainly has every acknowledged write.
pub(crate) fn partner(hosts: &[Arc<Host>], role: Role) -> Result<NodeId, AdminError> {
    let mut others = BTreeSet::new();
    for host in hosts {
        let membership = host.replica.membership();
        // Nothing commits without a copy that is one of at most two in the latest configuration.
        let is_voter =
            |copy: &CopyId| membership.get_joint_config().last().is_some_and(|voters| voters.contains(copy));
        let own = host.replica.copy().filter(is_voter).ok_or(AdminError::NotWhole)?;
        others.extend(membership.voter_ids().filter(|&copy| copy != own).map(NodeId::of));
    }
    match others.first() {
        _ if role == Role::Tiebreaker => Err(AdminError::NotWhole),
        Some(&partner) if others.len() == 1 => Ok(partner),
        _ => Err(AdminError::NotTwo { voters: others.len() + 1 }),
    }
}

/// Changes a recovered node, whose groups have not started, into the survivor. A checkpoint must follow.
pub(crate) fn perform(boot: &mut Boot, directory: &Group<Directory>) -> Result<(), AdminError> {
    let partner = partner(&boot.hosts, boot.options.profile.role())?;
    let copies: Vec<_> = boot.hosts.iter().filter_map(|host| host.replica.copy()).collect();
    let at_ms = boot.clock.now().0;
    for (host, &copy) in boot.hosts.iter().zip(&copies) {
        let proposal = Arc::ptr_eq(host, &directory.host).then(|| {
            let head =
                DirectoryCommand::from(Action::TakeOver(Survivor { copies: copies.clone() })).encode_to_vec();
            Proposal { time_ms: at_ms, commands: vec![Command { head: head.into(), body: Bytes::new() }] }
        });
        make_only_voter(host, copy, proposal);
    }
    boot.lost_peer = directory.machine().member(partner).map(|member| member.profile.peer.clone());
    boot.identity.epoch =
        Epoch { takeovers: boot.identity.epoch.takeovers + 1, at_ms, by: boot.identity.node };
    tracing::warn!(without = %partner, "taking the cluster over: writes now have one copy");
    Ok(())
}

/// Ends a stopped group's log with entries of a higher term: one that makes `copy` the only voter, and
/// then any `proposal`. A checkpoint must follow.
pub(crate) fn make_only_voter(host: &Host, copy: CopyId, proposal: Option<Proposal>) {
    let mut log = host.replica.log.lock();
    let vote = Vote::new(log.vote.map_or(0, |vote| vote.leader_id.term) + 1, copy);
    log.change(Change::Vote(vote));
    let alone = Membership::new(vec![[copy].into()], BTreeMap::from([(copy, EmptyNode {})]));
    let alone = EntryPayload::Membership(alone.expect("the voter is a member"));
    let proposal = proposal.map(|proposal| EntryPayload::Normal(Payload::new(proposal, None)));
    for payload in std::iter::once(alone).chain(proposal) {
        let log_id = LogId::new(vote.leader_id, log.last_id().next_index());
        log.change(Change::Append(Entry { log_id, payload }));
    }
}

/// Takes over once the other node has been silent for `patience`.
///
/// Only a node that has seen its partner in this run does so, or it might be the one that was left
/// behind. It counts its own rounds, not time, so that being paused itself does not count.
pub(crate) async fn take_over_when_due(node: Arc<Node>, patience: Duration) {
    let (mut seen, mut silent_for) = (None, Duration::ZERO);
    loop {
        sleep(ROUND_INTERVAL).await;
        match check(&node) {
            Err(AdminError::PartnerUp(partner)) => (seen, silent_for) = (Some(partner), DOWN_AFTER),
            Ok(partner) if seen == Some(partner) => silent_for += ROUND_INTERVAL,
            _ => continue,
        }
        // Even with no patience, a node that was paused must have time to hear from its partner.
        if silent_for >= patience.max(DOWN_AFTER + QUICK_CALL_TIMEOUT) {
            return node.restart(Purpose::TakeOver);
        }
    }
}

/// If the other node took over too, neither lists the other. Greeting it settles which one goes on.
pub(crate) async fn seek_lost_peer(node: Arc<Node>, address: String) {
    while !node.directory.machine().members().any(|(_, member)| member.profile.peer == address) {
        if let Ok(link) = node.link_to(&address)
            && let Ok(hello) = link.hello().await
        {
            node.meet(&hello);
        }
        sleep(QUICK_CALL_TIMEOUT).await;
    }
}
