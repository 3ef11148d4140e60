//! What a node does for itself: holding the copies that the directory gives it, keeping its entry
//! there true, and freeing the journal.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use openraft::async_runtime::WatchReceiver;
use pheme_storage::StorageError;
use tokio::time::{sleep, timeout};

use crate::directory::{Action, Directory, Update};
use crate::host::Host;
use crate::identity::{CopyId, assigned_in};
use crate::joining::Memo;
use crate::limits::{LEADER_WAIT, PURGE_WAIT, ROUND_INTERVAL};
use crate::node::Node;
use crate::raft::{LogId, log_store};
use crate::survivor::Survivor;
use crate::{NodeId, Unavailable, proposer};

/// Acts on each change to the directory.
pub(crate) async fn follow_directory(node: Arc<Node>) -> Result<(), StorageError> {
    let (mut saved_memo, mut survivor) = (None, Survivor::default());
    let mut known = node.directory.machine().clone();
    loop {
        let advanced = node.directory.host.replica.advanced.notified();
        let directory = node.directory.machine().clone();
        log_changes(&known, &directory);
        known = directory;
        node.check_standing();
        let memo = Memo::of(&node);
        if memo.is_some() && memo != saved_memo {
            saved_memo.clone_from(&memo);
            let setup = node.setup.clone();
            node.store.io().run(move || memo.map_or(Ok(()), |memo| memo.save(&setup))).await?;
        }
        replace_copies(&node).await?;
        if survivor.look(&node).await? {
            let _ = timeout(ROUND_INTERVAL, advanced).await;
        } else {
            advanced.await;
        }
    }
}

fn log_changes(before: &Directory, now: &Directory) {
    for (id, was) in before.members() {
        let event = match now.member(id) {
            None => "a node has been removed",
            Some(is) if is.is_leaving && !was.is_leaving => "a node is being removed",
            Some(is) if is.is_drained && !was.is_drained => "a node is drained",
            Some(is) if !is.is_drained && was.is_drained => "a node is no longer drained",
            Some(_) => continue,
        };
        tracing::info!(node = %id, name = ?was.profile.name, "{event}");
    }
}

/// What a host should hold instead of what it does, if anything.
fn replacement(node: &Node, host: &Host) -> Option<Option<CopyId>> {
    let held = host.replica.copy();
    let directory = node.directory.machine();
    let placement = directory.groups.get(host.replica.group).filter(|_| !host.is_everywhere)?;
    let listed =
        placement.copies.iter().chain(&placement.former).copied().find(|&copy| NodeId::of(copy) == node.id());
    // Just after a restart the directory may not yet have caught up with the copy.
    let is_current = held.is_none_or(|copy| assigned_in(copy) <= directory.version);
    (is_current && listed != held).then_some(listed)
}

async fn replace_copies(node: &Arc<Node>) -> Result<(), StorageError> {
    let changes: Vec<_> =
        node.hosts.iter().filter_map(|host| Some((host.clone(), replacement(node, host)?))).collect();
    if changes.is_empty() {
        return Ok(());
    }
    join_all(changes.iter().map(|(host, _)| host.stop())).await;
    let _changing = join_all(changes.iter().map(|(host, _)| host.changing.lock())).await;
    // No record of an old copy may follow the checkpoint, or replay would give it to the new one.
    log_store::flush(&node.store).await?;
    let resets = changes.clone();
    node.checkpoint(move |_| resets.iter().for_each(|(host, copy)| host.replica.reset(*copy))).await?;
    try_join_all(changes.iter().map(|(host, _)| host.start(node))).await.map(drop)
}

/// Catches up with the groups that are everywhere and corrects this node's profile, then declares it ready.
pub(crate) async fn become_ready(node: Arc<Node>) {
    while try_become_ready(&node).await.is_err() {
        sleep(ROUND_INTERVAL / 4).await;
    }
}

