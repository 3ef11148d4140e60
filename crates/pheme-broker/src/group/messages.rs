//! What members say to their group, and what they are told.
//!
//! Whatever a group keeps is an owned `String` or `Vec`, so it cannot pin the buffer it came in.

use super::Profile;

/// Counts a group's rebalances. An assignment is good for one generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(pub i32);

/// Where a group stands in the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupState {
    /// It has no members.
    #[default]
    Empty,
    /// It is waiting for its members to join.
    PreparingRebalance,
    /// It is waiting for its leader to hand out assignments.
    CompletingRebalance,
    /// Every member has an assignment.
    Stable,
}

/// Who a caller claims to be.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    /// The id that the group gave it. Empty if it was given none.
    pub member_id: &'a str,
    /// The id that a static member keeps across its own restarts.
    pub instance_id: Option<&'a str>,
}

/// A member, and the generation it believes the group to be in.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    /// Who it is.
    pub identity: Identity<'a>,
    /// The generation it last joined.
    pub generation: Generation,
}

/// A request to be in a group's next generation.
#[derive(Clone, Debug)]
pub struct JoinRequest {
    /// Absent the first time.
    pub member_id: Option<String>,
    /// The family of protocols, such as `consumer`. All members must agree on it.
    pub protocol_type: String,
    /// The member's own terms.
    pub profile: Profile,
    /// The client understands [`MemberIdRequired`](super::GroupError::MemberIdRequired). It then
    /// learns its id before it starts to wait, and leaves no ghost behind if it has to retry.
    pub can_confirm_id: bool,
    /// The client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
}

/// A place in a generation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    /// The generation that was joined.
    pub generation: Generation,
    /// The id to use from now on.
    pub member_id: String,
    /// The member that works out the assignments.
    pub leader_id: String,
    /// The group's family of protocols.
    pub protocol_type: String,
    /// The protocol that was chosen.
    pub protocol: String,
    /// Every member, for the leader. Empty for the others.
    pub members: Vec<MemberDescription>,
    /// The leader should not work out assignments, since the current ones stand.
    pub skip_assignment: bool,
}

/// A request for the caller's assignment, which from the leader also carries everyone's.
#[derive(Clone, Debug)]
pub struct SyncRequest<'a> {
    /// Who asks.
    pub caller: Caller<'a>,
    /// If given, it must be the group's.
    pub protocol_type: Option<&'a str>,
    /// If given, it must be the generation's.
    pub protocol: Option<&'a str>,
    /// Assignments by member id. A member that is left out gets an empty one.
    pub assignments: Vec<(&'a str, &'a [u8])>,
}

/// A member's assignment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    /// The group's family of protocols.
    pub protocol_type: String,
    /// The generation's protocol.
    pub protocol: String,
    /// What the leader wrote for this member.
    pub assignment: Vec<u8>,
}

/// A group in one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Where it stands.
    pub state: GroupState,
    /// Empty if the group has only ever been used to keep offsets.
    pub protocol_type: String,
}

/// A group in full.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// Its state and family of protocols.
    pub summary: Summary,
    /// The chosen protocol. Empty unless the group is stable.
    pub protocol: String,
    /// Their metadata and assignments are empty unless the group is stable.
    pub members: Vec<MemberDescription>,
    /// Its members are those of [`assigned`](crate::assigned), shown as if they were Kafka's consumers.
    pub is_assigned_by_server: bool,
}

/// A member as others see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    /// The id that the group gave it.
    pub member_id: String,
    /// Present if it is static.
    pub instance_id: Option<String>,
    /// Its client's name for itself.
    pub client_id: String,
    /// Where it connected from.
    pub client_host: String,
    /// What it offered under the chosen protocol.
    pub metadata: Vec<u8>,
    /// What the leader wrote for it.
    pub assignment: Vec<u8>,
}
