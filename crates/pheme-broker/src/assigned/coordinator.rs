//! What is done at a shard's leader, and the way there from any node.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::MutexGuard;
use pheme_cluster::Group;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::records::{Badge, Change, Outcome};
use super::report::{self, Found};
use super::roster::Member;
use super::sessions::{log_events, timeout_of};
use super::{AssignedCommand, AssignedError, AssignedReply, Assignment};
use crate::broker::Core;
use crate::group::Groups;
use crate::limits::REMOTE_WAIT_MAX;
use crate::shard::{Action, Shard, ShardCommand, ShardReply};
use crate::{Bounds, Broker, Offset, Once, OnceError, Partition, Unavailable, remote};

/// A call at the leader of the shard with this number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Question(u16, Call);

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Change(AssignedCommand, Option<Once>),
    /// The reply that a request got, if it has been here.
    Recall(Once),
    /// The assignment, once it is not of this version. It may stop waiting sooner than asked.
    Watch {
        group: String,
        badge: Badge,
        version: Option<u64>,
        wait: Duration,
    },
    /// What a member may read: everything, one topic, or one partition of that.
    Locate {
        group: String,
        badge: Badge,
        topic: Option<String>,
        partition: Option<i32>,
    },
    Bounds(Vec<Partition>),
    Describe(String),
    /// The next groups by name, after this one.
    List(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Changed(Outcome),
    Recalled(Option<AssignedReply>),
    Watched(Assignment),
    Located(Standing),
    Bounds(Vec<Option<Bounds>>),
    Found { groups: Vec<Found>, has_more: bool },
}

/// A member's partitions by topic.
#[derive(Serialize, Deserialize)]
pub(super) struct Standing {
    pub(super) version: u64,
    pub(super) topics: Vec<(String, Vec<Owned>)>,
}

/// A partition and its committed offset.
type Owned = (Partition, Option<Offset>);

impl AssignedCommand {
    pub(super) fn new(group: &str, change: Change) -> Self {
        Self { group: group.into(), has_kafka_members: false, change: Some(change) }
    }
}

impl Broker {
    pub(super) async fn call_leader(&self, shard: u16, call: Call) -> Result<Answer, AssignedError> {
        let (core, question) = (&*self.core, Question(shard, call));
        if core.shards.at(shard).serving_term().is_some() {
            return respond(core, self.groups(), question).await;
        }
        core.ask(core.shards.at(shard).leadership().leader, remote::Question::Assigned(question)).await?
    }

    pub(super) async fn call_coordinator(&self, group: &str, call: Call) -> Result<Answer, AssignedError> {
        self.call_leader(self.core.shards.index_for_name(group), call).await
    }

    pub(super) async fn change_group(
        &self,
        group: &str,
        change: Change,
        once: Option<Once>,
    ) -> AssignedReply {
        match self.call_coordinator(group, Call::Change(AssignedCommand::new(group, change), once)).await? {
            Answer::Changed(outcome) => Ok(outcome),
            _ => unreachable!("a change is answered as one"),
        }
    }

    /// With one call for each shard. Those that have no leader, or have been deleted, are left out.
    pub(super) async fn bounds_of(&self, partitions: Vec<Partition>) -> HashMap<Partition, Bounds> {
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            by_shard.entry(partition.shard()).or_default().push(partition);
        }
        let calls =
            by_shard.iter().map(|(&shard, asked)| self.call_leader(shard, Call::Bounds(asked.clone())));
        let answers = join_all(calls.collect::<Vec<_>>()).await;
        let mut known = HashMap::new();
        for (asked, answer) in by_shard.into_values().zip(answers) {
            if let Ok(Answer::Bounds(bounds)) = answer {
                known
                    .extend(asked.into_iter().zip(bounds).filter_map(|(asked, found)| Some((asked, found?))));
            }
        }
        known
    }
}

pub(crate) async fn answer(core: &Core, groups: &Groups, question: Question) -> Option<Bytes> {
    remote::encode(&respond(core, groups, question).await)
}

