//! Reading and committing as a member.

use std::future::pending;

use axum::http::StatusCode;
use axum::response::Response;
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Take, assigned};
use pheme_client::api::content::Each;
use pheme_client::api::groups::{Offsets, Poll, Polled, Position};
use serde::Serialize;

use super::{as_member, check_reading, given_positions, shown_positions};
use crate::extract::{Change, Path};
use crate::limits::{PAGE_DEFAULT_MESSAGES, PAGE_MAX_MESSAGES};
use crate::long_poll::LongPoll;
use crate::problem::Problem;
use crate::reply::{json_with_capacity, message_json, page_max_bytes};

/// Roughly what JSON adds to a message, apart from its topic's name.
const DELIVERY_OVERHEAD_BYTES: usize = 128;

/// A [`Polled`] that borrows its messages.
#[derive(Serialize)]
struct PolledView<M> {
    messages: M,
    next: Vec<Position>,
}

#[derive(Serialize)]
struct DeliveryView<'a, M> {
    topic: &'a str,
    message: M,
}

/// Read from the partitions that a member owns
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/members/{member_id}/poll",
    request_body = Poll,
    responses((status = OK, description = "Messages, or none if all partitions are at their end", body = Polled))
)]
pub(super) async fn poll(
    Path(path): Path<(String, String)>,
    Change { caller, body, once, share }: Change<Poll>,
) -> Result<Response, Problem> {
    let Poll { commit: done, from, topic, partition, at_most_once, max_messages, wait_ms } = body;
    let member = as_member(&caller, &path);
    check_reading(&caller, member.group, [])?;
    let max_messages = max_messages.unwrap_or(PAGE_DEFAULT_MESSAGES);
    if !(1..=PAGE_MAX_MESSAGES).contains(&max_messages) {
        return Err(Problem::invalid(format!("max_messages must be from 1 to {PAGE_MAX_MESSAGES}")));
    }
    if partition.is_some() && topic.is_none() {
        return Err(Problem::invalid("a partition needs its topic"));
    }
    let take = Take { max_messages: max_messages as usize, max_bytes: page_max_bytes() };
    let from = given_positions(from);
    let request =
        assigned::Poll { commit: given_positions(done), from, topic, partition, at_most_once, take };

    let long_poll = LongPoll::new(&caller, wait_ms)?;
    let permit = |topic: &str| {
        long_poll.check_login()?;
        caller.check(Action::Read, Resource::Group(member.group))?;
        caller.check(Action::Read, Resource::Topic(topic))
    };
    let patience = async {
        drop(share);
        let _ = long_poll.wait(pending::<()>()).await;
    };
    let assigned::Polled { runs, next } =
        caller.broker.poll_group(member, request, patience, permit, once).await?;

    let all = || {
        runs.iter()
            .flat_map(|(topic, partition, run)| run.iter().map(move |message| (topic, *partition, message)))
    };
    let size_bytes = all().map(|(topic, _, message)| DELIVERY_OVERHEAD_BYTES + topic.len() + message.bytes());
    let messages = Each(|| {
        all().map(|(topic, partition, message)| DeliveryView {
            topic,
            message: message_json(partition, message),
        })
    });
    Ok(json_with_capacity(&PolledView { messages, next: shown_positions(next) }, size_bytes.sum()))
}

/// Commit offsets: all of them, or none if the member does not own one of their partitions
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/members/{member_id}/commit",
    request_body = Offsets,
    responses((status = NO_CONTENT, description = "They are durable"))
)]
pub(super) async fn commit(
    Path(path): Path<(String, String)>,
    Change { caller, body, once, .. }: Change<Offsets>,
) -> Result<StatusCode, Problem> {
    let member = as_member(&caller, &path);
    check_reading(&caller, member.group, body.offsets.iter().map(|position| &position.topic))?;
    caller.broker.commit_as_member(member, given_positions(body.offsets), once).await?;
    Ok(StatusCode::NO_CONTENT)
}
