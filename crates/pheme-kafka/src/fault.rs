//! Why a connection is closed from this side.

use std::io;

use kafka_protocol::messages::ApiKey;

/// The end of a connection. Its text is the one line that is logged.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the client went away in the middle of a request")]
    Truncated,
    #[error("a frame of {0} bytes cannot be a Kafka request (is the client using another protocol?)")]
    NotKafka(i32),
    #[error("a {api:?} request of {bytes} bytes is over the limit of {limit}")]
    Oversized { api: ApiKey, bytes: usize, limit: usize },
    #[error("API {} is not supported", api_name(*.0))]
    UnsupportedApi(i16),
    #[error("version {version} of {api:?} is not supported")]
    UnsupportedVersion { api: ApiKey, version: i16 },
    #[error("malformed {api:?} request of version {version}: {cause}")]
    Malformed { api: ApiKey, version: i16, cause: String },
    /// With `acks=0` there is no reply to carry an error, so closing is the only way to tell.
    #[error("a produce request with acks=0 failed: {0}")]
    UnacknowledgedFailure(String),
    #[error("the client is too slow in sending a request")]
    SlowRequest,
    #[error("the client is too slow in reading its replies")]
    SlowReply,
    #[error("could not encode version {version} of a {api:?} reply: {cause}")]
    Unencodable { api: ApiKey, version: i16, cause: String },
    #[error(transparent)]
    Socket(#[from] io::Error),
}

impl Fault {
    /// The label under which it is counted, or `None` if the client merely went away.
    pub(crate) fn refusal(&self) -> Option<&'static str> {
        Some(match self {
            Self::Truncated => "truncated",
            Self::NotKafka(_) | Self::Malformed { .. } => "malformed",
            Self::Oversized { .. } => "oversized",
            Self::UnsupportedApi(_) | Self::UnsupportedVersion { .. } => "unsupported",
            Self::UnacknowledgedFailure(_) => "produce",
            Self::SlowRequest | Self::SlowReply => "slow",
            Self::Unencodable { .. } => "internal",
            Self::Socket(_) => return None,
        })
    }

    /// Whether the replies to earlier requests can still be sent.
    pub(crate) fn leaves_socket_writable(&self) -> bool {
        !matches!(self, Self::SlowReply | Self::Socket(_))
    }
}

fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|_| key.to_string(), |api| format!("{key} ({api:?})"))
}
