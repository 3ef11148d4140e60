//! Work queues and their leases. For permissions, a queue is a group of the same name.

mod admin;
mod dead;
mod leases;

use pheme_broker::access::{Action, Resource};
use pheme_broker::queue::{Change, DeadLetterTopic, QueueError, WorkQueue};
use utoipa_axum::routes;

use crate::extract::Path;
use crate::login::Caller;
use crate::openapi::Routes;
use crate::problem::{Code, Problem};
use crate::topics;

pub(crate) fn routes() -> Routes {
    Routes::tagged("queues")
        .with(routes!(admin::list))
        .with(routes!(admin::show, admin::set, admin::delete))
        .with(routes!(leases::lease))
        .with(routes!(leases::acknowledge))
        .with(routes!(leases::extend))
        .with(routes!(leases::give_back))
        .with(routes!(dead::list_dead))
        .with(routes!(dead::retry))
        .with(routes!(dead::discard))
}

/// A topic's name and a queue's.
type Names = Path<(String, String)>;

/// Refuses a caller who may not do this with the queue, or may not read its topic. Looking needs no reading.
fn check(caller: &Caller, Path((topic, queue)): &Names, action: Action) -> Result<(), Problem> {
    caller.check(if action == Action::Describe { action } else { Action::Read }, Resource::Topic(topic))?;
    caller.check(action, Resource::Group(queue))
}

async fn open(caller: &Caller, names: &Names, action: Action) -> Result<WorkQueue, Problem> {
    check(caller, names, action)?;
    let Path((topic, queue)) = names;
    Ok(caller.broker.queue(topics::find(&caller.broker, topic).await?, queue)?)
}

fn may(caller: &Caller, action: Action, topic: &str) -> bool {
    caller.principal.check(action, Resource::Topic(topic)).is_ok()
}

/// What a queue is made with. It gets the usual dead-letter topic only from someone who could have made and
/// written that themselves.
fn defaults(caller: &Caller, queue: &WorkQueue) -> Change {
    let is_allowed = |name: &String| {
        caller.broker.options().auto_create_topics
            && may(caller, Action::Manage, name)
            && may(caller, Action::Write, name)
    };
    let usual = queue.usual_dead_letter_topic().filter(is_allowed);
    Change {
        default_dead_letter_topic: usual.map(|name| DeadLetterTopic { name, may_create: true }),
        ..Change::default()
    }
}

impl From<QueueError> for Problem {
    fn from(error: QueueError) -> Self {
        let code = match error {
            QueueError::UnknownTopic => Code::UnknownTopic,
            QueueError::UnknownQueue => Code::UnknownQueue,
            QueueError::Invalid(_) => Code::InvalidRequest,
            QueueError::TooManyQueues | QueueError::Full => Code::LimitReached,
            QueueError::Repeated(error) => return error.into(),
            QueueError::Unavailable(error) => return error.into(),
            QueueError::Unreadable(_) => {
                tracing::warn!(%error, "could not serve a work queue");
                return Self::new(Code::Internal, "the partition could not be read; the node's log says why");
            }
        };
        Self::new(code, error)
    }
}
