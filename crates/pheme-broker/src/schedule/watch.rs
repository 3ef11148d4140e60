//! Keeping a task on each partition that has messages soon due, while this node leads its shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pheme_cluster::Group;
use pheme_delay::{due_at, is_due};
use pheme_storage::StorageError;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::limits::{LEAD, SCAN_INTERVAL};
use super::{Held, millis, release};
use crate::Partition;
use crate::broker::Core;
use crate::shard::Shard;

/// How a shard's machine tells this node's timer that a partition's next due time has moved up.
#[derive(Default)]
pub(crate) struct Alarms {
    moved_up: BTreeSet<Partition>,
    bell: Arc<Notify>,
}

impl Alarms {
    pub(super) fn ring(&mut self, partition: Option<Partition>) {
        self.moved_up.extend(partition);
        self.bell.notify_one();
    }
}

pub(super) async fn keep_watch(core: Arc<Core>, shard: Group<Shard>) {
    let (bell, mut leadership) = (shard.machine().alarms.bell.clone(), shard.watch_leadership());
    let (mut tasks, mut bells) = (JoinSet::new(), BTreeMap::<Partition, Arc<Notify>>::new());
    let (mut next_scan, mut ended) = (Instant::now(), None);
    loop {
        let is_scan_due = Instant::now() >= next_scan;
        if is_scan_due {
            next_scan = Instant::now() + SCAN_INTERVAL;
        }
        let holds_any = {
            let (mut machine, soon) = (shard.machine(), due_at(millis(core.options.clock.now()), LEAD));
            let mut partitions = std::mem::take(&mut machine.alarms.moved_up);
            // An alarm may have come just as its task ended.
            partitions.extend(ended.take());
            let is_soon = |held: &Held| held.due.next_due().is_some_and(|due| is_due(due, soon));
            if let Some(term) = shard.serving_term() {
                if is_scan_due && machine.held_count > 0 {
                    partitions.extend(
                        machine.all_held().filter(|(_, held)| is_soon(held)).map(|(partition, _)| partition),
                    );
                }
                for partition in partitions {
                    if let Some(bell) = bells.get(&partition) {
                        bell.notify_one();
                    } else if machine.held(partition).is_some_and(is_soon) {
                        let bell = bells.entry(partition).or_default().clone();
                        tasks.spawn(release::run(core.clone(), partition, term, bell));
                    }
                }
            }
            machine.held_count > 0
        };
        tokio::select! {
            biased;
            Some(outcome) = tasks.join_next() => match outcome {
                Ok(partition) => ended = bells.remove_entry(&partition).map(|(partition, _)| partition),
                // Another node can then lead, where going on would hold messages for ever.
                Err(panic) => {
                    let (file, source) = ("delayed messages".to_owned(), Arc::new(std::io::Error::other(panic)));
                    return core.cluster.store().stop(StorageError::Io { action: "release", file, source });
                }
            },
            Ok(()) = leadership.changed() => next_scan = Instant::now(),
            () = bell.notified() => {}
            () = sleep_until(next_scan), if holds_any => {}
        }
    }
}
