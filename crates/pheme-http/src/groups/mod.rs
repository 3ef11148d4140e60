//! Consumer groups, their members and their offsets.

mod admin;
mod members;
mod poll;

use pheme_broker::Offset;
use pheme_broker::access::{Action, Resource};
use pheme_broker::assigned::{self, AssignedError};
use pheme_client::api::groups::{Position, Share};
use utoipa_axum::routes;

use crate::login::Caller;
use crate::openapi::Routes;
use crate::problem::{Code, Problem};

pub(crate) fn routes() -> Routes {
    Routes::tagged("groups")
        .with(routes!(admin::list))
        .with(routes!(admin::show, admin::delete))
        .with(routes!(admin::reset))
        .with(routes!(members::join))
        .with(routes!(members::watch, members::resubscribe, members::leave))
        .with(routes!(poll::poll))
        .with(routes!(poll::commit))
}

/// Reading as a group takes the permission to read that, and each of the topics.
fn check_reading<'a>(
    caller: &Caller,
    group: &str,
    topics: impl IntoIterator<Item = &'a String>,
) -> Result<(), Problem> {
    caller.check(Action::Read, Resource::Group(group))?;
    topics.into_iter().try_for_each(|topic| caller.check(Action::Read, Resource::Topic(topic)))
}

fn as_member<'a>(caller: &'a Caller, (group, member_id): &'a (String, String)) -> assigned::Caller<'a> {
    assigned::Caller { group, member_id, account: caller.principal.name() }
}

fn shown_share(share: assigned::Share) -> Share {
    Share::new(share.topic, share.partitions)
}

fn shown_positions(positions: Vec<assigned::Position>) -> Vec<Position> {
    let show =
        |assigned::Position { topic, partition, offset }| Position { topic, partition, offset: offset.0 };
    positions.into_iter().map(show).collect()
}

fn given_positions(positions: Vec<Position>) -> Vec<assigned::Position> {
    let take = |Position { topic, partition, offset }| assigned::Position {
        topic,
        partition,
        offset: Offset(offset),
    };
    positions.into_iter().map(take).collect()
}

impl From<AssignedError> for Problem {
    fn from(error: AssignedError) -> Self {
        let code = match error {
            AssignedError::Repeated(error) => return error.into(),
            AssignedError::Unavailable(error) => return error.into(),
            AssignedError::InvalidGroup
            | AssignedError::InvalidName
            | AssignedError::InvalidSessionTimeout
            | AssignedError::NegativeOffset
            | AssignedError::NamedTwice { .. } => Code::InvalidRequest,
            AssignedError::UnknownGroup => Code::UnknownGroup,
            AssignedError::UnknownMember => Code::UnknownMember,
            AssignedError::UnknownTopic(_) => Code::UnknownTopic,
            AssignedError::UnknownPartition { .. } => Code::UnknownPartition,
            AssignedError::NameTaken(_) => Code::MemberExists,
            AssignedError::NotSubscribed(_) | AssignedError::NotOwner { .. } => Code::NotOwner,
            AssignedError::HasKafkaMembers | AssignedError::HasMembers => Code::GroupInUse,
            AssignedError::OutOfRange { .. } => Code::OffsetOutOfRange,
            AssignedError::Full => Code::LimitReached,
            AssignedError::Overtaken => Code::Conflict,
            AssignedError::Unreadable(_) => Code::Unavailable,
        };
        Self::new(code, error)
    }
}
