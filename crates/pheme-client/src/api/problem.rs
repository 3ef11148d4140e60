//! The catalogue of errors, and the body that carries one.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request was refused, as `application/problem+json`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize, ToSchema)]
#[error("{detail}")]
pub struct Problem {
    /// What programs should match on.
    pub code: Code,
    /// The HTTP status.
    pub status: u16,
    /// That status in words.
    pub title: String,
    /// A sentence that says what is wrong and what to do.
    pub detail: String,
    /// The place in its batch of the message at fault, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
}

macro_rules! catalogue {
    ($($(#[$attribute:meta])* $code:ident = $status:literal,)*) => {
        /// Every reason for which the API refuses a request.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum Code {
            $($(#[$attribute])* $code,)*
        }

        impl Code {
            /// The whole catalogue.
            pub const ALL: &[Self] = &[$(Self::$code),*];

            /// The HTTP status that it comes with.
            pub const fn status(self) -> u16 {
                match self {
                    $(Self::$code => $status,)*
                }
            }
        }
    };
}

catalogue! {
    /// The path, query, headers or body do not parse, or hold a value out of range.
    InvalidRequest = 400,
    /// A topic cannot have that name, number of partitions or setting.
    InvalidTopic = 400,
    /// The topic cannot take that message.
    InvalidMessage = 400,
    /// The request has no credentials, and needs them.
    LoginRequired = 401,
    /// The credentials are wrong, or have been revoked.
    LoginFailed = 401,
    /// The account lacks the permission.
    Forbidden = 403,
    /// The request comes from a web page.
    WebPageRefused = 403,
    /// The API has no such path.
    NotFound = 404,
    /// There is no such topic.
    UnknownTopic = 404,
    /// The topic has no such partition.
    UnknownPartition = 404,
    /// There is no such group.
    UnknownGroup = 404,
    /// The group has no such member.
    UnknownMember = 404,
    /// There is no such account.
    UnknownAccount = 404,
    /// The cluster has no such node.
    UnknownNode = 404,
    /// There is no such work queue.
    UnknownQueue = 404,
    /// There is no such message.
    UnknownMessage = 404,
    /// No MQTT route has that filter.
    UnknownRoute = 404,
    /// The path does not take that method.
    MethodNotAllowed = 405,
    /// The body did not arrive in time.
    Timeout = 408,
    /// A topic has that name.
    TopicExists = 409,
    /// An account has that name.
    AccountExists = 409,
    /// A member of the group has that name.
    MemberExists = 409,
    /// A held message has that id.
    DuplicateId = 409,
    /// The partition is another member's.
    NotOwner = 409,
    /// The group has live members.
    GroupInUse = 409,
    /// The lease has run out, or has been settled.
    LeaseLost = 409,
    /// No account would be left to manage accounts.
    LastAdmin = 409,
    /// The present state does not allow the change.
    Conflict = 409,
    /// The partition does not hold that offset.
    OffsetOutOfRange = 409,
    /// The cursor is of a deleted topic, or of another one.
    StaleCursor = 409,
    /// The body or a message is too large.
    TooLarge = 413,
    /// The `Idempotency-Key` was used for a different request.
    IdempotencyMismatch = 422,
    /// Too many logins have failed. Try again later.
    TooManyLogins = 429,
    /// The node holds as many of something as it may.
    LimitReached = 429,
    /// The node that was named does not answer.
    NodeUnreachable = 502,
    /// No node shows its cluster at the HTTP address that was named. It may be a peer port.
    NoHttpAnswer = 502,
    /// The node is not serving, or there is no leader. A write may or may not have been made.
    Unavailable = 503,
    /// The disk is nearly full.
    DiskFull = 507,
    /// The node has failed. The client also reads a code that it does not know as this one.
    #[serde(other)]
    Internal = 500,
}

impl fmt::Display for Code {
    /// Writes the code as it is on the wire.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
