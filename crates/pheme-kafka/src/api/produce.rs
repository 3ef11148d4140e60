//! Produce: queues each batch with the broker, and answers once all are synced.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use pheme_broker::access::Action;
use pheme_broker::batch::{Compression, Header};
use pheme_broker::{Appended, Receipt, TopicId};
use tracing::warn;

use super::Context;
use super::errors::{self, NO_TRANSACTIONS, Refusal};
use super::lookup::{self, Found, Topics};
use super::nodes::Redirects;
use super::reply::{Envelope, IntoReply, Reply};
use crate::connection::Session;
use crate::fault::Fault;

const STORAGE_ERRORS_SINCE: i16 = 4;
const ZSTD_SINCE: i16 = 7;
const REDIRECTS_SINCE: i16 = 10;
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
    let known = Topics::new(&context, Action::Write, ResponseError::NotLeaderOrFollower);
    let mut topics = Vec::with_capacity(request.topic_data.len());
    let mut receipts = Vec::with_capacity(request.topic_data.iter().map(|t| t.partition_data.len()).sum());
    for asked in request.topic_data {
        let mut answer = TopicProduceResponse::default().with_topic_id(asked.topic_id);
        let topic = if context.version >= TOPIC_IDS_SINCE {
            known.by_id(asked.topic_id).await
        } else {
            // A slice would keep the whole frame alive after its charge has ended.
            answer.name = TopicName(asked.name.as_str().to_owned().into());
            known.by_name(&asked.name).await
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
    let batch = data.records.unwrap_or_default();
    let partition = lookup::partition(topic, data.index).map_err(|error| {
        // The topic may be known by the time that the producer's next batch is read.
        if error != ResponseError::TopicAuthorizationFailed {
            context.broker.note_refusal(&batch);
        }
        Refusal::of_lookup(error)
    })?;
    let topic = topic.as_ref().map_err(|error| Refusal::of_lookup(*error))?;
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
    let (mut complaint, mut is_misdirected) = (None, false);
    for topic in &mut topics {
        for (answer, receipt) in topic.partition_responses.iter_mut().zip(&mut receipts) {
            match appended(receipt).await {
                Ok(appended) => {
                    // Clients number a batch's records from this, and held ones have no offset yet.
                    answer.base_offset =
                        if appended.held_since.is_some() { -1 } else { appended.base_offset.0 };
                    answer.log_start_offset = appended.log_start.0;
                }
                Err(refusal) => {
                    let is_elsewhere = refusal.error == ResponseError::NotLeaderOrFollower;
                    is_misdirected |= is_elsewhere;
                    // That is how a client learns of a new leader, and no cause for a line in the log.
                    if complaint.is_none() && !(is_elsewhere && is_acknowledged) {
                        let name = if topic.name.is_empty() {
                            &topic.topic_id.to_string()
                        } else {
                            topic.name.as_str()
                        };
                        complaint =
                            Some(format!("{} (topic {name:?}, partition {})", refusal.message, answer.index));
                    }
                    answer.base_offset = -1;
                    answer.error_code = errors::for_client(refusal.error, version >= STORAGE_ERRORS_SINCE);
                    let record = refusal.record;
                    answer.error_message = refusal.into_message();
                    // With this, clients tell the record at fault from the rest of its batch.
                    answer.record_errors.extend(record.map(|index| {
                        BatchIndexAndErrorMessage::default()
                            .with_batch_index(index)
                            .with_batch_index_error_message(answer.error_message.clone())
                    }));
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
    let mut response = ProduceResponse::default().with_responses(topics);
    if is_misdirected && version >= REDIRECTS_SINCE {
        redirect(session, &mut response);
    }
    Outcome::Acknowledged(response)
}

fn redirect(session: &Session<'_>, response: &mut ProduceResponse) {
    let (broker, mut redirects) = (&session.node.broker, Redirects::new(session));
    for answers in &mut response.responses {
        let topic = broker.topic(&answers.name).or_else(|| broker.topic_by_id(TopicId(answers.topic_id)));
        for answer in answers.partition_responses.iter_mut().filter(|a| Redirects::are_due_for(a.error_code))
        {
            let partition = topic.as_ref().and_then(|topic| topic.partition(answer.index));
            if let Some((id, epoch)) =
                partition.and_then(|partition| redirects.add(&broker.leadership(partition)))
            {
                answer.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(id).with_leader_epoch(epoch);
            }
        }
    }
    let endpoints = redirects.endpoints.into_iter().map(|(id, address)| {
        NodeEndpoint::default().with_node_id(id).with_host(address.host).with_port(address.port)
    });
    response.node_endpoints = endpoints.collect();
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
