//! Ending leases and back-offs on time. With no deadline, it sleeps.

use std::sync::Arc;

use bytes::Bytes;
use pheme_delay::{Millis, is_due};
use tokio::time::{sleep, timeout};

use super::leader::{propose, until_leading};
use super::limits::{ASK_AGAIN_AFTER, SLEEP_MAX};
use super::state::Order;
use crate::broker::Core;

pub(super) async fn keep_time(core: Arc<Core>, index: u16) {
    let shard = core.shards.at(index);
    let alarms = shard.machine().queues.alarms.clone();
    loop {
        let first = shard.machine().queues.tally.deadlines.next_due();
        let now = Millis(core.options.clock.now().0);
        match first {
            None => alarms.timer.notified().await,
            Some(due) if !is_due(due, now) => {
                let _ = timeout(due.since(now).min(SLEEP_MAX), alarms.timer.notified()).await;
            }
            Some(_) => {
                let term = until_leading(&core, shard).await;
                if propose(shard, Order::Tick(()), Bytes::new(), None, Some(term)).await.is_err() {
                    sleep(ASK_AGAIN_AFTER).await;
                }
            }
        }
    }
}
