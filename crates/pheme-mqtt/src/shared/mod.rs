//! Shared subscriptions, `$share/GROUP/FILTER`: each message goes to one member of the group.
//!
//! A group is part of the replicated state, and belongs to one account. In each topic that could hold its messages
//! it has a private work queue, which the keeper makes and deletes (`upkeep`). Members ask the keeper for as many
//! messages as they have room for, and it leases them and deals them in turn (`dealer`). The member's own node then
//! extends and settles the leases (`member`).
//!
//! A QoS 2 message is first recorded as a flight of the client's session, then its lease is made to last for good,
//! and only then is it sent. The keeper acknowledges that lease once the flight or the session has ended.

mod dealer;
mod member;
mod upkeep;

use std::collections::BTreeMap;

use futures_util::future::join_all;
use pheme_broker::Unavailable;
use pheme_broker::queue::limits::CALL_MAX_MESSAGES;
use pheme_broker::queue::{QueueError, Verdict};

pub(crate) use self::dealer::{Ask, Dealt, Tables, ask};
pub(crate) use self::member::Member;
pub(crate) use self::upkeep::{Made, delete_queues, has_queues, keep_dealing, keep_finishing, keep_sweeping};
use crate::hub::Hub;
use crate::packet::{Fault, Reason};
use crate::state::Lease;

pub(crate) const PREFIX: &str = "$share/";

pub(crate) fn is_shared(filter: &str) -> bool {
    filter.starts_with(PREFIX)
}

/// The part of a filter that topic names are matched against. Of a plain one, that is all.
pub(crate) fn topic_filter(filter: &str) -> &str {
    filter.strip_prefix(PREFIX).map_or(filter, |rest| rest.split_once('/').unwrap_or_default().1)
}

/// Refuses a shared filter that lacks a part.
pub(crate) fn check_filter(filter: &str) -> Result<(), Fault> {
    match filter.strip_prefix(PREFIX).map(|rest| rest.split_once('/').unwrap_or_default()) {
        Some(("" | "+", _) | (_, "")) => Err(Reason::INVALID_FILTER
            .because("a shared subscription is $share/GROUP/FILTER, and a group's name has no wildcard")),
        _ => Ok(()),
    }
}

/// Applies a verdict to leases of any groups, and returns those that no longer held.
pub(crate) async fn settle(
    hub: &Hub,
    leases: &[Lease],
    verdict: Verdict<'_>,
) -> Result<Vec<Lease>, Unavailable> {
    let mut by_queue = BTreeMap::<_, Vec<_>>::new();
    for lease in leases {
        by_queue.entry((lease.group, lease.source.topic_id())).or_default().push(*lease);
    }
    let calls = by_queue.values().flat_map(|leases| leases.chunks(CALL_MAX_MESSAGES));
    let outcomes = join_all(Vec::from_iter(calls.map(|leases| settle_in_queue(hub, leases, verdict)))).await;
    Ok(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// A queue that has gone hands its messages to nobody else, so its leases are as good as held.
async fn settle_in_queue(
    hub: &Hub,
    leases: &[Lease],
    verdict: Verdict<'_>,
) -> Result<Vec<Lease>, Unavailable> {
    let (group, topic_id) = (leases[0].group, leases[0].source.topic_id());
    if hub.broker.topic_by_id(topic_id).is_none() {
        // This node may only have yet to hear of it.
        hub.broker.cluster().catch_up().await?;
    }
    let Some(topic) = hub.broker.topic_by_id(topic_id) else { return Ok(Vec::new()) };
    let receipts = leases.iter().map(|lease| lease.receipt).collect();
    match hub.broker.private_queue(topic, group).settle(receipts, verdict, None).await {
        Ok(mut lost) => {
            lost.sort_unstable();
            Ok(leases.iter().copied().filter(|lease| lost.binary_search(&lease.receipt).is_ok()).collect())
        }
        Err(QueueError::UnknownQueue | QueueError::UnknownTopic) => Ok(Vec::new()),
        Err(_) => Err(Unavailable),
    }
}
