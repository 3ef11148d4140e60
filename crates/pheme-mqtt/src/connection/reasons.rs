//! The broker's outcomes as MQTT's reason codes.

use pheme_broker::PublishError;

use crate::packet::{Fault, Reason};
use crate::state::Reply;

pub(super) fn unavailable() -> Fault {
    Reason::BUSY.because("a shard is between leaders; try again")
}

pub(super) fn refusal(error: &PublishError) -> Fault {
    let reason = match error {
        PublishError::Unavailable(_) | PublishError::UnknownTopic => return unavailable(),
        PublishError::Timing { reason, .. } => return Reason::NOT_ACCEPTED.because(reason.to_string()),
        PublishError::DiskFull | PublishError::TooManyHeld | PublishError::TooLarge { .. } => {
            Reason::QUOTA_EXCEEDED
        }
        _ => Reason::NOT_ACCEPTED,
    };
    reason.because(error.to_string())
}

/// The reply to a command of a connection that still has its session.
pub(super) fn settled(outcome: Result<Reply, PublishError>) -> Result<Reply, Fault> {
    match outcome.map_err(|error| refusal(&error))? {
        Reply::Stale => {
            Err(Reason::TAKEN_OVER.because("this connection no longer holds its client id's state"))
        }
        reply => Ok(reply),
    }
}
