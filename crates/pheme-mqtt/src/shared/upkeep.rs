//! At the keeper: giving each group a queue in each topic that it needs, bounding those, and deleting the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use pheme_broker::queue::{Change, Lag, QueueError, Selection, Verdict};
use pheme_broker::{Partition, PublishError, Topic, TopicId, Unavailable};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::dealer::Dealer;
use super::{settle, topic_filter};
use crate::hub::Hub;
use crate::keeper::until;
use crate::limits::{
    DEAL_MAX_MESSAGES, RETRY_DELAY, SHARED_BACKLOG_MAX_AGE, SHARED_BACKLOG_MAX_BYTES, SHARED_LEASE,
    SHARED_SWEEP_INTERVAL,
};
use crate::mapping::{Mapping, Target};
use crate::state::{Action, Group, State, marked, split_session_name};
use crate::trie;

/// The groups and topics whose queues this keeper has made.
#[derive(Default)]
pub(crate) struct Made(Mutex<BTreeSet<(u64, TopicId)>>);

fn reads(group: &Group, target: &Target) -> bool {
    target.may_match(topic_filter(group.filter()))
}

/// Each mapped topic, once.
fn topics(mapping: &Mapping) -> impl Iterator<Item = (&Arc<Topic>, &Target)> {
    let firsts = mapping.partitions.values().filter(|mapped| mapped.partition.index() == 0);
    firsts.filter_map(|mapped| Some((mapped.target.topic.as_ref()?, &*mapped.target)))
}

/// All groups, and a number that changes when they do.
fn groups(hub: &Hub) -> Result<(Vec<Arc<Group>>, u64), Unavailable> {
    hub.layer.read(|state| (state.groups.iter().cloned().collect(), state.groups.version))
}

async fn until_groups_change(hub: &Hub, seen: u64) -> Result<(), PublishError> {
    until(hub, |state| (state.groups.version != seen).then_some(())).await
}

/// Whether every group that needs a queue in a target's topic has one. Until then, the keeper's pin must stay.
pub(crate) fn has_queues(hub: &Hub, target: &Target) -> bool {
    let (Ok((groups, _)), Some(topic)) = (groups(hub), &target.topic) else { return false };
    let made = hub.queues_made.0.lock();
    groups.iter().all(|group| made.contains(&(group.number, topic.id)) || !reads(group, target))
}

/// Sends the waiting members to the next keeper when this one stops.
struct Shift<'a>(&'a Hub);

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        self.0.tables.0.lock().clear();
        self.0.queues_made.0.lock().clear();
    }
}

/// Runs a dealer for each group in each topic that it reads.
pub(crate) async fn keep_dealing(hub: &Arc<Hub>) -> Result<(), PublishError> {
    let (_shift, mut mappings) = (Shift(hub), hub.mapping.subscribe());
    let (mut tasks, mut running) = (JoinSet::new(), BTreeMap::<_, AbortHandle>::new());
    loop {
        let (mapping, (groups, version)) = (mappings.borrow_and_update().clone(), groups(hub)?);
        let mut earlier = std::mem::take(&mut running);
        {
            let mut tables = hub.tables.0.lock();
            let mut earlier_tables = std::mem::take(&mut *tables);
            for group in groups {
                let table = earlier_tables.remove(&group.number).unwrap_or_default();
                for (topic, _) in topics(&mapping).filter(|(_, target)| reads(&group, target)) {
                    let start = || {
                        let queue = hub.broker.private_queue(topic.clone(), group.number);
                        let (hub, table, topic) = (hub.clone(), table.clone(), topic.clone());
                        tasks.spawn(open(
                            Dealer { hub, table, group: group.number, topic, queue },
                            group.clone(),
                        ))
                    };
                    let place = (group.number, topic.id);
                    running.insert(place, earlier.remove(&place).unwrap_or_else(start));
                }
                tables.insert(group.number, table);
            }
        }
        earlier.into_values().for_each(|task| task.abort());
        hub.queues_made.0.lock().retain(|place| running.contains_key(place));
        while tasks.try_join_next().is_some() {}
        tokio::select! {
            _ = mappings.changed() => {}
            changed = until_groups_change(hub, version) => changed?,
        }
    }
}

