//! Produce: queues each batch with the broker, and answers once all are synced.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use pheme_broker::batch::{Compression, Header};
use pheme_broker::{Appended, Receipt};
use tracing::warn;

use super::Context;
use super::errors::{self, NO_TRANSACTIONS, Refusal};
use super::lookup::{self, Found};
use super::reply::{Envelope, IntoReply, Reply};
use crate::connection::Session;
use crate::fault::Fault;

const STORAGE_ERRORS_SINCE: i16 = 4;
const ZSTD_SINCE: i16 = 7;
const TOPIC_IDS_SINCE: i16 = 13;

pub(super) enum Outcome {
    Acknowledged(ProduceResponse),
    /// With `acks=0`: what went wrong first, if anything did.
    Unacknowledged(Option<String>),
}

pub(super) async fn queue<'a>(
    context: Context<'a>,
    request: ProduceRequest,
) -> impl Future<Output = Outcome> + use<'a> {
    let refusal = refuse_whole(&request);
    let mut topics = Vec::with_capacity(request.topic_data.len());
    let mut receipts = Vec::with_capacity(request.topic_data.iter().map(|t| t.partition_data.len()).sum());
    for asked in request.topic_data {
        let mut answer = TopicProduceResponse::default().with_topic_id(asked.topic_id);
        let topic = if context.version >= TOPIC_IDS_SINCE {
            lookup::by_id(context.broker, asked.topic_id)
        } else {
            // A slice would keep the whole frame alive after its charge has ended.
            answer.name = TopicName(asked.name.as_str().to_owned().into());
            lookup::by_name(context.broker, &asked.name)
        };
        answer.partition_responses.reserve_exact(asked.partition_data.len());
        for data in asked.partition_data {
            answer.partition_responses.push(PartitionProduceResponse::default().with_index(data.index));
            receipts.push(match &refusal {
                None => publish(&context, &topic, data).await,
                Some(refusal) => Err(refusal.clone()),
            });
        }
        topics.push(answer);
    }
    conclude(context.session, context.version, request.acks != 0, topics, receipts)
}

fn refuse_whole(request: &ProduceRequest) -> Option<Refusal> {
    if !(-1..=1).contains(&request.acks) {
        return Some(Refusal::fixed(ResponseError::InvalidRequiredAcks, "acks must be 0, 1 or all"));
    }
    request.transactional_id.as_ref().is_some_and(|id| !id.is_empty()).then_some(NO_TRANSACTIONS)
}

async fn publish(
    context: &Context<'_>,
    topic: &Found,
    data: PartitionProduceData,
) -> Result<Receipt, Refusal> {
    let partition = lookup::partition(topic, data.index).map_err(Refusal::unknown)?;
    let topic = topic.as_ref().map_err(|error| Refusal::unknown(*error))?;
    let batch = data.records.unwrap_or_default();
    if context.version < ZSTD_SINCE && Header::read(&batch).is_ok_and(|h| h.compression == Compression::Zstd)
    {
        return Err(Refusal::fixed(
            ResponseError::UnsupportedCompressionType,
            "zstd needs Produce version 7",
        ));
    }
    Ok(context.broker.publish_here(topic, partition, detach(batch, context.frame_bytes)).await?)
}

/// The broker caches a batch and counts only its length, so it must not pin much more than that.
fn detach(batch: Bytes, frame_bytes: usize) -> Bytes {
    if batch.len() >= frame_bytes - frame_bytes / 8 { batch } else { Bytes::copy_from_slice(&batch) }
}

/// `receipts` has an item for each partition of `topics`, in order.
async fn conclude(
    session: &Session<'_>,
    version: i16,
    is_acknowledged: bool,
    mut topics: Vec<TopicProduceResponse>,
    receipts: Vec<Result<Receipt, Refusal>>,
) -> Outcome {
    let mut receipts = receipts.into_iter();
    let mut complaint = None;
    for topic in &mut topics {
        for (answer, receipt) in topic.partition_responses.iter_mut().zip(&mut receipts) {
            match appended(receipt).await {
                Ok(appended) => {
                    answer.base_offset = appended.base_offset.0;
                    answer.log_start_offset = appended.log_start.0;
                }
                Err(refusal) => {
                    complaint.get_or_insert_with(|| {
                        let name = if topic.name.is_empty() {
                            &topic.topic_id.to_string()
                        } else {
                            topic.name.as_str()
                        };
                        format!("{} (topic {name:?}, partition {})", refusal.message, answer.index)
                    });
                    answer.base_offset = -1;
                    answer.error_code = errors::for_client(refusal.error, version >= STORAGE_ERRORS_SINCE);
                    answer.error_message = refusal.into_message();
                }
            }
        }
    }
    if !is_acknowledged {
        return Outcome::Unacknowledged(complaint);
    }
    if let Some(complaint) = complaint {
        session.node.metrics.count_refusal("produce");
        warn!(peer = %session.peer, "refused a batch: {complaint}");
    }
    Outcome::Acknowledged(ProduceResponse::default().with_responses(topics))
}

async fn appended(receipt: Result<Receipt, Refusal>) -> Result<Appended, Refusal> {
    Ok(receipt?.await?)
}

impl<'a> IntoReply<'a> for Outcome {
    fn into_reply(self, envelope: Envelope) -> Result<Reply<'a>, Fault> {
        match self {
            Self::Acknowledged(response) => response.into_reply(envelope),
            Self::Unacknowledged(None) => Ok(Reply::default()),
            Self::Unacknowledged(Some(complaint)) => Err(Fault::UnacknowledgedFailure(complaint)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_copied_only_if_it_is_a_small_part_of_its_frame() {
        let frame = Bytes::from(vec![0; 10_000]);
        for (start, is_copied) in [(100, false), (5000, true)] {
            let batch = frame.slice(start..);
            assert_eq!(detach(batch.clone(), frame.len()).as_ptr() != batch.as_ptr(), is_copied);
        }
    }
}