async fn respond(core: &Core, groups: &Groups, question: Question) -> Result<Answer, AssignedError> {
    let Question(number, call) = question;
    let shard = core.shards.all().get(usize::from(number)).ok_or(Unavailable)?;
    Ok(match call {
        Call::Change(command, once) => Answer::Changed(change(shard, groups, command, once).await?),
        Call::Recall(once) => {
            let first = serve(shard)?.recall(once, core.options.clock.now());
            Answer::Recalled(first.transpose()?.map(reply_of))
        }
        Call::Watch { group, badge, version, wait } => {
            Answer::Watched(watch(shard, &group, &badge, version, wait).await?)
        }
        Call::Locate { group, badge, topic, partition } => {
            Answer::Located(locate(shard, &group, &badge, topic.as_deref(), partition)?)
        }
        Call::Bounds(partitions) => {
            Answer::Bounds(partitions.into_iter().map(|partition| core.bounds(partition).ok()).collect())
        }
        Call::Describe(group) => {
            Answer::Found { groups: Vec::from_iter(report::find(groups, group)?), has_more: false }
        }
        Call::List(after) => report::find_page(groups, number, after)?,
    })
}

/// The shard's machine, if this node leads it.
fn serve(shard: &Group<Shard>) -> Result<MutexGuard<'_, Shard>, Unavailable> {
    let mut machine = shard.machine();
    let term = shard.serving_term();
    machine.assigned.sessions.follow(term);
    term.map(|_| machine).ok_or(Unavailable)
}

/// Finds a member, whose call counts as a heartbeat.
fn greet(machine: &mut Shard, group: &str, badge: &Badge) -> Result<Arc<Member>, AssignedError> {
    let member = machine.assigned.member(group, badge)?.clone();
    machine.assigned.sessions.renew(&member);
    Ok(member)
}

async fn change(
    shard: &Group<Shard>,
    groups: &Groups,
    mut command: AssignedCommand,
    once: Option<Once>,
) -> AssignedReply {
    let caller = match &command.change {
        Some(Change::Resubscribe(change)) => Some(&change.badge),
        Some(Change::Commit(commit)) => Some(&commit.badge),
        _ => None,
    };
    // It is for the command to refuse a stranger: this may be a repeat, from a member that has since left.
    serve(shard).map(|mut machine| drop(caller.map(|badge| greet(&mut machine, &command.group, badge))))?;

    let (group, is_join) = (command.group.clone(), matches!(command.change, Some(Change::Join(_))));
    let build = |has_kafka_members| {
        command.has_kafka_members = has_kafka_members;
        ShardCommand::new(Action::ChangeAssigned(command), once)
    };
    let reply = groups.propose_assigned(&group, is_join, build)?.await?;
    log_events(shard);
    reply_of(reply)
}

fn reply_of(reply: ShardReply) -> AssignedReply {
    match reply {
        ShardReply::AssignedChanged(reply) => reply,
        ShardReply::Repeated(error) => Err(error.into()),
        _ => Err(OnceError::Mismatch.into()),
    }
}

async fn watch(
    shard: &Group<Shard>,
    group: &str,
    badge: &Badge,
    version: Option<u64>,
    wait: Duration,
) -> Result<Assignment, AssignedError> {
    let (member, mut news) = {
        let mut machine = serve(shard)?;
        let member = machine.assigned.member(group, badge)?.clone();
        let news = machine.assigned.sessions.renew(&member).news.subscribe();
        (member, news)
    };
    // The wait itself proves nothing, since its caller may be gone. One that is still there calls again.
    let wait = wait.min(timeout_of(&member) / 3).min(REMOTE_WAIT_MAX);
    if version == Some(member.version) && !wait.is_zero() && timeout(wait, news.changed()).await.is_ok() {
        return Ok(serve(shard)?.assigned.member(group, badge)?.assignment());
    }
    Ok(member.assignment())
}

fn locate(
    shard: &Group<Shard>,
    group: &str,
    badge: &Badge,
    only_topic: Option<&str>,
    only_partition: Option<i32>,
) -> Result<Standing, AssignedError> {
    let mut machine = serve(shard)?;
    let member = greet(&mut machine, group, badge)?;
    let with_offset = |partition| (partition, machine.groups.offset(group, partition));
    let subscriptions = match (only_topic, only_partition) {
        (Some(topic), Some(index)) => {
            let topics = vec![(topic.into(), vec![with_offset(member.check_owned(topic, index)?)])];
            return Ok(Standing { version: member.version, topics });
        }
        (Some(topic), None) => std::slice::from_ref(
            member.subscription(topic).ok_or_else(|| AssignedError::NotSubscribed(topic.into()))?,
        ),
        (None, _) => &member.subscriptions[..],
    };
    let topics = subscriptions.iter().map(|held| {
        let partitions = held.partitions.iter().filter_map(|&index| held.topic.partition(index));
        (held.topic.name.clone(), partitions.map(with_offset).collect())
    });
    Ok(Standing { version: member.version, topics: topics.collect() })
}
