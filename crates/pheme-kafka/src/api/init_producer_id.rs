//! InitProducerId: gives an idempotent producer its identity.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use tracing::warn;

use super::Context;
use super::errors::{NO_TRANSACTIONS, Refusal};
use super::reply::Verdict;

/// As in Kafka, a producer that names its old id in order to start afresh simply gets a new one.
pub(super) async fn answer(
    context: Context<'_>,
    request: InitProducerIdRequest,
) -> Verdict<InitProducerIdResponse> {
    let is_let_in = match context.session.is_let_in() {
        Ok(is_let_in) => is_let_in,
        Err(fault) => return Verdict::Close(None, fault),
    };
    let outcome = match request.transactional_id {
        _ if !is_let_in => Err(ResponseError::ClusterAuthorizationFailed),
        None => new_id(&context).await,
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        Some(_) => Err(refuse_transactions(&context).error),
    };
    let response = InitProducerIdResponse::default();
    Verdict::GoOn(match outcome {
        Ok(id) => response.with_producer_id(ProducerId(id.0)),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    })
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
