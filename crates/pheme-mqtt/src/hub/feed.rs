//! Reading each mapped partition once for all of this node's subscribers.

use std::collections::BTreeMap;
use std::sync::Arc;

use pheme_broker::ReadError;
use tokio::task::{AbortHandle, JoinSet, yield_now};
use tokio::time::sleep;

use super::Hub;
use crate::limits::{RETRY_DELAY, TURN_MATCHES};
use crate::state::Source;

pub(super) async fn keep_feeding(hub: Arc<Hub>) {
    let (mut tasks, mut running) = (JoinSet::new(), BTreeMap::<Source, AbortHandle>::new());
    let mut mappings = hub.mapping.subscribe();
    hub.refresh();
    while mappings.changed().await.is_ok() {
        let mapping = mappings.borrow_and_update().clone();
        let is_over = |source: &Source, task: &mut AbortHandle| {
            task.is_finished() || !mapping.partitions.contains_key(source)
        };
        running.extract_if(.., is_over).for_each(|(_, task)| task.abort());
        while tasks.try_join_next().is_some() {}
        for &source in mapping.partitions.keys() {
            running.entry(source).or_insert_with(|| tasks.spawn(feed(hub.clone(), source)));
        }
    }
}

/// Runs until the source is no longer mapped.
async fn feed(hub: Arc<Hub>, source: Source) -> Option<()> {
    let mut work = 0;
    loop {
        let mapped = hub.mapping().partitions.get(&source)?.clone();
        let (position, bell, is_wanted) = {
            let live = hub.live.lock();
            let feed = live.feeds.get(&source)?;
            (feed.position, feed.bell.clone(), !live.subscriptions.is_empty())
        };
        let Some(from) = position else {
            // No subscription could match here yet, but a new route may change that.
            match is_wanted {
                false => bell.notified().await,
                true => match hub.broker.bounds_at_leader(mapped.partition).await {
                    Ok(bounds) => drop(hub.live.lock().start_feed(source, bounds.end)),
                    Err(_) => sleep(RETRY_DELAY).await,
                },
            }
            continue;
        };
        match hub.read(&mapped, from).await {
            Ok(chunk) if chunk.next == from => {
                work = 0;
                hub.broker.wait_for_records(&[(mapped.partition, from)]).await;
            }
            Ok(chunk) => {
                let chunk = Arc::new(chunk);
                work +=
                    hub.live.lock().hand_out(source, from, &mapped.target, &chunk).max(chunk.messages.len());
                if work >= TURN_MATCHES {
                    work = 0;
                    yield_now().await;
                }
            }
            Err(ReadError::OutOfRange(bounds)) => {
                hub.live.lock().skip(source, from, from.clamp(bounds.start, bounds.end))
            }
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}
