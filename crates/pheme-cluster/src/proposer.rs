//! Turning whatever has queued for a group into one entry, here or at the leader.

use std::sync::Arc;

use futures_util::future::join_all;
use openraft::LogIdOptionExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::host::Host;
use crate::limits::{ENTRIES_IN_FLIGHT, ENTRY_BYTES, LEADER_WAIT, RECONNECT_DELAY, SMALL_ENTRY_BYTES};
use crate::node::Node;
use crate::peer::{Applied, CallError, Lane, Request};
use crate::raft::{Caller, Callers, Command, Payload, Proposal, Reply, has_bulk};
use crate::{Term, Unavailable};

pub(crate) struct Queued {
    command: Command,
    caller: Caller,
    only_in: Option<Term>,
    /// When to stop waiting for a leader. Set only if there was none to be seen.
    deadline: Option<Instant>,
}

pub(crate) fn enqueue(
    host: &Host,
    command: Command,
    budget: Option<OwnedSemaphorePermit>,
    only_in: Option<Term>,
) -> oneshot::Receiver<Reply> {
    let (reply, receiver) = oneshot::channel();
    let deadline = host.leadership.borrow().leader.is_none().then(|| Instant::now() + LEADER_WAIT);
    // If the node has stopped, the caller is dropped here, which is its answer.
    let _ = host.queue.send(Queued { command, caller: Caller { reply, _budget: budget }, only_in, deadline });
    receiver
}

/// Runs until the node stops.
pub(crate) async fn run(node: Arc<Node>, host: Arc<Host>, mut queue: mpsc::UnboundedReceiver<Queued>) {
    let turns = Arc::new(Semaphore::new(ENTRIES_IN_FLIGHT));
    let mut gathered = Vec::new();
    while let Ok(turn) = turns.clone().acquire_owned().await {
        if gathered.is_empty() && queue.recv_many(&mut gathered, 1).await == 0 {
            return;
        }
        // An entry costs more than a few small commands do, so make as few as the disk allows.
        if gather(&mut gathered, &mut queue) < SMALL_ENTRY_BYTES {
            node.store.journal().between_commits().await;
            gather(&mut gathered, &mut queue);
        }
        let term = host.serving_term();
        gathered.retain(|queued| queued.only_in.is_none() || queued.only_in == term);
        match term.and_then(|_| host.raft()) {
            _ if gathered.is_empty() => {}
            Some(raft) => {
                let (commands, each) =
                    gathered.drain(..).map(|queued| (queued.command, queued.caller)).unzip();
                let proposal = Proposal { time_ms: node.clock.now().0, commands };
                // If Raft refuses the entry it drops the callers, which is their answer.
                let _ = raft
                    .client_write_ff(Payload::new(proposal, Some(Callers { each, _turn: turn })), None)
                    .await;
            }
            None => forward(&node, &host, &mut gathered).await,
        }
    }
}

/// Adds what is queued, up to the size of an entry, and returns the size.
fn gather(gathered: &mut Vec<Queued>, queue: &mut mpsc::UnboundedReceiver<Queued>) -> usize {
    let mut bytes = gathered.iter().map(|queued| queued.command.bytes()).sum();
    while bytes < ENTRY_BYTES
        && let Ok(queued) = queue.try_recv()
    {
        bytes += queued.command.bytes();
        gathered.push(queued);
    }
    bytes
}

/// Tries once to have the leader apply the commands. Those that certainly did not reach it, and can
/// wait, are left in `gathered`. One call at a time keeps them in order.
async fn forward(node: &Node, host: &Host, gathered: &mut Vec<Queued>) {
    let mut leadership = host.leadership.subscribe();
    let commands = gathered.iter().map(|queued| queued.command.clone()).collect();
    match call_leader(node, host, commands).await {
        Ok(replies) => {
            for (queued, reply) in gathered.drain(..).zip(replies) {
                let reply = reply.and_then(|reply| host.replica.machine.decode_reply(&reply));
                // A caller that has gone away needs no answer.
                drop(reply.map(|reply| queued.caller.reply.send(reply)));
            }
        }
        Err(CallError::Lost) => gathered.clear(),
        Err(_) => {
            // All go together: a later command must not outlast an earlier one and take its place.
            let deadline = *gathered[0].deadline.get_or_insert_with(|| Instant::now() + LEADER_WAIT);
            let _ = timeout_at(deadline.min(Instant::now() + RECONNECT_DELAY), leadership.changed()).await;
            if Instant::now() >= deadline {
                gathered.clear();
            }
        }
    }
}

async fn call_leader(
    node: &Node,
    host: &Host,
    commands: Vec<Command>,
) -> Result<Vec<Option<bytes::Bytes>>, CallError> {
    let leader = host.leadership.borrow().leader.filter(|&leader| leader != node.id());
    let request = Request::Propose { group: host.replica.group, commands };
    let Applied { replies, entry_count } =
        node.call(leader.ok_or(CallError::Declined)?, Lane::Calls, request).await?;
    if host.is_everywhere {
        timeout(LEADER_WAIT, host.replica.reach(entry_count)).await.map_err(|_| CallError::Lost)?;
    }
    Ok(replies)
}

/// Waits until this node's machine, of a group that is everywhere, shows all that was acknowledged before the call.
pub(crate) async fn catch_up(node: &Node, host: &Host) -> Result<(), Unavailable> {
    match host.serving_term() {
        Some(_) => Ok(()),
        None => call_leader(node, host, Vec::new()).await.map(drop).map_err(|_| Unavailable),
    }
}

/// Declines unless this node leads the group. It never forwards again, so commands cannot go round.
pub(crate) async fn propose_for_peer(node: &Node, group: usize, commands: Vec<Command>) -> Option<Applied> {
    let host = node.hosts.get(group)?;
    if has_bulk(&commands) {
        node.store.logs().wait_for_room().await.ok().filter(|()| node.store.has_room())?;
    }
    let term = host.serving_term()?;
    let replies: Vec<_> =
        commands.into_iter().map(|command| enqueue(host, command, None, Some(term))).collect();
    let replies = join_all(replies).await;
    let replies =
        replies.iter().map(|reply| host.replica.machine.encode_reply(reply.as_ref().ok()?)).collect();
    Some(Applied { replies, entry_count: host.replica.last_applied().next_index() })
}
