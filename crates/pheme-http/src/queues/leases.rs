//! Leasing messages, and settling them.

use std::time::Duration;

use axum::response::Response;
use pheme_broker::Once;
use pheme_broker::access::{Action, Resource};
use pheme_broker::queue::{self, Leased, Receipt, Verdict};
use pheme_client::api::content::Each;
use pheme_client::api::queues::{Acknowledgement, Extension, LeaseRequest, Leases, Return, Settled};
use serde::{Serialize, Serializer};

use super::{Names, check, defaults, open};
use crate::extract::{Change, Path};
use crate::login::Caller;
use crate::long_poll::LongPoll;
use crate::problem::{Code, Problem};
use crate::reply::{Json, json_with_capacity, message_json, page_max_bytes};

/// What JSON adds to a leased message, roughly.
const FIELDS_BYTES: usize = 144;

/// [`Leases`], written without a copy of the messages.
#[derive(Serialize)]
struct LeasesView<M> {
    messages: M,
    lease_ms: Option<u64>,
    leased_until: Option<i64>,
    lost: Vec<String>,
}

#[derive(Serialize)]
struct LeasedView<M> {
    #[serde(serialize_with = "as_text")]
    receipt: Receipt,
    attempt: u32,
    #[serde(flatten)]
    message: M,
}

fn as_text<S: Serializer>(receipt: &Receipt, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(receipt)
}

fn view(leased: &Leased) -> impl Serialize {
    let message = message_json(leased.receipt.partition(), &leased.message);
    LeasedView { receipt: leased.receipt, attempt: leased.attempt, message }
}

fn parse(receipts: &[String]) -> Result<Vec<Receipt>, Problem> {
    Ok(receipts.iter().map(|text| text.parse()).collect::<Result<_, _>>()?)
}

fn texts(receipts: &[Receipt]) -> Vec<String> {
    receipts.iter().map(Receipt::to_string).collect()
}

/// Lease messages, after acknowledging others if asked to
///
/// A first lease makes the queue, which starts at the topic's earliest message.
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/queues/{queue}/lease",
    request_body = LeaseRequest,
    responses((status = OK, description = "What is ready, or nothing once `wait_ms` is over", body = Leases))
)]
pub(super) async fn lease(
    names: Names,
    Change { caller, body, once, share }: Change<LeaseRequest>,
) -> Result<Response, Problem> {
    let queue = open(&caller, &names, Action::Read).await?;
    let poll = LongPoll::new(&caller, body.wait_ms)?;
    let request = queue::LeaseRequest {
        max_messages: body.limit.unwrap_or(1) as usize,
        max_bytes: page_max_bytes(),
        lease_ms: body.lease_ms,
        wait: Duration::from_millis(body.wait_ms.unwrap_or(0).into()),
        // Receipts are of a queue that existed. If that has been deleted, it must not start over.
        create: body.acknowledge.is_empty().then(|| defaults(&caller, &queue)),
    };
    request.check()?;
    let part = |number| once.map(|once| once.part(number));
    let lost = queue.settle(parse(&body.acknowledge)?, Verdict::Acknowledge, part(1)).await?;
    drop((body, share));
    let Path((topic, name)) = &names;
    let stop = async {
        tokio::select! {
            () = caller.ending.cancelled() => {}
            () = caller.principal.denied(Action::Read, Resource::Topic(topic)) => {}
            () = caller.principal.denied(Action::Read, Resource::Group(name)) => {}
        }
    };
    let leased = queue.lease_unless(&request, part(2), stop).await?;
    poll.check_login()?;
    check(&caller, &names, Action::Read)?;
    let first = leased.iter().min_by_key(|leased| leased.until);
    let leases = LeasesView {
        messages: Each(|| leased.iter().map(view)),
        lease_ms: first.map(|leased| leased.lease_ms),
        leased_until: first.map(|leased| leased.until.0),
        lost: texts(&lost),
    };
    let bytes: usize = leased.iter().map(|leased| leased.message.bytes() + FIELDS_BYTES).sum();
    Ok(json_with_capacity(&leases, bytes + FIELDS_BYTES))
}

async fn settle(
    caller: &Caller,
    names: &Names,
    receipts: &[String],
    verdict: Verdict<'_>,
    once: Option<Once>,
) -> Result<Json<Settled>, Problem> {
    let queue = open(caller, names, Action::Read).await?;
    let mut receipts = parse(receipts)?;
    receipts.sort_unstable();
    receipts.dedup();
    let count = receipts.len();
    let lost = queue.settle(receipts, verdict, once).await?;
    if count > 0 && lost.len() == count {
        let detail = "the lease has lapsed or been settled, or is another queue's; nothing was changed";
        return Err(Problem::new(Code::LeaseLost, detail));
    }
    Ok(Json(Settled { lost: texts(&lost) }))
}

/// Finish leased messages
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/queues/{queue}/acknowledge",
    request_body = Acknowledgement,
    responses((status = OK, description = "All but the lost are finished", body = Settled))
)]
pub(super) async fn acknowledge(
    names: Names,
    Change { caller, body, once, .. }: Change<Acknowledgement>,
) -> Result<Json<Settled>, Problem> {
    settle(&caller, &names, &body.receipts, Verdict::Acknowledge, once).await
}

/// Keep leased messages for longer
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/queues/{queue}/extend",
    request_body = Extension,
    responses((status = OK, description = "All but the lost are extended", body = Settled))
)]
pub(super) async fn extend(
    names: Names,
    Change { caller, body, once, .. }: Change<Extension>,
) -> Result<Json<Settled>, Problem> {
    settle(&caller, &names, &body.receipts, Verdict::Extend { lease_ms: body.lease_ms }, once).await
}

/// Return leased messages for another attempt
#[utoipa::path(
    post,
    path = "/v1/topics/{topic}/queues/{queue}/return",
    operation_id = "return",
    request_body = Return,
    responses((status = OK, description = "All but the lost are returned", body = Settled))
)]
pub(super) async fn give_back(
    names: Names,
    Change { caller, body, once, .. }: Change<Return>,
) -> Result<Json<Settled>, Problem> {
    let verdict = Verdict::Return { delay_ms: body.delay_ms, reason: body.reason.as_deref() };
    settle(&caller, &names, &body.receipts, verdict, once).await
}
