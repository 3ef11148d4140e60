//! Following the mapped partitions, to take in retained messages and to copy out what clients are still owed.
//!
//! Each partition is pinned at its cursor, so retention passes nothing that has not been looked at.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use memchr::memmem;
use pheme_broker::batch::{Builder, Compression};
use pheme_broker::route::RETIRING_TIME;
use pheme_broker::{Message, Offset, Partition, PublishError, ReadError, ReadLimit, Unavailable};
use tokio::sync::{Mutex, watch};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::hub::{Dismissal, Hub, each_match};
use crate::limits::{COPY_LAG, COPY_MAX_ENTRIES, RETAINED_SCAN_INTERVAL};
use crate::mapping::{Mapped, Mapping};
use crate::record::{self, Facts};
use crate::shared;
use crate::state::{Action, Copied, CopyOut, Cursor, Reply, Source, State, split_session_name};

const SKIM: ReadLimit = ReadLimit { max_bytes: 2 << 20, at_least_one: true };

/// How far each source has been looked through for retained messages. A stretch with none needs no command.
#[derive(Default)]
pub(crate) struct Scanner(Mutex<BTreeMap<Source, Offset>>);

fn cursor(hub: &Hub, mapped: &Mapped) -> Result<Cursor, Unavailable> {
    let (source, start) = (mapped.partition.into(), mapped.start.0);
    let known = hub.layer.read(|state| state.cursors.get(&source).copied())?.unwrap_or_default();
    Ok(Cursor { source, copied: known.copied.max(start), scanned: known.scanned.max(start) })
}

/// Takes in every retained message of a partition before `end`.
pub(super) async fn scan_retained(hub: &Hub, mapped: &Mapped, end: Offset) -> Result<(), PublishError> {
    loop {
        let mut scanned = hub.scanner.0.lock().await;
        let cursor = cursor(hub, mapped)?;
        let position = scanned.entry(cursor.source).or_default();
        let from = (*position).max(Offset(cursor.scanned));
        *position = from;
        if from >= end {
            return Ok(());
        }
        *position = match skim(hub, mapped.partition, from).await? {
            next if next > from => next,
            _ => {
                let (messages, next) = read(hub, mapped, from).await?;
                let mapping = hub.mapping();
                let records = messages
                    .iter()
                    .filter_map(|message| Some((message, as_retained(&mapping, mapped, message)?)));
                let records: Vec<_> = records.collect();
                if !records.is_empty() {
                    store(hub, Cursor { scanned: next.0, ..cursor }, records).await?;
                }
                next
            }
        };
        let is_done = *position >= end;
        drop(scanned);
        if !is_done {
            yield_now().await;
        }
    }
}

/// The end of the batches from `from` on that plainly have no retained message. That is nearly all, and they are not decoded.
async fn skim(hub: &Hub, partition: Partition, from: Offset) -> Result<Offset, Unavailable> {
    let fetched = match hub.broker.fetch(partition, from, SKIM).await {
        Err(ReadError::OutOfRange(_)) => return Ok(from),
        fetched => fetched.map_err(|_| Unavailable)?,
    };
    let finder = memmem::Finder::new(record::RETAIN);
    let is_clear = |batch: &&pheme_broker::StoredBatch| {
        batch.compression() == Compression::None && finder.find(batch.stored_bytes()).is_none()
    };
    Ok(fetched.batches.iter().take_while(is_clear).last().map_or(from, |batch| batch.last_offset().next()))
}

/// Some messages, and the offset after them, which is past `from`.
async fn read(hub: &Hub, mapped: &Mapped, from: Offset) -> Result<(Vec<Message>, Offset), Unavailable> {
    match hub.read(mapped, from).await {
        Ok(chunk) if chunk.next > from => Ok((chunk.messages, chunk.next)),
        // They were gone before the partition was first pinned.
        Err(ReadError::OutOfRange(bounds)) if bounds.start > from => Ok((Vec::new(), bounds.start)),
        _ => Err(Unavailable),
    }
}

fn copied(message: &Message) -> Copied {
    Copied { offset: message.offset.0, bytes: message.bytes() as u32, ..Copied::default() }
}

fn as_retained(mapping: &Mapping, mapped: &Mapped, message: &Message) -> Option<Copied> {
    let name =
        message.key.as_deref().filter(|name| Facts::of(message).is_retained && mapped.target.admits(name))?;
    let name = str::from_utf8(name).ok()?;
    Some(Copied {
        retained_as: Some(name.to_owned()),
        timestamp: message.timestamp.0,
        is_rerouted: mapping.target_of(name).name != mapped.target.name,
        is_empty: message.value.as_ref().is_none_or(|value| value.is_empty()),
        expires: message.expires.map(|expires| expires.0),
        ..copied(message)
    })
}

