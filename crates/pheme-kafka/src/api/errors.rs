//! The broker's errors as Kafka's codes.

use std::borrow::Cow;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use pheme_broker::batch::BatchError;
use pheme_broker::{CreateTopicError, PublishError, ReadError};

/// An error code with its explanation, for the responses that have room for one.
#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) error: ResponseError,
    pub(super) message: Cow<'static, str>,
    /// The place in its batch of the record at fault.
    pub(super) record: Option<i32>,
}

/// The one code that stops every transactional client, where others send some into endless retries.
pub(super) const NO_TRANSACTIONS: Refusal =
    Refusal::fixed(ResponseError::TransactionalIdAuthorizationFailed, "transactions are not supported");

pub(super) const REPEATED_TOPIC: Refusal =
    Refusal::fixed(ResponseError::InvalidRequest, "the request names this topic more than once");

/// Messages may quote the request, and a string that is too long cannot be encoded.
const MESSAGE_MAX_BYTES: usize = 1024;

impl Refusal {
    pub(super) const fn fixed(error: ResponseError, message: &'static str) -> Self {
        Self { error, message: Cow::Borrowed(message), record: None }
    }

    pub(super) fn new(error: ResponseError, cause: impl ToString) -> Self {
        let mut message = cause.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_MAX_BYTES));
        Self { error, message: message.into(), record: None }
    }

    /// For a look-up that failed or was denied.
    pub(super) fn of_lookup(error: ResponseError) -> Self {
        let message = match error {
            ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId => {
                "there is no such topic or partition"
            }
            ResponseError::TopicAuthorizationFailed => "this account lacks the permission for that topic",
            ResponseError::GroupAuthorizationFailed => "this account lacks the permission for that group",
            ResponseError::ClusterAuthorizationFailed => "this account lacks the permission for the cluster",
            _ => "this node does not know the topic, and cannot ask the cluster now",
        };
        Self::fixed(error, message)
    }

    pub(super) fn into_message(self) -> Option<StrBytes> {
        Some(match self.message {
            Cow::Borrowed(message) => message.into(),
            Cow::Owned(message) => message.into(),
        })
    }
}

impl From<CreateTopicError> for Refusal {
    fn from(error: CreateTopicError) -> Self {
        Self::new(of_creation(&error), error)
    }
}

impl From<PublishError> for Refusal {
    fn from(error: PublishError) -> Self {
        let code = match &error {
            PublishError::UnknownTopic => ResponseError::UnknownTopicOrPartition,
            PublishError::Invalid(error) => of_batch(error),
            PublishError::Timing { .. } => ResponseError::InvalidRecord,
            PublishError::TooManyHeld => ResponseError::PolicyViolation,
            PublishError::Once(_) => ResponseError::UnknownServerError,
            PublishError::TooLarge { .. } => ResponseError::MessageTooLarge,
            PublishError::OutOfOrderSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
            PublishError::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
            PublishError::TooFewCopies { .. } => ResponseError::NotEnoughReplicas,
            PublishError::DiskFull => ResponseError::KafkaStorageError,
            PublishError::Unavailable(_) => ResponseError::NotLeaderOrFollower,
        };
        let record = match error {
            PublishError::Timing { index, .. } | PublishError::Invalid(BatchError::MissingKey { index }) => {
                Some(index)
            }
            _ => None,
        };
        Self { record, ..Self::new(code, error) }
    }
}

fn of_batch(error: &BatchError) -> ResponseError {
    match error {
        BatchError::Corrupt(_) | BatchError::Undecodable(_) => ResponseError::CorruptMessage,
        BatchError::UnknownCompression(_) => ResponseError::UnsupportedCompressionType,
        BatchError::TooLarge => ResponseError::MessageTooLarge,
        BatchError::LogAppendTime => ResponseError::InvalidTimestamp,
        BatchError::Invalid(_)
        | BatchError::OldMagic(_)
        | BatchError::Control
        | BatchError::Transactional
        | BatchError::MissingKey { .. } => ResponseError::InvalidRecord,
    }
}

pub(super) fn of_creation(error: &CreateTopicError) -> ResponseError {
    match error {
        CreateTopicError::InvalidName(_) => ResponseError::InvalidTopicException,
        CreateTopicError::AlreadyExists => ResponseError::TopicAlreadyExists,
        CreateTopicError::InvalidPartitions { .. } => ResponseError::InvalidPartitions,
        CreateTopicError::InvalidReplicationFactor { .. } => ResponseError::InvalidReplicationFactor,
        CreateTopicError::TooFewCopies { .. } => ResponseError::InvalidConfig,
        CreateTopicError::TooManyPartitions { .. } => ResponseError::PolicyViolation,
        CreateTopicError::Once(_) => ResponseError::UnknownServerError,
        CreateTopicError::Unavailable(_) => ResponseError::NotController,
    }
}

pub(super) fn of_read(error: ReadError) -> ResponseError {
    match error {
        ReadError::UnknownTopic => ResponseError::UnknownTopicOrPartition,
        ReadError::OutOfRange(_) => ResponseError::OffsetOutOfRange,
        ReadError::Unavailable(_) => ResponseError::NotLeaderOrFollower,
        ReadError::Storage(error) => {
            tracing::error!("could not read for a Kafka client: {error}");
            ResponseError::KafkaStorageError
        }
    }
}

/// Clients that predate KAFKA_STORAGE_ERROR would give up on it, so they get a code that they retry.
pub(super) fn for_client(error: ResponseError, knows_storage_errors: bool) -> i16 {
    match error {
        ResponseError::KafkaStorageError if !knows_storage_errors => {
            ResponseError::NotLeaderOrFollower.code()
        }
        error => error.code(),
    }
}
