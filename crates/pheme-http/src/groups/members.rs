//! Joining and leaving a group, subscribing, and watching an assignment.

use std::time::Duration;

use axum::http::StatusCode;
use pheme_broker::assigned;
use pheme_client::api::groups::{Assignment, AssignmentQuery, Joining, Start, SubscriptionChange};

use super::{as_member, check_reading, shown_share};
use crate::extract::{Change, Path, Query};
use crate::limits::LONG_POLL_MAX_MS;
use crate::login::Caller;
use crate::long_poll::LongPoll;
use crate::problem::Problem;
use crate::reply::Json;

/// Join a group, which need not exist
#[utoipa::path(
    post,
    path = "/v1/groups/{group}/members",
    request_body = Joining,
    responses((status = CREATED, description = "The new member", body = Assignment))
)]
pub(super) async fn join(
    Path(group): Path<String>,
    Change { caller, body, once, .. }: Change<Joining>,
) -> Result<(StatusCode, Json<Assignment>), Problem> {
    let Joining { name, topics, start, session_timeout_ms } = body;
    check_reading(&caller, &group, &topics)?;
    let joining = assigned::Joining { name, topics, start: given_start(start), session_timeout_ms };
    let joined = caller.broker.join_group(&group, caller.principal.name(), joining, once).await?;
    Ok((StatusCode::CREATED, shown(joined)))
}

/// Show a member's assignment, or wait for a new one. Like every call of a member, this is a heartbeat
#[utoipa::path(
    get,
    path = "/v1/groups/{group}/members/{member_id}",
    params(AssignmentQuery),
    responses((status = OK, description = "The assignment", body = Assignment))
)]
pub(super) async fn watch(
    caller: Caller,
    Path(path): Path<(String, String)>,
    Query(query): Query<AssignmentQuery>,
) -> Result<Json<Assignment>, Problem> {
    let member = as_member(&caller, &path);
    check_reading(&caller, member.group, [])?;
    let watch = |wait| caller.broker.watch_assignment(member, query.version, wait);
    let longest = Duration::from_millis(LONG_POLL_MAX_MS.into());
    let assignment = match LongPoll::new(&caller, query.wait_ms)?.wait(watch(longest)).await? {
        Some(changed) => changed?,
        None => watch(Duration::ZERO).await?,
    };
    check_reading(&caller, member.group, [])?;
    Ok(shown(assignment))
}

/// Subscribe to topics, or unsubscribe
#[utoipa::path(
    patch,
    path = "/v1/groups/{group}/members/{member_id}",
    request_body = SubscriptionChange,
    responses((status = OK, description = "The new assignment", body = Assignment))
)]
pub(super) async fn resubscribe(
    Path(path): Path<(String, String)>,
    Change { caller, body, once, .. }: Change<SubscriptionChange>,
) -> Result<Json<Assignment>, Problem> {
    let (member, SubscriptionChange { subscribe, unsubscribe, start }) = (as_member(&caller, &path), body);
    check_reading(&caller, member.group, &subscribe)?;
    Ok(shown(caller.broker.resubscribe(member, &subscribe, unsubscribe, given_start(start), once).await?))
}

/// Leave a group
#[utoipa::path(
    delete,
    path = "/v1/groups/{group}/members/{member_id}",
    responses((status = NO_CONTENT, description = "Its partitions have passed to the others"))
)]
pub(super) async fn leave(
    Path(path): Path<(String, String)>,
    Change { caller, once, .. }: Change,
) -> Result<StatusCode, Problem> {
    let member = as_member(&caller, &path);
    check_reading(&caller, member.group, [])?;
    caller.broker.leave_group(member, once).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn given_start(start: Start) -> assigned::Start {
    match start {
        Start::Earliest => assigned::Start::Earliest,
        Start::Latest => assigned::Start::Latest,
    }
}

fn shown(assignment: assigned::Assignment) -> Json<Assignment> {
    let assigned::Assignment { member_id, name, version, session_timeout_ms, topics } = assignment;
    let topics = topics.into_iter().map(shown_share).collect();
    Json(Assignment { member_id, name, version, session_timeout_ms, topics })
}
