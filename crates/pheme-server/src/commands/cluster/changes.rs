//! Adding, removing and taking over, each followed until it has happened.

use std::time::{Duration, Instant};

use pheme_client::api::Code;
use pheme_client::api::cluster::{ChangedNode, ClusterStatus, NewNode, NodeState};
use pheme_client::{Address, Client, Error};
use tokio::time::sleep;

use super::CommandError;

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a command waits on without any sign that its change is under way.
const PATIENCE: Duration = Duration::from_secs(30);

/// Has the node at this HTTP or peer address join, and tells whether it is new to the cluster.
pub(crate) async fn add(client: &Client, node: &Address) -> Result<(ChangedNode, bool), CommandError> {
    let cluster = client.cluster().await?;
    let address = node.host_and_port();
    // The cluster can ask neither a member, which may want a login, nor a listener with TLS.
    let new = match cluster.nodes.iter().find(|member| member.clients.get("http") == Some(&address)) {
        Some(member) => NewNode::Peer(member.peer.clone()),
        None if node.is_tls() => {
            let fresh = client.at([node])?.without_credentials().cluster().await?;
            let own = fresh.nodes.into_iter().find(|own| own.id == fresh.node);
            NewNode::Peer(own.map(|own| own.peer).unwrap_or_default())
        }
        None => NewNode::Http(address.clone()),
    };
    let added = match (client.add_node(&new).await, new) {
        // What does not answer HTTP is taken for a peer port.
        (Err(error), NewNode::Http(_)) if error.code() == Some(Code::NoHttpAnswer) => {
            client.add_node(&NewNode::Peer(address)).await?
        }
        (outcome, _) => outcome?,
    };
    let is_new = cluster.nodes.iter().all(|member| member.id != added.node);
    Ok((added, is_new))
}

/// Removes the node with this id, name or peer address, and waits until it is gone.
pub(crate) async fn remove(
    client: &Client,
    which: &str,
    on_progress: impl Fn(&str),
) -> Result<ChangedNode, CommandError> {
    let before = client.cluster().await?;
    let removed = client.remove_node(which).await?;
    // The node that was asked may be the one that goes.
    let asked = client.addresses();
    let others = before.nodes.iter().filter(|node| node.id != removed.node && node.id != before.node);
    let others = others.filter_map(|node| asked[0].sibling(node.clients.get("http")?).ok());
    let witness = |address| Ok(client.at([address])?.with_patience(Duration::ZERO));
    let witnesses = asked.iter().cloned().chain(others).map(witness).collect::<Result<Vec<_>, Error>>()?;

    let (mut last_progress, mut last_answer) = (String::new(), Instant::now());
    loop {
        match first_answer(&witnesses, &before.cluster).await {
            Some(status) if status.nodes.iter().all(|node| node.id != removed.node) => break,
            Some(status) => {
                last_answer = Instant::now();
                let progress = progress(&status, removed.node);
                if progress != last_progress {
                    on_progress(&progress);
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
    Ok(removed)
}

async fn first_answer(witnesses: &[Client], cluster: &str) -> Option<ClusterStatus> {
    for witness in witnesses {
        if let Some(status) = witness.cluster().await.ok().filter(|status| status.cluster == cluster) {
            return Some(status);
        }
    }
    None
}

fn progress(status: &ClusterStatus, leaving: i32) -> String {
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

pub(super) async fn take_over(server: &Client) -> Result<ChangedNode, CommandError> {
    let epoch = server.cluster().await?.epoch;
    let left_behind = server.take_over().await?;
    let mut last_change = Instant::now();
    loop {
        match server.cluster().await {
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
            Err(Error::Unavailable(_)) => last_change = Instant::now(),
            Err(error) => return Err(error.into()),
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(left_behind)
}
