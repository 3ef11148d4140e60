//! Giving back the disk of messages that have been released or cancelled, have expired, or that a layer has let go.
//!
//! Each copy sweeps its own inner logs, going by the commands that it has applied. Those are
//! committed, so no later leader can need what they let go.

use std::collections::BTreeMap;
use std::sync::Arc;

use pheme_cluster::Group;
use pheme_storage::{Item, Log, StorageError};
use prost::Message;
use tokio::time::sleep;

use super::limits::{ROUNDS_PER_SWEEP, SEGMENT_BYTES};
use super::{Held, is_expired};
use crate::broker::Core;
use crate::layer::Slot;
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
            let outcomes = [
                sweep_shard(&core, shard).await,
                sweep_layers(&core, shard).await,
                drop_expired(&core, shard, &mut before, &mut stops).await,
            ];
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
    let bytes = bytes_of(&held.log, Offset(0)..end)?;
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
    let is_dense = count * 10 >= (end.0 - first.0) as u64 * 9 && bytes_of(&log, first..end)? >= SEGMENT_BYTES;
    if !is_dense {
        keep_only(core, &log, kept, end)?;
    }
    log.set_note(Swept { end: end.0, count, released_bytes }.encode_to_vec().into());
    Ok(())
}

/// Rewrites a log with only these offsets, which ascend, before `end`. Blocks.
fn keep_only(core: &Core, log: &Log, kept: Vec<Offset>, end: Offset) -> Result<(), StorageError> {
    let mut kept = kept.into_iter().peekable();
    let filter = |item: Item| {
        while kept.next_if(|&offset| offset < item.span.first()).is_some() {}
        if kept.peek().is_none_or(|&next| next > item.span.last()) {
            return Ok(None);
        }
        thinned(&item, |record| {
            while kept.next_if(|&offset| offset < offset_of(&item, record)).is_some() {}
            kept.peek() == Some(&offset_of(&item, record))
        })
    };
    log.rewrite(end, filter, || core.cluster.checkpoint_blocking())
}

/// A layer's log as the last look at it left it. Kept as the log's note.
#[derive(Message)]
struct LayerSwept {
    #[prost(int64, tag = 1)]
    end: i64,
    #[prost(uint64, tag = 2)]
    count: u64,
    #[prost(uint64, tag = 3)]
    bytes: u64,
    #[prost(uint64, tag = 4)]
    references: u64,
}

/// Looks at each layer's log that has doubled, or lost half of its references, since the last look.
async fn sweep_layers(core: &Arc<Core>, shard: &Group<Shard>) -> Result<(), StorageError> {
    let numbers: Vec<_> = shard.machine().layers.keys().copied().collect();
    for number in numbers {
        let size =
            |slot: &Slot| Some((slot.log.clone()?, slot.end, slot.layer.as_ref()?.reference_count() as u64));
        let Some((log, end, references)) = size(&shard.machine().layers[&number]) else { continue };
        let last = LayerSwept::decode(log.note()).unwrap_or_default();
        let is_halved = 2 * references < last.references;
        if end.0 == last.end && !is_halved {
            continue;
        }
        let bytes = log.on_disk(move |log| bytes_of(log, Offset(0)..end)).await?;
        if !is_halved && bytes < 2 * last.bytes + SWEEP_MIN_BYTES {
            continue;
        }
        let view = |slot: &Slot| Some((slot.log.clone()?, slot.end, slot.layer.as_ref()?.references()));
        let Some((log, end, list)) = view(&shard.machine().layers[&number]) else { continue };
        let sweeping = core.clone();
        let sweep = move || {
            let mut kept = list();
            kept.sort_unstable();
            kept.dedup();
            let count = kept.len() as u64;
            log.trim(kept.first().copied().unwrap_or(end));
            if count > 0 && count < last.count.saturating_add_signed(end.0 - last.end) {
                keep_only(&sweeping, &log, kept, end)?;
            }
            let bytes = if count > 0 { bytes_of(&log, Offset(0)..end)? } else { 0 };
            log.set_note(LayerSwept { end: end.0, count, bytes, references }.encode_to_vec().into());
            Ok(())
        };
        core.cluster.store().io().run(sweep).await?;
    }
    Ok(())
}

fn bytes_of(log: &Log, offsets: std::ops::Range<Offset>) -> Result<u64, StorageError> {
    Ok(log.summarise(offsets)?.map_or(0, |span| span.bytes()))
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
