//! Delayed and expiring messages.
//!
//! A batch with delayed records goes, as it came, into a second log of its partition that no client
//! reads. The shard's state keeps only each record's due time and place. When some fall due, the leader
//! reads them and proposes one command that both appends them and takes them off the index, so each is
//! released once. Expired records stay where they are and are left out of what is read.

mod calls;
mod command;
mod expiry;
mod held;
pub mod limits;
mod load;
mod plan;
mod reclaim;
mod release;
mod stage;
mod terms;
mod watch;

use std::sync::Arc;

use pheme_delay::Millis;
use tokio::task::JoinSet;

pub use self::calls::{HeldCursor, HeldError, HeldMessage, HeldPage, HeldStats, NewDue};
pub(crate) use self::calls::{Question, answer};
pub(crate) use self::command::{HeldCommand, HeldReply};
pub(crate) use self::expiry::{Expiry, hole, hole_behind, without_expired};
pub(crate) use self::held::{Held, INNER_ROLLING, SavedHeld};
pub(crate) use self::plan::{Holding, plan};
pub(crate) use self::stage::StageBudget;
pub use self::terms::{DELAY_HEADER, DELIVER_AT_HEADER, ID_HEADER, TTL_HEADER, TimingError};
pub(crate) use self::terms::{Terms, TopicTiming, id_among};
pub(crate) use self::watch::Alarms;
use crate::broker::Core;
use crate::{Offset, Timestamp};

/// A held message: when it falls due, and its place in the partition's log of held messages.
type Key = (Millis, Offset);

/// The digest of a `pheme-id`.
type Id = [u64; 2];

pub(crate) fn start(core: &Arc<Core>, tasks: &mut JoinSet<()>) {
    for shard in core.shards.all() {
        tasks.spawn(watch::keep_watch(core.clone(), shard.clone()));
    }
    tasks.spawn(reclaim::keep_reclaiming(core.clone()));
}

fn millis(time: Timestamp) -> Millis {
    Millis(time.0)
}

/// Whether something that expires at this time, if ever, may no longer be delivered.
pub fn is_expired(expires: Option<Timestamp>, now: Timestamp) -> bool {
    expires.is_some_and(|expires| pheme_delay::is_expired(millis(expires), millis(now)))
}
