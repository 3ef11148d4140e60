//! The calls that are served, and a handler for each.
//!
//! A handler is an `async fn(Context<'_>, SomeRequest) -> SomeResponse`. To add a call, add its line
//! to [`APIS`] and its rows to `docs/kafka.md` and `tests/wire/permissions`.

mod api_versions;
mod cluster;
mod create_topics;
mod decode;
mod delete_topics;
mod describe_configs;
mod errors;
mod fetch;
mod group;
mod init_producer_id;
mod lookup;
mod metadata;
mod nodes;
mod offsets;
mod permissions;
mod produce;
mod reply;
mod request;
mod retired;
mod sasl;

use std::ops::RangeInclusive;

use futures_util::future::BoxFuture;
use kafka_protocol::messages::ApiKey;

use self::Handler::{Pipelined, Sequential, Waiting};
use self::group::{coordinator, inspect, membership, offset_commit, offset_fetch};
pub(crate) use self::reply::Reply;
pub(crate) use self::request::{Context, Queued, Request};
use crate::connection::Login;
use crate::fault::Fault;
use crate::limits::{
    LIST_REQUEST_MAX_BYTES as LIST, LOGIN_FRAME_MAX_BYTES as LOGIN, PRODUCE_REQUEST_MAX_BYTES as BULK,
    SMALL_REQUEST_MAX_BYTES as SMALL,
};

/// Every call: what ApiVersions advertises is what is dispatched.
#[rustfmt::skip]
pub(crate) static APIS: &[Api] = &[
    // Produce is served from v3. Older librdkafka stops compressing unless v0 is advertised.
    api(ApiKey::Produce,              0..=13, BULK,  Pipelined(|r| r.queue(produce::queue))),
    api(ApiKey::Fetch,                4..=18, LIST,  Waiting(|r| r.answer(fetch::answer))),
    api(ApiKey::ListOffsets,          0..=7,  LIST,  Sequential(|r| r.answer_retired(offsets::list))),
    api(ApiKey::Metadata,             0..=13, LIST,  Sequential(|r| r.answer(metadata::answer))),
    api(ApiKey::OffsetCommit,         1..=10, LIST,  Pipelined(|r| r.queue_retired(offset_commit::queue))),
    api(ApiKey::OffsetFetch,          1..=10, LIST,  Sequential(|r| r.answer(offset_fetch::answer))),
    api(ApiKey::FindCoordinator,      0..=6,  LIST,  Sequential(|r| r.answer(coordinator::find))),
    api(ApiKey::JoinGroup,            0..=9,  LIST,  Waiting(|r| r.answer(membership::join))),
    api(ApiKey::Heartbeat,            0..=4,  SMALL, Sequential(|r| r.answer(membership::heartbeat))),
    api(ApiKey::LeaveGroup,           0..=5,  LIST,  Sequential(|r| r.answer(membership::leave))),
    api(ApiKey::SyncGroup,            0..=5,  LIST,  Waiting(|r| r.answer(membership::sync))),
    api(ApiKey::DescribeGroups,       0..=6,  LIST,  Sequential(|r| r.answer(inspect::describe))),
    api(ApiKey::ListGroups,           0..=5,  SMALL, Sequential(|r| r.answer(inspect::list))),
    api(ApiKey::SaslHandshake,        0..=1,  LOGIN, Sequential(|r| r.answer(sasl::handshake))),
    api(ApiKey::ApiVersions,          0..=4,  SMALL, Sequential(api_versions::negotiate)),
    api(ApiKey::CreateTopics,         2..=7,  LIST,  Sequential(|r| r.answer(create_topics::answer))),
    api(ApiKey::DeleteTopics,         1..=6,  LIST,  Sequential(|r| r.answer(delete_topics::answer))),
    api(ApiKey::InitProducerId,       0..=5,  SMALL, Sequential(|r| r.answer(init_producer_id::answer))),
    api(ApiKey::OffsetForLeaderEpoch, 2..=4,  LIST,  Sequential(|r| r.answer(offsets::for_leader_epoch))),
    api(ApiKey::DescribeConfigs,      0..=4,  LIST,  Sequential(|r| r.answer_retired(describe_configs::answer))),
    api(ApiKey::SaslAuthenticate,     0..=2,  LOGIN, Sequential(|r| r.answer(sasl::authenticate))),
    api(ApiKey::DescribeCluster,      0..=2,  SMALL, Sequential(|r| r.answer(cluster::describe))),
];

pub(crate) struct Api {
    pub(crate) key: ApiKey,
    versions: RangeInclusive<i16>,
    request_max_bytes: usize,
    pub(crate) handler: Handler,
}

/// A call's handler, and how it fits among the other requests of its connection.
#[derive(Clone, Copy)]
pub(crate) enum Handler {
    /// Queues a write, and lets the connection read on while that is synced. See [`Request::queue`].
    Pipelined(for<'a> fn(Request<'a>) -> Work<'a, Queued<'a>>),
    /// Starts once the connection's earlier writes have taken effect, and ends before the next request.
    Sequential(for<'a> fn(Request<'a>) -> Work<'a, Reply<'a>>),
    /// Sequential, but may wait long for other clients. So it is dropped if its own client goes away
    /// or the server stops, and its request moves to the budget of waits, where it holds up no other.
    Waiting(for<'a> fn(Request<'a>) -> Work<'a, Reply<'a>>),
}

pub(crate) type Work<'a, T> = BoxFuture<'a, Result<T, Fault>>;

const fn api(key: ApiKey, versions: RangeInclusive<i16>, request_max_bytes: usize, handler: Handler) -> Api {
    Api { key, versions, request_max_bytes, handler }
}

/// Judges a frame by its first bytes, before the rest is read. Gives its call and that call's position
/// in [`APIS`].
pub(crate) fn admit(
    key: i16,
    version: i16,
    bytes: usize,
    login: &Login,
) -> Result<(usize, &'static Api), Fault> {
    let position = APIS.iter().position(|api| api.key as i16 == key).ok_or(Fault::UnsupportedApi(key))?;
    let api = &APIS[position];
    // A client cannot know which versions of ApiVersions to avoid before it has asked.
    if !api.versions.contains(&version) && api.key != ApiKey::ApiVersions {
        return Err(Fault::UnsupportedVersion { api: api.key, version });
    }
    if bytes > api.request_max_bytes {
        return Err(Fault::Oversized { api: api.key, bytes, limit: api.request_max_bytes });
    }
    let is_logged_in = login.principal().is_some();
    match api.key {
        ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate if !is_logged_in => {
            if bytes > LOGIN {
                return Err(Fault::OversizedLogin(bytes));
            }
        }
        // Their handlers settle the login, since they can tell a client why it is turned away.
        ApiKey::Metadata | ApiKey::InitProducerId if !is_logged_in && bytes <= LOGIN => {}
        _ => login.settle()?,
    }
    Ok((position, api))
}
