//! Background work: retention, compaction, forgetting producers, and giving disk back.

mod compaction;
pub(crate) mod retention;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use pheme_storage::{Log, StorageError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::retention::Checked;
use crate::broker::Core;
use crate::limits::PRODUCER_IDLE_MAX;
use crate::shard::{Action, Trim};
use crate::{Bounds, Partition, Topic};

/// A checkpoint just to give disk back is taken at most once in this many rounds.
const ROUNDS_PER_RECLAIM: u32 = 10;
/// And after a pause of this many times as long as the last took, since the state may be large.
const PAUSE_PER_RECLAIM: u32 = 30;
const FORGET_PRODUCERS_EVERY: Duration = Duration::from_secs(10 * 60);
/// A log that could not be cleaned, most likely because it is damaged, is left alone this long.
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub(crate) fn start(core: &Arc<Core>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    tasks.spawn(keep_tidy(core.clone()));
    // On its own, since a pass over a large log takes minutes.
    tasks.spawn(keep_compacting(core.clone()));
    tasks
}

async fn keep_tidy(core: Arc<Core>) {
    let mut tidier = Tidier { core: &core, checked: HashMap::new(), failures: Failures::default() };
    let (mut next_reclaim, mut next_forget) = (Instant::now(), Instant::now());
    loop {
        sleep(core.options.maintenance_interval).await;
        let round = async {
            let (measured, store) = (core.clone(), core.cluster.store());
            store.io().run(move || measured.cluster.store().measure_room()).await?;
            // A caller that went away may have left its change half delivered.
            if core.catalog.serving_term().is_some() {
                // It fails while any shard is between leaders, and the others' retention must go on.
                let _ = core.deliver_topic_changes().await;
            }
            tidier.apply_retention().await?;
            if Instant::now() >= next_forget {
                next_forget = Instant::now() + FORGET_PRODUCERS_EVERY;
                tidier.forget_producers().await?;
            }
            if store.logs().has_garbage() && (Instant::now() >= next_reclaim || !store.has_room()) {
                let started = Instant::now();
                core.cluster.checkpoint().await?;
                let pause = core.options.maintenance_interval * ROUNDS_PER_RECLAIM;
                next_reclaim = Instant::now() + pause.max(started.elapsed() * PAUSE_PER_RECLAIM);
            }
            Ok::<_, Box<dyn std::error::Error>>(())
        };
        if let Err(error) = round.await {
            tracing::warn!(%error, "could not apply retention");
        }
    }
}

struct Tidier<'a> {
    core: &'a Core,
    checked: HashMap<Partition, Checked>,
    failures: Failures,
}

impl Tidier<'_> {
    async fn apply_retention(&mut self) -> Result<(), crate::Unavailable> {
        let core = self.core;
        let mut before = std::mem::take(&mut self.checked);
        let mut trims = Vec::new();
        for (topic, partition, bounds, log) in written(core, |topic| topic.config.retention() != (None, None))
        {
            let shard = core.shards.of(partition);
            let Some(term) = shard.serving_term() else { continue };
            let (policy, now) = (topic.config.retention(), core.options.clock.now());
            let mut checked = before.remove(&partition);
            if checked.is_none_or(|checked| checked.is_stale(policy, &log, bounds, now))
                && self.failures.allows(partition)
            {
                let outcome = log.on_disk(move |log| retention::check(policy, log, bounds, now)).await;
                checked = self.failures.note(&topic, partition, outcome);
            }
            // A copy that was dropped during the look seems empty, and must not have the others trimmed to match.
            let Some(checked) = checked.filter(|_| shard.serving_term() == Some(term)) else { continue };
            if checked.start > bounds.start {
                let trim = Trim { target: partition.into(), start: checked.start.0, expired_end: 0 };
                trims.push(shard.propose_with(
                    &Action::Trim(trim).into(),
                    bytes::Bytes::new(),
                    None,
                    Some(term),
                ));
            }
            self.checked.insert(partition, checked);
        }
        try_join_all(trims).await.map(drop)
    }

    async fn forget_producers(&self) -> Result<(), crate::Unavailable> {
        let since = self.core.options.clock.now().minus(PRODUCER_IDLE_MAX);
        for shard in self.core.shards.all() {
            if shard.serving_term().is_some() && shard.machine().has_producer_silent_since(since) {
                shard.propose(&Action::ForgetProducers(since.0).into()).await?;
            }
        }
        Ok(())
    }
}

async fn keep_compacting(core: Arc<Core>) {
    let mut failures = Failures::default();
    loop {
        sleep(core.options.maintenance_interval).await;
        let mut logs: Vec<_> = written(&core, |topic| topic.config.compacts()).collect();
        logs.retain(|(_, partition, ..)| failures.allows(*partition));
        for (_, partition, bounds, _) in &mut logs {
            // A job must not be replaced by a later one before a queue has finished with it.
            let owed = core.shards.of(*partition).machine().first_owed(&(*partition).into());
            bounds.end = owed.map_or(bounds.end, |owed| owed.min(bounds.end));
        }
        if logs.is_empty() {
            continue;
        }
        let compacting = core.clone();
        let compact = move |(topic, partition, bounds, log): (Arc<Topic>, _, _, _)| {
            let outcome = compaction::compact(&compacting, &topic.config, partition, &log, bounds);
            let outcome = outcome.inspect_err(|error| compacting.cluster.note_read_failure(error));
            (topic, partition, outcome)
        };
        let outcomes = core
            .cluster
            .store()
            .io()
            .run(move || Ok(logs.into_iter().map(compact).collect::<Vec<_>>()))
            .await;
        for (topic, partition, outcome) in outcomes.unwrap_or_default() {
            failures.note(&topic, partition, outcome);
        }
    }
}

/// This node's copies of the partitions that have been written to, of the topics that `wanted` accepts.
fn written(
    core: &Core,
    wanted: impl Fn(&Topic) -> bool,
) -> impl Iterator<Item = (Arc<Topic>, Partition, Bounds, Log)> + '_ {
    let topics: Vec<_> = core.catalog.machine().topics().filter(|topic| wanted(topic)).cloned().collect();
    topics.into_iter().flat_map(move |topic| {
        let partitions: Vec<_> = topic.partitions().collect();
        partitions.into_iter().filter_map(move |partition| {
            let shard = core.shards.of(partition).machine();
            let state = shard.partition(partition).ok()??;
            Some((topic.clone(), partition, state.bounds, state.log.clone()))
        })
    })
}

/// When each log that failed may be tried again.
#[derive(Default)]
struct Failures(HashMap<Partition, Instant>);

impl Failures {
    fn allows(&self, partition: Partition) -> bool {
        self.0.get(&partition).is_none_or(|&retry| Instant::now() >= retry)
    }

    fn note<T>(
        &mut self,
        topic: &Topic,
        partition: Partition,
        outcome: Result<T, StorageError>,
    ) -> Option<T> {
        if let Err(error) = &outcome
            && !matches!(error, StorageError::Closed)
        {
            tracing::error!(topic = ?topic.name, partition = partition.index(), %error, "cannot clean a partition");
            self.0.retain(|_, retry| *retry > Instant::now());
            self.0.insert(partition, Instant::now() + RETRY_AFTER);
        }
        outcome.ok()
    }
}