pub(crate) async fn catch_up(node: &Node) -> Result<(), Unavailable> {
    let everywhere = node.hosts.iter().filter(|host| host.is_everywhere);
    try_join_all(everywhere.map(|host| proposer::catch_up(node, host))).await.map(drop)
}

pub(crate) async fn try_become_ready(node: &Node) -> Result<(), Unavailable> {
    catch_up(node).await?;
    let profile = node.options.profile.clone();
    if node.directory.machine().member(node.id()).ok_or(Unavailable)?.profile != profile {
        drop(node.directory.propose(&Action::Update(Update { node: node.id().0, profile }).into()).await?);
    }
    node.is_ready.send_replace(true);
    node.changed.notify_one();
    Ok(())
}

/// Fails the commands of groups that have lost their leader, and logs what keeps the cluster from working.
pub(crate) async fn keep_watch(node: Arc<Node>) {
    let rounds_to_complain = LEADER_WAIT.div_duration_f32(ROUND_INTERVAL) as u32;
    let mut leaderless_rounds = vec![0_u32; node.hosts.len()];
    let mut has_complained = false;
    loop {
        sleep(ROUND_INTERVAL).await;
        node.rejoin_if_damaged();
        for (host, rounds) in node.hosts.iter().zip(&mut leaderless_rounds) {
            *rounds = if host.leadership.borrow().leader.is_some() { 0 } else { rounds.saturating_add(1) };
            // A successor commits the entries of a leader that handed over, so give that a moment.
            if *rounds != 1 && host.serving_term().is_none() {
                host.replica.abandon_callers();
            }
        }
        let is_stuck = leaderless_rounds.iter().any(|&rounds| rounds >= rounds_to_complain);
        match (std::mem::replace(&mut has_complained, is_stuck), is_stuck) {
            (false, true) => tracing::error!("{}", crate::status::problem(&node).unwrap_or_default()),
            (true, false) => tracing::info!("every shard has a leader again"),
            _ => {}
        }
    }
}

pub(crate) async fn keep_checkpointing(node: Arc<Node>) -> Result<(), StorageError> {
    loop {
        node.store.checkpoint_due().await;
        checkpoint(&node).await?;
    }
}

/// Takes a checkpoint, and frees the journal files that no group needs any more.
pub(crate) async fn checkpoint(node: &Arc<Node>) -> Result<(), StorageError> {
    let earlier: Vec<_> = node.hosts.iter().map(|host| covered(host)).collect();
    let mut mark = node.checkpoint(|_| ()).await?;
    join_all(node.hosts.iter().zip(earlier).map(|(host, earlier)| timeout(PURGE_WAIT, purge(host, earlier))))
        .await;
    for host in &node.hosts {
        mark = host.replica.log.lock().let_go_before(mark);
    }
    let journal = node.store.journal().clone();
    node.store.io().run(move || journal.release(mark)).await
}

fn covered(host: &Host) -> Option<LogId> {
    host.replica.snapshot.lock().as_ref()?.meta.last_log_id
}

/// Tells Raft of the checkpoint, and has it drop the entries covered. A leader keeps those since the
/// `earlier` one that a follower still lacks, which spares one that is a little behind a snapshot.
async fn purge(host: &Host, earlier: Option<LogId>) -> Option<()> {
    let (raft, covered) = (host.raft()?, covered(host)?);
    let mut metrics = raft.metrics();
    // A trigger is ignored while an earlier one is being served, so repeat it.
    while metrics.borrow_watched().snapshot < Some(covered) {
        raft.trigger().snapshot().await.ok()?;
        metrics.changed().await.ok()?;
    }
    let slowest =
        metrics.borrow_watched().replication.iter().flat_map(|matched| matched.values().copied()).min();
    let through = slowest.map_or(Some(covered), |slowest| slowest.max(earlier))?.min(covered);
    raft.trigger().purge_log(through.index).await.ok()?;
    while metrics.borrow_watched().purged < Some(through) {
        metrics.changed().await.ok()?;
    }
    Some(())
}
