//! Errors as `application/problem+json`, and the code that each of the broker's errors has.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use pheme_broker::batch::BatchError;
use pheme_broker::cluster::AdminError;
use pheme_broker::schedule::TimingError;
use pheme_broker::{
    ConfigError, CreateTopicError, DeleteTopicError, OnceError, PublishError, ReadError, Unavailable,
};
use pheme_client::api;
pub(crate) use pheme_client::api::Code;

use crate::limits::DETAIL_MAX_BYTES;

pub(crate) const PROBLEM_JSON: &str = "application/problem+json";

/// Why a request was refused.
#[derive(Debug)]
pub(crate) struct Problem {
    pub(crate) code: Code,
    detail: String,
    index: Option<u32>,
}

impl Problem {
    /// `detail` says what is wrong and what to do.
    pub(crate) fn new(code: Code, detail: impl ToString) -> Self {
        let mut detail = detail.to_string();
        detail.truncate(detail.floor_char_boundary(DETAIL_MAX_BYTES));
        Self { code, detail, index: None }
    }

    /// Blames the message at this place in a batch.
    pub(crate) fn at(self, index: u32) -> Self {
        Self { index: Some(index), ..self }
    }

    pub(crate) fn invalid(detail: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.code.status()).expect("the catalogue has only valid statuses")
    }

    pub(crate) fn into_json(self) -> String {
        let title = self.status().canonical_reason().unwrap_or_default().to_owned();
        let Self { code, detail, index } = self;
        let problem = api::Problem { code, status: code.status(), title, detail, index };
        serde_json::to_string(&problem).expect("a problem is JSON")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status();
        let mut response = (status, [(CONTENT_TYPE, PROBLEM_JSON)], self.into_json() + "\n").into_response();
        let (name, value) = match status {
            // Not `Basic`: a browser would ask for a password and then send it for any web page.
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, r#"Bearer realm="pheme""#),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<Unavailable> for Problem {
    fn from(error: Unavailable) -> Self {
        Self::new(Code::Unavailable, format!("{error}; try again"))
    }
}

impl From<OnceError> for Problem {
    fn from(error: OnceError) -> Self {
        let code = match error {
            OnceError::Mismatch => Code::IdempotencyMismatch,
            OnceError::Full => Code::LimitReached,
        };
        Self::new(code, error)
    }
}

impl From<AdminError> for Problem {
    fn from(error: AdminError) -> Self {
        let code = match error {
            AdminError::UnknownNode(_) => Code::UnknownNode,
            AdminError::Unreachable { .. } | AdminError::DidNotJoin(_) => Code::NodeUnreachable,
            AdminError::NoMajority(_) => Code::Unavailable,
            _ => Code::Conflict,
        };
        Self::new(code, error)
    }
}

impl From<ConfigError> for Problem {
    fn from(error: ConfigError) -> Self {
        Self::new(Code::InvalidTopic, error)
    }
}

impl From<CreateTopicError> for Problem {
    fn from(error: CreateTopicError) -> Self {
        let code = match error {
            CreateTopicError::InvalidName(_)
            | CreateTopicError::InvalidPartitions { .. }
            | CreateTopicError::InvalidReplicationFactor { .. }
            | CreateTopicError::TooFewCopies { .. } => Code::InvalidTopic,
            CreateTopicError::AlreadyExists => Code::TopicExists,
            CreateTopicError::TooManyPartitions { .. } => Code::LimitReached,
            CreateTopicError::Once(error) => return error.into(),
            CreateTopicError::Unavailable(error) => return error.into(),
        };
        Self::new(code, error)
    }
}

impl From<DeleteTopicError> for Problem {
    fn from(error: DeleteTopicError) -> Self {
        match error {
            DeleteTopicError::UnknownTopic => Self::new(Code::UnknownTopic, error),
            DeleteTopicError::Once(error) => error.into(),
            DeleteTopicError::Unavailable(error) => error.into(),
        }
    }
}

impl From<PublishError> for Problem {
    fn from(error: PublishError) -> Self {
        let code = match error {
            PublishError::UnknownTopic => Code::UnknownTopic,
            PublishError::Timing { index, reason } => {
                let code =
                    if reason == TimingError::DuplicateId { Code::DuplicateId } else { Code::InvalidMessage };
                return Self::new(code, reason).at(index.cast_unsigned());
            }
            PublishError::Invalid(BatchError::MissingKey { index }) => {
                return Self::new(Code::InvalidMessage, "the topic is compacted, so a message needs a key")
                    .at(index.cast_unsigned());
            }
            PublishError::Invalid(_) => Code::InvalidMessage,
            PublishError::TooLarge { .. } => Code::TooLarge,
            PublishError::TooManyHeld => Code::LimitReached,
            PublishError::OutOfOrderSequence { .. } | PublishError::StaleProducerEpoch { .. } => {
                Code::Conflict
            }
            PublishError::DiskFull => Code::DiskFull,
            PublishError::TooFewCopies { .. } => Code::Unavailable,
            PublishError::Once(error) => return error.into(),
            PublishError::Unavailable(error) => return error.into(),
        };
        Self::new(code, error)
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::UnknownTopic => Self::new(Code::UnknownTopic, error),
            ReadError::OutOfRange(_) => Self::new(Code::OffsetOutOfRange, error),
            ReadError::Unavailable(error) => error.into(),
            ReadError::Storage(error) => {
                tracing::warn!(%error, "could not read a partition for an HTTP client");
                Self::new(Code::Internal, "the partition could not be read; the node's log says why")
            }
        }
    }
}
