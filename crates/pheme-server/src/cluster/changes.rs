//! Adding, removing and taking over, each followed until it has happened.

use std::time::{Duration, Instant};

use pheme_broker::NodeId;
use pheme_broker::cluster::{NodeState, Profile, Status};
use tokio::time::sleep;

use super::client::Client;
use super::{CommandError, Target, output};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a command waits on without any sign that its change is under way.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn add(target: &Target, node: &Client) -> Result<(), CommandError> {
    let cluster = target.server.status().await?;
    let peer = match node.status().await {
        Ok(fresh) => peer_address(&fresh, &cluster)?,
        // What does not answer HTTP is taken for a peer port.
        Err(CommandError::NoAnswer { .. }) => node.address.clone(),
        Err(error) => return Err(error),
    };
    let added = target.server.add(peer).await?;
    let outcome = if cluster.nodes.iter().any(|member| member.id == added.node) {
        "was a member already"
    } else {
        "has joined; copies move to it in the background"
    };
    output::print(target, &added, &format!("node {} {outcome}", added.node));
    Ok(())
}

/// The peer address of the node whose status is `fresh`, if `cluster` can use it.
fn peer_address(fresh: &Status, cluster: &Status) -> Result<String, CommandError> {
    let own = fresh.nodes.iter().find(|node| node.id == fresh.node);
    let own =
        own.ok_or_else(|| CommandError::Unavailable("that node is joining a cluster; try again".to_owned()))?;
    if own.peer.is_empty() {
        return Err(CommandError::Refused("that node's peer port is off; start it with --peer".to_owned()));
    }
    Profile { peer: own.peer.clone(), ..Profile::default() }.check_advertised()?;
    // Two machines that both leave --peer on loopback.
    let namesake = cluster.nodes.iter().find(|node| node.peer == own.peer && node.state == NodeState::Up);
    match namesake {
        Some(member) if fresh.cluster != cluster.cluster => Err(CommandError::Refused(format!(
            "that node and node {} both have the peer address {}; give each a --peer that the other can reach",
            member.id, own.peer
        ))),
        _ => Ok(own.peer.clone()),
    }
}

pub(super) async fn remove(target: &Target, which: &str) -> Result<(), CommandError> {
    let before = target.server.status().await?;
    let removed = target.server.remove(which).await?;
    // The node that was asked may be the one that goes.
    let others = before.nodes.iter().filter(|node| node.id != removed.node && node.id != before.node);
    let others = others.filter_map(|node| Client::parse(node.clients.get("http")?).ok());
    let witnesses: Vec<_> = std::iter::once(target.server.clone()).chain(others).collect();

    let (mut last_progress, mut last_answer) = (String::new(), Instant::now());
    loop {
        match first_answer(&witnesses, &before.cluster).await {
            Some(status) if status.nodes.iter().all(|node| node.id != removed.node) => break,
            Some(status) => {
                last_answer = Instant::now();
                let progress = progress(&status, removed.node);
                if progress != last_progress {
                    output::note(&progress);
                    last_progress = progress;
                }
            }
            None if last_answer.elapsed() > PATIENCE => {
                return Err(CommandError::Unavailable(format!(
                    "the removal of node {} has begun, and no node answers from here any more; `pheme cluster \
                     status` on another node shows whether it is done",
                    removed.node
                )));
            }
            None => {}
        }
        sleep(POLL_INTERVAL).await;
    }
    output::print(target, &removed, &format!("node {} is removed", removed.node));
    Ok(())
}

async fn first_answer(witnesses: &[Client], cluster: &str) -> Option<Status> {
    for witness in witnesses {
        if let Some(status) = witness.status().await.ok().filter(|status| status.cluster == cluster) {
            return Some(status);
        }
    }
    None
}

fn progress(status: &Status, leaving: NodeId) -> String {
    let shards = status.groups.iter().filter(|group| group.shard.is_some());
    let held = shards.filter(|group| group.copies.iter().any(|copy| copy.node == leaving)).count();
    // With every node up, a group lacks a leader only for the moment that it is handed over.
    let is_any_down = status.nodes.iter().any(|node| node.state == NodeState::Down);
    let problem = status
        .problem
        .as_ref()
        .filter(|_| is_any_down)
        .map(|problem| format!("; {problem}"))
        .unwrap_or_default();
    format!("removing node {leaving}: shards left on it: {held}{problem}")
}

pub(super) async fn take_over(target: &Target) -> Result<(), CommandError> {
    let server = &target.server;
    let epoch = server.status().await?.epoch;
    let left_behind = server.take_over().await?;
    let mut last_change = Instant::now();
    loop {
        match server.status().await {
            Ok(status) if status.epoch > epoch && status.problem.is_none() && server.is_ready().await => {
                break;
            }
            Ok(_) if last_change.elapsed() > PATIENCE => {
                return Err(CommandError::Refused(
                    "the node agreed to take over and has not; its log says why".to_owned(),
                ));
            }
            Ok(_) => {}
            // It is recovering its store, which takes as long as it takes.
            Err(CommandError::Unavailable(_)) => last_change = Instant::now(),
            Err(error) => return Err(error),
        }
        sleep(POLL_INTERVAL).await;
    }
    let outcome = format!(
        "serving without node {}; writes have one copy until it or another node joins",
        left_behind.node
    );
    output::print(target, &left_behind, &outcome);
    Ok(())
}
