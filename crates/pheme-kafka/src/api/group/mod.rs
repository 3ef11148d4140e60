//! The calls about consumer groups. The protocol's rules are in [`pheme_broker::group`].

pub(super) mod coordinator;
pub(super) mod inspect;
pub(super) mod membership;
pub(super) mod offset_commit;
pub(super) mod offset_fetch;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use pheme_broker::access::{Action, Resource};
use pheme_broker::group::{Caller, Generation, GroupError, Identity};

use super::Context;

/// Whether the client may take part in a group, or the code that refuses it.
fn admit(context: &Context<'_>, group_id: &str) -> Result<(), i16> {
    context.session.authorize(Action::Read, Resource::Group(group_id)).map_err(|error| error.code())
}

fn identity<'a>(member_id: &'a str, instance_id: &'a Option<StrBytes>) -> Identity<'a> {
    Identity { member_id, instance_id: instance_id.as_deref() }
}

fn caller<'a>(member_id: &'a str, instance_id: &'a Option<StrBytes>, generation: i32) -> Caller<'a> {
    Caller { identity: identity(member_id, instance_id), generation: Generation(generation) }
}

fn code(error: &GroupError) -> i16 {
    of_group(error).code()
}

fn of_group(error: &GroupError) -> ResponseError {
    match error {
        GroupError::InvalidGroupId => ResponseError::InvalidGroupId,
        GroupError::InvalidSessionTimeout => ResponseError::InvalidSessionTimeout,
        GroupError::InvalidProfile => ResponseError::InvalidRequest,
        GroupError::InconsistentProtocol | GroupError::AssignedByServer => {
            ResponseError::InconsistentGroupProtocol
        }
        GroupError::MemberIdRequired(_) => ResponseError::MemberIdRequired,
        GroupError::UnknownMember => ResponseError::UnknownMemberId,
        GroupError::FencedInstance => ResponseError::FencedInstanceId,
        GroupError::IllegalGeneration => ResponseError::IllegalGeneration,
        GroupError::RebalanceInProgress => ResponseError::RebalanceInProgress,
        GroupError::Full => ResponseError::GroupMaxSizeReached,
        // The protocol has no code for this. Kafka gives the same when a group outgrows its record.
        GroupError::AssignmentsTooLarge => ResponseError::UnknownServerError,
        GroupError::Unavailable => ResponseError::CoordinatorNotAvailable,
        GroupError::NotCoordinator => ResponseError::NotCoordinator,
    }
}

fn outcome_code(outcome: &Result<(), GroupError>) -> i16 {
    outcome.as_ref().err().map_or(0, code)
}
