//! Giving back the disk of messages that have been released or cancelled, or have expired.
//!
//! Each copy sweeps its own logs of held messages, going by the commands that it has applied. Those are
//! committed, so no later leader can need what they let go.

use std::collections::BTreeMap;
use std::sync::Arc;

use pheme_cluster::Group;
use pheme_storage::{Log, StorageError};
use prost::Message;
use tokio::time::sleep;

use super::limits::{ROUNDS_PER_SWEEP, SEGMENT_BYTES};
use super::{Held, is_expired};
use crate::broker::Core;
use crate::lookup::{offset_of, thinned};
use crate::shard::{Action, Shard, Trim};
use crate::{Offset, Partition, Timestamp};

/// A log with less than this is left alone.
const SWEEP_MIN_BYTES: u64 = 256 << 10;

/// A log of held messages as its last sweep left it. Kept as the log's note.
#[derive(Message)]
struct Swept {
    #[prost(int64, tag = 1)]
    end: i64,
    #[prost(uint64, tag = 2)]
    count: u64,
    #[prost(uint64, tag = 3)]
    released_bytes: u64,
}

/// Where a partition's expired records were last found to end, and when that may move, if ever.
type Stops = BTreeMap<Partition, (Offset, Option<Timestamp>)>;

pub(super) async fn keep_reclaiming(core: Arc<Core>) {
    let mut stops = Stops::new();
    loop {
        sleep(core.options.maintenance_interval * ROUNDS_PER_SWEEP).await;
        let mut before = std::mem::take(&mut stops);
        for shard in core.shards.all() {
            let outcomes =
                [sweep_shard(&core, shard).await, drop_expired(&core, shard, &mut before, &mut stops).await];
            for error in outcomes
                .into_iter()
                .filter_map(Result::err)
                .filter(|error| !matches!(error, StorageError::Closed))
            {
                tracing::error!(%error, "cannot give back the disk of released or expired messages");
                core.cluster.note_read_failure(&error);
            }
        }
    }
}

async fn sweep_shard(core: &Arc<Core>, shard: &Group<Shard>) -> Result<(), StorageError> {
    let has_waste = |(_, held): &(Partition, &Held)| !held.due.is_empty() && waste(held).0 > 0;
    let partitions: Vec<_> =
        shard.machine().all_held().filter(has_waste).map(|(partition, _)| partition).collect();
    let mut outcome = Ok(());
    for partition in partitions {
        let Some(held) = shard.machine().held(partition).cloned() else { continue };
        let sweeping = core.clone();
        outcome = outcome.and(core.cluster.store().io().run(move || sweep(&sweeping, held)).await);
    }
    outcome
}

/// The records that have gone since the last sweep, and the size of those that were released.
fn waste(held: &Held) -> (u64, u64) {
    let last = Swept::decode(held.log.note()).unwrap_or_default();
    let stored = last.count.saturating_add_signed(held.counts.end - last.end);
    (
        stored.saturating_sub(held.due.len() as u64),
        held.counts.released_bytes.saturating_sub(last.released_bytes),
    )
}

/// Rewrites a log once about half of it is waste, so that sweeping costs no more than writing did. Blocks.
fn sweep(core: &Core, held: Held) -> Result<(), StorageError> {
    let ((gone, released_bytes), count, end) = (waste(&held), held.due.len() as u64, Offset(held.counts.end));
    let bytes_from = |log: &Log, from| Ok(log.summarise(from..end)?.map_or(0, |span| span.bytes()));
    let bytes: u64 = bytes_from(&held.log, Offset(0))?;
    if bytes < SWEEP_MIN_BYTES || (gone < count && released_bytes < bytes / 2) {
        return Ok(());
    }
    let (log, released_bytes) = (held.log.clone(), held.counts.released_bytes);
    let mut kept: Vec<_> = held.due.iter().map(|(_, offset)| offset).collect();
    drop(held);
    kept.sort_unstable();
    let first = kept.first().copied().unwrap_or(end);
    log.trim(first);
    // With one delay for all, messages leave in order, and whole segments go without a rewrite.
    let is_dense = count * 10 >= (end.0 - first.0) as u64 * 9 && bytes_from(&log, first)? >= SEGMENT_BYTES;
    if !is_dense {
        let mut kept = kept.into_iter().peekable();
        let filter = |item: pheme_storage::Item| {
            while kept.next_if(|&offset| offset < item.span.first()).is_some() {}
            if kept.peek().is_none_or(|&next| next > item.span.last()) {
                return Ok(None);
            }
            thinned(&item, |record| {
                while kept.next_if(|&offset| offset < offset_of(&item, record)).is_some() {}
                kept.peek() == Some(&offset_of(&item, record))
            })
        };
        log.rewrite(end, filter, || core.cluster.checkpoint_blocking())?;
    }
    log.set_note(Swept { end: end.0, count, released_bytes }.encode_to_vec().into());
    Ok(())
}

/// Has every copy drop the batches at the start of each log in which all records have expired.
async fn drop_expired(
    core: &Core,
    shard: &Group<Shard>,
    before: &mut Stops,
    stops: &mut Stops,
) -> Result<(), StorageError> {
    let Some(term) = shard.serving_term() else { return Ok(()) };
    let mut candidates = Vec::new();
    for known in shard.machine().topics.values() {
        let expiring = known.partitions.iter().filter(|(_, state)| state.expiring_end > state.first_stored());
        candidates.extend(expiring.filter_map(|(&index, state)| {
            Some((known.topic.partition(index)?, state.log.clone(), state.first_stored(), state.expiring_end))
        }));
    }
    for (partition, log, from, end) in candidates {
        let now = core.options.clock.now();
        if let Some(stop) =
            before.remove(&partition).filter(|&(stop, until)| stop == from && !is_expired(until, now))
        {
            stops.insert(partition, stop);
            continue;
        }
        let first_alive =
            log.on_disk(move |log| log.find(from, |span| !is_expired(span.last_expiry(), now))).await?;
        let stop = first_alive.as_ref().map_or(end, |item| item.span.first().clamp(from, end));
        stops.extend(first_alive.map(|item| (partition, (stop, item.span.last_expiry()))));
        if stop > from {
            let trim = Action::Trim(Trim { target: partition.into(), start: 0, expired_end: stop.0 });
            // The term keeps a copy that was dropped meanwhile, and so seemed empty, from emptying the others.
            let _ = shard.propose_with(&trim.into(), bytes::Bytes::new(), None, Some(term)).await;
        }
    }
    Ok(())
}
