//! Why a call on a group is refused.

use super::limits::{NAME_MAX_BYTES, OFFSET_METADATA_MAX_BYTES, PROTOCOLS_MAX, SESSION_TIMEOUT_MS};
use crate::Unavailable;

/// Why a call on a group is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum GroupError {
    /// The group's id is too long, or is empty in a call about membership.
    #[error("a group id must have 1 to {NAME_MAX_BYTES} bytes")]
    InvalidGroupId,
    /// The session time-out is outside [`SESSION_TIMEOUT_MS`].
    #[error("a session time-out must be within {SESSION_TIMEOUT_MS:?} ms")]
    InvalidSessionTimeout,
    /// The member's names are too long or its protocols too many.
    #[error("a member may offer {PROTOCOLS_MAX} protocols, and its names may have {NAME_MAX_BYTES} bytes")]
    InvalidProfile,
    /// The member has no protocol in common with the others.
    #[error("the member's protocols do not match the group's")]
    InconsistentProtocol,
    /// Stop those members, or use another group.
    #[error("the group has members that joined over HTTP, and Kafka clients cannot share it with them")]
    AssignedByServer,
    /// Join again at once, with this id.
    #[error("the member must join again with the id it was given")]
    MemberIdRequired(String),
    /// Join again as a new member.
    #[error("the group has no such member")]
    UnknownMember,
    /// Stop: another process has taken over this instance id.
    #[error("another member has taken over this instance id")]
    FencedInstance,
    /// Give up the assignment and join again.
    #[error("the group is in another generation")]
    IllegalGeneration,
    /// Join again.
    #[error("the group is rebalancing")]
    RebalanceInProgress,
    /// The group, or all groups together, can take no more members or member data.
    #[error("there is no room for more members or member data")]
    Full,
    /// The leader's assignments do not fit in the room there is. The group rebalances.
    #[error("there is no room for the leader's assignments")]
    AssignmentsTooLarge,
    /// Too many commits await their sync. Try again.
    #[error("the group's coordinator is unavailable")]
    Unavailable,
    /// Find the coordinator and ask there. A call that was under way may or may not have taken effect.
    #[error("this node does not coordinate the group")]
    NotCoordinator,
}

impl From<Unavailable> for GroupError {
    fn from(_: Unavailable) -> Self {
        Self::NotCoordinator
    }
}

/// Why one offset is not committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum OffsetError {
    /// The note to be kept with it is too long.
    #[error("an offset's metadata may have at most {OFFSET_METADATA_MAX_BYTES} bytes")]
    MetadataTooLarge,
    /// Its topic has been deleted.
    #[error("the topic does not exist")]
    UnknownTopic,
    /// There is no room for another offset. Those already there can still be moved.
    #[error("there is no room for more committed offsets")]
    Full,
}
