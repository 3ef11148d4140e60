//! FindCoordinator: a group's coordinator is the leader of its shard.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use pheme_broker::access::{Action, Resource};

use crate::api::Context;
use crate::api::errors::Refusal;
use crate::api::init_producer_id::refuse_transactions;
use crate::api::nodes::Nodes;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

const BATCHES_SINCE: i16 = 4;

pub(in crate::api) async fn find(
    context: Context<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let nodes = match request.key_type {
        GROUP_KEY => Ok(Nodes::seen_from(context.session)),
        TRANSACTION_KEY => Err(refuse_transactions(&context)),
        _ => Err(Refusal::fixed(ResponseError::InvalidRequest, "only consumer groups have coordinators")),
    };
    let find = |key: &str| match &nodes {
        Ok(nodes) => of_group(&context, nodes, key),
        Err(refusal) => nobody(refusal.clone()),
    };
    let response = FindCoordinatorResponse::default();
    if context.version >= BATCHES_SINCE {
        let coordinators = request.coordinator_keys.into_iter().map(|key| find(&key).with_key(key));
        return response.with_coordinators(coordinators.collect());
    }
    let found = find(&request.key);
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn of_group(context: &Context<'_>, nodes: &Nodes, group_id: &str) -> Coordinator {
    if let Err(error) = context.session.authorize(Action::Describe, Resource::Group(group_id)) {
        return nobody(Refusal::of_lookup(error));
    }
    let Some(node) = nodes.endpoint(context.broker.groups().coordinator(group_id)) else {
        return nobody(Refusal::fixed(
            ResponseError::CoordinatorNotAvailable,
            "the group's shard has no leader",
        ));
    };
    Coordinator::default()
        .with_node_id(node.id)
        .with_host(node.address.host)
        .with_port(node.address.port)
        .with_error_message(None)
}

fn nobody(refusal: Refusal) -> Coordinator {
    Coordinator::default()
        .with_node_id(BrokerId(-1))
        .with_port(-1)
        .with_error_code(refusal.error.code())
        .with_error_message(refusal.into_message())
}
