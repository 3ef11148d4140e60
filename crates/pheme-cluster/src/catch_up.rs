//! Bringing a new or far-behind copy up to date.
//!
//! The leader sends its snapshot, which is small. The copy works out from it which items its logs
//! lack, reads those from the leader a little at a time, and seals them under its own key. Only then
//! does it take the snapshot. A log may always be ahead of its machine, so what was fetched before an
//! interruption, or for an earlier snapshot, is never fetched again.

use std::sync::Arc;

use bytes::Bytes;
use openraft::raft::SnapshotResponse;
use pheme_storage::{Item, Offset, ReadLimit};

use crate::NodeId;
use crate::host::Host;
use crate::identity::CopyId;
use crate::limits::CATCH_UP_READ_BYTES;
use crate::node::Node;
use crate::peer::{Lane, ToCopy};
use crate::raft::{Snapshot, SnapshotMeta, Types, Vote};

pub(crate) async fn install(
    node: &Arc<Node>,
    host: &Host,
    copy: CopyId,
    vote: Vote,
    meta: SnapshotMeta,
    state: Bytes,
) -> Option<SnapshotResponse<Types>> {
    let _only_one = host.changing.lock().await;
    let replica = &host.replica;
    let is_news = meta.last_log_id > replica.last_applied();
    let wanted = if is_news { replica.machine.logs_of(&state).ok()? } else { Vec::new() };
    if is_news {
        tracing::info!(group = replica.group, from = %NodeId::of(vote.leader_id.node_id), "catching up from a snapshot");
    }
    for wanted in wanted {
        host.raft_of(copy)?;
        let log = replica.logs.open(wanted.number, wanted.rolling);
        let mut from = log.end().max(wanted.offsets.start);
        while from < wanted.offsets.end {
            node.store.logs().wait_for_room().await.ok()?;
            if !node.store.has_room() {
                return None;
            }
            let read = ToCopy::ReadLog { number: wanted.number, from };
            let items: Vec<Item> =
                node.call_copy(replica.group, vote.leader_id.node_id, Lane::Calls, read).await.ok()?;
            host.raft_of(copy)?;
            // Nothing more means that the rest has since been trimmed, compacted or deleted.
            from = items.last().map_or(wanted.offsets.end, |item| item.span.last().next());
            items
                .into_iter()
                .take_while(|item| item.span.first() < wanted.offsets.end)
                .for_each(|item| log.append(item));
        }
    }
    host.raft_of(copy)?.install_full_snapshot(vote, Snapshot { meta, snapshot: state }).await.ok()
}

pub(crate) async fn read_log(
    node: &Node,
    host: &Host,
    copy: CopyId,
    number: u64,
    from: Offset,
) -> Option<Vec<Item>> {
    let limit = ReadLimit { max_bytes: CATCH_UP_READ_BYTES, at_least_one: true };
    let items = match host.replica.logs.find(number) {
        Some(log) => log.read(from, limit).await.inspect_err(|error| node.note_read_failure(error)).ok()?,
        None => Vec::new(),
    };
    // A copy that was dropped meanwhile has empty logs, which must not pass for the truth.
    host.raft_of(copy).map(|_| items)
}
