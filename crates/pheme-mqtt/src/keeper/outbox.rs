//! Carrying wills, and QoS 2 messages for other shards, to their topics: once each, in order.

use std::collections::BTreeMap;

use pheme_broker::{PublishError, Unavailable, access};

use super::until;
use crate::hub::{Hub, check_permission};
use crate::limits::OUTBOX_ROUND;
use crate::record::Letter;
use crate::state::{Action, Deliver, Reply, State};

pub(super) async fn keep_posting(hub: &Hub) -> Result<(), PublishError> {
    loop {
        let first = |state: &State| {
            Vec::from_iter(
                state.outbox.iter().take(OUTBOX_ROUND).map(|(&number, letter)| (number, letter.clone())),
            )
        };
        let letters = until(hub, |state| Some(first(state)).filter(|letters| !letters.is_empty())).await?;
        let (mut outcomes, mut last_by_shard) = (Vec::new(), BTreeMap::new());
        for (number, letter) in &letters {
            if !is_allowed(hub, letter).await? {
                continue;
            }
            hub.create(hub.mapping().target_of(&letter.name)).await.map_err(|_| Unavailable)?;
            let mapping = hub.mapping();
            let (topic, partition) =
                mapping.target_of(&letter.name).partition_of(&letter.name).ok_or(Unavailable)?;
            let layer = hub.broker.layer_beside::<State>(partition);
            let after = last_by_shard.get(&layer.shard()).copied().unwrap_or(0);
            let command = Action::Deliver(Deliver { number: *number, after }).into();
            match layer.propose_appending(&command, topic, partition, letter.to_batch(hub.now())).await {
                Ok(outcome) => outcomes.push((*number, &letter.name, outcome)),
                Err(error) => {
                    give_up_on(hub, &letter.name, error)?;
                    continue;
                }
            }
            last_by_shard.insert(layer.shard(), *number);
        }
        let mut done = letters.last().map_or(0, |(number, _)| *number);
        for (number, name, outcome) in outcomes {
            match outcome.await {
                Ok(Reply::Stale) => return Err(Unavailable.into()),
                Ok(_) => {}
                // Those after it on its shard were out of turn, so they go again.
                Err(error) => {
                    done = give_up_on(hub, name, error).map(|()| number)?;
                    break;
                }
            }
        }
        hub.layer.propose(&Action::Delivered(done).into()).await?;
    }
}

async fn is_allowed(hub: &Hub, Letter { name, will_of, .. }: &Letter) -> Result<bool, Unavailable> {
    let Some(account) = will_of else { return Ok(true) };
    let may_write = || {
        let principal = hub.broker.access().on_behalf_of(account);
        principal.is_some_and(|principal| {
            check_permission(&principal, access::Action::Write, name, hub.mapping().target_of(name)).is_ok()
        })
    };
    if may_write() {
        return Ok(true);
    }
    // This node may only have yet to hear of the permission.
    hub.broker.cluster().catch_up().await?;
    let is_allowed = may_write();
    if !is_allowed {
        hub.metrics.refusals.inc();
        tracing::warn!(topic = ?name, ?account, "a will was dropped, since its account may no longer publish it");
    }
    Ok(is_allowed)
}

/// Succeeds if trying again would not help.
fn give_up_on(hub: &Hub, name: &str, error: PublishError) -> Result<(), PublishError> {
    if !matches!(
        error,
        PublishError::Timing { .. } | PublishError::TooLarge { .. } | PublishError::Invalid(_)
    ) {
        return Err(error);
    }
    hub.metrics.refusals.inc();
    tracing::warn!(topic = ?name, %error, "a will or QoS 2 message was refused by its topic");
    Ok(())
}

pub(crate) async fn posted(hub: &Hub, number: u64) -> Result<(), PublishError> {
    until(hub, |state| (!state.outbox.contains_key(&number)).then_some(())).await
}
