//! Why a connection is closed from this side.

use std::io;
use std::sync::Arc;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use pheme_broker::access::LoginError;

use crate::limits::{LOGIN_FRAME_MAX_BYTES, LOGIN_TIMEOUT};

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
    #[error(
        "the client must log in; set its security.protocol to SASL_PLAINTEXT or SASL_SSL, with an account's \
         name and password"
    )]
    LoginRequired,
    #[error("the login failed: {0}")]
    LoginFailed(#[from] LoginError),
    #[error("the client's certificate for {name:?} was refused: {cause}")]
    CertificateRefused { name: Arc<str>, cause: LoginError },
    #[error("the SASL mechanism {:?} is not supported; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", .0.as_str())]
    UnsupportedMechanism(StrBytes),
    #[error("a request came out of turn; a login is one SaslHandshake and its tokens, before any other call")]
    SaslOutOfTurn,
    #[error("a frame of {0} bytes is over the limit of {LOGIN_FRAME_MAX_BYTES} that holds until the login")]
    OversizedLogin(usize),
    #[error("the client did not log in within {LOGIN_TIMEOUT:?}")]
    SlowLogin,
    #[error("the login as {0:?} has been revoked")]
    Revoked(String),
    #[error("this node is cut off from its cluster, and cannot tell whether the login still holds")]
    Unconfirmed,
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
            Self::Oversized { .. } | Self::OversizedLogin(_) => "oversized",
            Self::UnsupportedApi(_) | Self::UnsupportedVersion { .. } => "unsupported",
            Self::LoginRequired
            | Self::LoginFailed(_)
            | Self::CertificateRefused { .. }
            | Self::UnsupportedMechanism(_)
            | Self::SaslOutOfTurn
            | Self::SlowLogin
            | Self::Unconfirmed
            | Self::Revoked(_) => "login",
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