async fn store(hub: &Hub, cursor: Cursor, records: Vec<(&Message, Copied)>) -> Result<(), PublishError> {
    let mut batch = Builder::new(Compression::None);
    records.iter().for_each(|(message, _)| record::copy_to(&mut batch, message));
    let batch = if records.is_empty() { bytes::Bytes::new() } else { batch.finish() };
    let records = records.into_iter().map(|(_, record)| record).collect();
    let copy = CopyOut { cursor, records, backlog_max_messages: hub.options.backlog_max_messages };
    let reply = hub.layer.apply_storing(&Action::Copy(copy).into(), batch).await?;
    let Reply::Dropped(dropped) = reply else { unreachable!("a copy is answered as one") };
    for (name, holder) in dropped {
        let (account, client_id) = split_session_name(&name);
        tracing::warn!(
            ?account,
            ?client_id,
            "an MQTT client's backlog passed its bound, so all its state is gone"
        );
        hub.metrics.sessions_dropped.inc();
        if let Some(holder) = holder {
            hub.dismiss(holder, Dismissal::BacklogTooLarge).await;
        }
    }
    Ok(())
}

/// Copies to backlogs what clients are owed of a partition before `end`.
async fn copy_owed(hub: &Hub, mapped: &Mapped, end: Offset) -> Result<(), PublishError> {
    scan_retained(hub, mapped, end).await?;
    let Cursor { source, copied: before, .. } = cursor(hub, mapped)?;
    let cursor_at = |offset: Offset| Cursor { source, copied: offset.0, scanned: offset.0 };
    let first_needed = |state: &State| {
        let may_be_owed = state
            .sessions
            .values()
            .map(|session| &session.record)
            .filter(|record| !record.subscriptions.is_empty());
        may_be_owed
            .map(|record| record.progress.first_needed(source))
            .min()
            .filter(|_| !state.owed.is_empty())
    };
    let mut from = hub.layer.read(first_needed)?.unwrap_or(end).max(Offset(before));
    while from < end {
        let (mut messages, next) = read(hub, mapped, from).await?;
        messages.truncate(messages.partition_point(|message| message.offset < end));
        let (records, cut) = hub.layer.read(|state| owed(state, mapped, &messages))?;
        from = cut.unwrap_or(next.min(end));
        if records.is_empty() { yield_now().await } else { store(hub, cursor_at(from), records).await? }
    }
    if cursor(hub, mapped)?.copied < end.0 { store(hub, cursor_at(end), Vec::new()).await } else { Ok(()) }
}

