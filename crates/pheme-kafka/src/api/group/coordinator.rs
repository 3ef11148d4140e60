//! FindCoordinator: this node coordinates every group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};

use crate::api::Context;
use crate::api::errors::Refusal;
use crate::api::init_producer_id::refuse_transactions;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

const BATCHES_SINCE: i16 = 4;

pub(in crate::api) async fn find(
    context: Context<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let found = match request.key_type {
        GROUP_KEY => Coordinator::default()
            .with_node_id(BrokerId(context.broker.node_id().0))
            .with_host(context.advertised.host.clone())
            .with_port(context.advertised.port)
            .with_error_message(None),
        TRANSACTION_KEY => nobody(refuse_transactions(&context)),
        _ => nobody(Refusal::fixed(ResponseError::InvalidRequest, "only consumer groups have coordinators")),
    };
    let response = FindCoordinatorResponse::default();
    if context.version >= BATCHES_SINCE {
        let coordinators = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
        return response.with_coordinators(coordinators.collect());
    }
    response
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}

fn nobody(refusal: Refusal) -> Coordinator {
    Coordinator::default()
        .with_node_id(BrokerId(-1))
        .with_port(-1)
        .with_error_code(refusal.error.code())
        .with_error_message(refusal.into_message())
}