/// Makes a dealer's queue unless it exists, and deals.
async fn open(dealer: Dealer, group: Arc<Group>) {
    let (Dealer { hub, topic, queue, .. }, filter) = (&dealer, topic_filter(group.filter()));
    let mut routes = hub.broker.routes();
    routes.retain(|route| route.topic == topic.name && trie::overlap(&route.filter, filter));
    // Where a route began to lead after the group was made, all that came under that route is the group's.
    let start = |partition: Partition| {
        let by_route = || routes.iter().map(|route| route.start(partition)).min();
        marked(&group.starts, partition.into()).or_else(by_route).unwrap_or_default().0
    };
    let selection =
        Selection { key_filter: filter.to_owned(), starts: topic.partitions().map(start).collect() };
    let change = Change {
        lease_ms: Some(SHARED_LEASE.as_millis() as u64),
        max_attempts: Some(0),
        backoff_ms: Some(0),
        ..Change::default()
    };
    while queue.make_private(change.clone(), selection.clone()).await.is_err() {
        sleep(RETRY_DELAY).await;
    }
    hub.queues_made.0.lock().insert((group.number, topic.id));
    dealer.run().await;
}

/// Keeps the queues from holding back retention without end. While there are none, it sleeps.
pub(crate) async fn keep_sweeping(hub: &Hub) -> Result<(), PublishError> {
    let mut last_version = None;
    loop {
        let (mapping, (groups, version)) = (hub.mapping(), groups(hub)?);
        // A queue may still be in the making when its group goes, so it takes a second sweep to be sure.
        let mut is_quiet = groups.is_empty() && last_version.replace(version) == Some(version);
        for (topic, _) in topics(&mapping) {
            is_quiet &= sweep(hub, topic).await == Ok(0);
        }
        hub.tables.0.lock().values().for_each(|table| table.tidy());
        if is_quiet {
            until_groups_change(hub, version).await?;
        }
        let _ = timeout(SHARED_SWEEP_INTERVAL, until_groups_change(hub, version)).await;
        // Groups may come and go much faster than topics should be swept.
        sleep(SHARED_SWEEP_INTERVAL / 10).await;
    }
}

fn lag(hub: &Hub) -> Lag {
    let max_bytes = hub.options.shared_backlog_max_bytes.unwrap_or(SHARED_BACKLOG_MAX_BYTES);
    Lag { max_bytes, max_age: SHARED_BACKLOG_MAX_AGE }
}

/// Bounds a topic's queues and deletes those that no group needs. Returns how many there were.
async fn sweep(hub: &Hub, topic: &Arc<Topic>) -> Result<usize, QueueError> {
    let found = hub.broker.bound_private_queues(topic, lag(hub)).await?;
    if found.all.is_empty() {
        return Ok(0);
    }
    // Read after the queues, so that none is newer than these.
    let groups = BTreeMap::from_iter(groups(hub)?.0.into_iter().map(|group| (group.number, group)));
    for group in found.shed.iter().filter_map(|number| groups.get(number)) {
        report_loss(hub, group, topic, "it fell too far behind");
    }
    let unneeded = || {
        let mapping = hub.mapping();
        let target = topics(&mapping).find(|(mapped, _)| mapped.id == topic.id).map(|(_, target)| target);
        let is_needed =
            |number: &u64| groups.get(number).zip(target).is_some_and(|(group, to)| reads(group, to));
        Vec::from_iter(found.all.iter().copied().filter(|number| !is_needed(number)))
    };
    if unneeded().iter().any(|number| groups.contains_key(number)) {
        // This node may only have yet to hear of their route.
        hub.broker.cluster().catch_up().await?;
        hub.refresh();
    }
    for number in unneeded() {
        let queue = hub.broker.private_queue(topic.clone(), number);
        if let Some(group) = groups.get(&number)
            && queue.status().await?.counts.ready > 0
        {
            report_loss(hub, group, topic, "the route to that topic was removed");
        }
        queue.delete(None).await?;
    }
    Ok(found.all.len())
}

/// Deletes the queues of a topic that is no longer mapped.
pub(crate) async fn delete_queues(hub: &Hub, topic: &Arc<Topic>) -> Result<(), Unavailable> {
    sweep(hub, topic).await.map(drop).map_err(|_| Unavailable)
}

fn report_loss(hub: &Hub, group: &Group, topic: &Topic, cause: &str) {
    let (account, filter) = split_session_name(&group.name);
    tracing::warn!(?account, ?filter, topic = ?topic.name, cause, "a shared subscription has lost backlog");
    hub.metrics.shared_backlogs_dropped.inc();
}

/// Acknowledges the QoS 2 messages that sessions are done with.
pub(crate) async fn keep_finishing(hub: &Hub) -> Result<(), PublishError> {
    loop {
        let first = |state: &State| {
            let (numbers, leases): (Vec<u64>, Vec<_>) = state
                .groups
                .finished
                .iter()
                .take(DEAL_MAX_MESSAGES)
                .map(|(&number, &lease)| (number, lease))
                .unzip();
            Some((*numbers.last()?, leases))
        };
        let (last, leases) = until(hub, first).await?;
        settle(hub, &leases, Verdict::Acknowledge).await?;
        hub.layer.propose(&Action::Acknowledged(last).into()).await?;
    }
}