/// The messages that some client is owed, and where that was cut short if it was too much for one command.
fn owed<'a>(
    state: &State,
    mapped: &Mapped,
    messages: &'a [Message],
) -> (Vec<(&'a Message, Copied)>, Option<Offset>) {
    let (source, mut records, mut count) = (mapped.partition.into(), Vec::<(&Message, Copied)>::new(), 0);
    // In pieces, so that no matching is wasted on what is cut off.
    for piece in messages.chunks((COPY_MAX_ENTRIES / state.sessions.len().max(1)).max(1)) {
        if count >= COPY_MAX_ENTRIES {
            return (records, Some(piece[0].offset));
        }
        let first_new = records.len();
        each_match(
            &state.owed,
            piece,
            |key| mapped.target.admits(key),
            |index, facts, number, subscription| {
                let (message, session) = (&piece[index], &state.sessions[number].record);
                if facts.qos > 0
                    && session.progress.needs(source, message.offset)
                    && subscription.takes(source, message.offset, facts, &session.name)
                {
                    if records.last().is_none_or(|(last, _)| last.offset != message.offset) {
                        records.push((message, copied(message)));
                    }
                    records.last_mut().into_iter().for_each(|(_, record)| record.sessions.push(*number));
                    count += 1;
                }
            },
        );
        for (_, record) in &mut records[first_new..] {
            record.sessions.sort_unstable();
            record.sessions.dedup();
        }
    }
    (records, None)
}

/// Waits until a partition has grown past its position, or the mapping has changed.
async fn wait_for_news(
    hub: &Hub,
    positions: &[(Partition, Offset)],
    mappings: &mut watch::Receiver<Arc<Mapping>>,
) {
    tokio::select! {
        biased;
        _ = mappings.changed() => {}
        () = hub.broker.wait_for_records(positions), if !positions.is_empty() => {}
    }
}

/// Where each partition that can be reached ends.
async fn ends<'a>(hub: &Hub, mapping: &'a Mapping) -> Vec<(&'a Mapped, Offset)> {
    let end = async |mapped: &'a Mapped| {
        Some((mapped, hub.broker.bounds_at_leader(mapped.partition).await.ok()?.end))
    };
    join_all(mapping.partitions.values().map(end).collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

/// A subscription has the scan brought up to date too. This keeps that short.
pub(super) async fn keep_retaining(hub: &Hub) -> Result<(), PublishError> {
    let mut mappings = hub.mapping.subscribe();
    loop {
        let mapping = mappings.borrow_and_update().clone();
        let mut positions = Vec::new();
        for (mapped, end) in ends(hub, &mapping).await {
            positions.extend(scan_retained(hub, mapped, end).await.ok().map(|()| (mapped.partition, end)));
        }
        if positions.len() == mapping.partitions.len() {
            wait_for_news(hub, &positions, &mut mappings).await;
        }
        sleep(RETAINED_SCAN_INTERVAL).await;
    }
}

pub(super) async fn keep_copying(hub: &Hub) -> Result<(), PublishError> {
    let (mut mappings, mut pins) = (hub.mapping.subscribe(), BTreeMap::new());
    loop {
        let mapping = mappings.borrow_and_update().clone();
        forget_unmapped(hub, &mapping).await?;
        pins.retain(|source, _| mapping.partitions.contains_key(source));
        let mut positions = Vec::new();
        for (&source, mapped) in &mapping.partitions {
            let cursor = cursor(hub, mapped)?;
            // A cursor is what lets a later keeper find the pin.
            if !hub.layer.read(|state| state.cursors.contains_key(&source))? {
                store(hub, cursor, Vec::new()).await?;
            }
            positions.push((mapped.partition, Offset(cursor.copied)));
        }
        let moved = positions
            .iter()
            .copied()
            .filter(|&(partition, offset)| pins.get(&partition.into()) != Some(&offset));
        let pin = async |(partition, offset): (Partition, Offset)| {
            hub.broker.pin(partition, Some(offset)).await.ok().map(|()| (partition.into(), offset))
        };
        let pinned = join_all(moved.map(pin).collect::<Vec<_>>()).await;
        let is_pinned = pinned.iter().all(Option::is_some);
        pins.extend(pinned.into_iter().flatten());
        if is_pinned && !mapping.has_retired_routes {
            wait_for_news(hub, &positions, &mut mappings).await;
        }
        let (started, pinnable, mapping) = (hub.now(), mapping, hub.mapping());
        let ends = ends(hub, &mapping).await;
        // A partition that has just been mapped has no pin, and retention does not wait.
        let has_new = |now: &Arc<Mapping>| {
            now.partitions.keys().any(|source| !pinnable.partitions.contains_key(source))
        };
        if timeout(COPY_LAG, mappings.wait_for(has_new)).await.is_ok() {
            continue;
        }
        let mut is_whole = ends.len() == mapping.partitions.len();
        for (mapped, end) in ends {
            is_whole &= shared::has_queues(hub, &mapped.target) && copy_owed(hub, mapped, end).await.is_ok();
        }
        let is_old = |route: &pheme_broker::route::Route| {
            route.retired_at.is_some_and(|at| at <= started.minus(RETIRING_TIME).0)
        };
        if is_whole && mapping.has_retired_routes && hub.broker.routes().iter().any(is_old) {
            hub.broker.forget_retired_routes().await.map_err(|_| Unavailable)?;
        }
    }
}

async fn forget_unmapped(hub: &Hub, mapping: &Mapping) -> Result<(), PublishError> {
    let is_unmapped = |source: &Source| !mapping.partitions.contains_key(source);
    let unmapped: Vec<_> =
        hub.layer.read(|state| state.cursors.keys().copied().filter(is_unmapped).collect())?;
    if unmapped.is_empty() {
        return Ok(());
    }
    // This node may only have yet to hear of them.
    hub.broker.cluster().catch_up().await?;
    hub.refresh();
    for source in unmapped.into_iter().filter(|source| !hub.mapping().partitions.contains_key(source)) {
        if let Some(topic) = hub.broker.topic_by_id(source.topic_id())
            && let Some(partition) = topic.partition(source.index)
        {
            if source.index == 0 {
                shared::delete_queues(hub, &topic).await?;
            }
            hub.broker.pin(partition, None).await?;
        }
        hub.layer.propose(&Action::Forget(source).into()).await?;
        hub.scanner.0.lock().await.remove(&source);
    }
    Ok(())
}
