//! InitProducerId: gives an idempotent producer its identity.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use tracing::warn;

use super::Context;
use super::errors::{NO_TRANSACTIONS, Refusal};

/// As in Kafka, a producer that names its old id in order to start afresh simply gets a new one.
pub(super) async fn answer(context: Context<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let outcome = match request.transactional_id {
        None => new_id(&context).await,
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(refuse_transactions(&context).error),
    };
    let response = InitProducerIdResponse::default();
    match outcome {
        Ok(id) => response.with_producer_id(ProducerId(id.0)),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    }
}

async fn new_id(context: &Context<'_>) -> Result<pheme_broker::ProducerId, ResponseError> {
    context.session.authorize_producer_id()?;
    context.broker.new_producer_id().await.map_err(|_| ResponseError::CoordinatorLoadInProgress)
}

/// Not every response has room for a message, so the log is where the reason can be found.
pub(super) fn refuse_transactions(context: &Context<'_>) -> Refusal {
    context.session.node.metrics.count_refusal("unsupported");
    let (peer, client) = (context.peer, &context.client_id);
    warn!(%peer, ?client, "refused a producer: {}", NO_TRANSACTIONS.message);
    NO_TRANSACTIONS
}
