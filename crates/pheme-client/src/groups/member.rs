//! A place in a group that keeps itself alive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::api::Code;
use crate::api::groups::{
    Assignment, AssignmentQuery, Delivery, Joining, Offsets, Poll, Position, Share, Start, SubscriptionChange,
};
use crate::limits::{PAUSE_MAX, TAIL_WAIT_MS};
use crate::{Client, Error};

/// Shorter than the server's default, since the heartbeats do not depend on the program's pace.
const SESSION_TIMEOUT_DEFAULT_MS: u32 = 10_000;

/// A member of a group. A task keeps its place alive, and joins again if the place is lost.
///
/// [`poll`](Self::poll), deal with the messages, then [`commit`](Self::commit): each message is then dealt
/// with at least once. A member that is dropped without [`leave`](Self::leave) holds its name and its
/// partitions until its session times out.
#[derive(Debug)]
pub struct Member {
    place: Arc<Place>,
    keeper: AbortHandle,
}

#[derive(Debug)]
struct Place {
    client: Client,
    group: String,
    start: Start,
    assignment: watch::Sender<Assignment>,
    /// By topic and partition, how far it has polled past the committed offset.
    uncommitted: Mutex<BTreeMap<(String, i32), i64>>,
    /// Held while joining again, so that only one caller does.
    rejoining: tokio::sync::Mutex<()>,
}

impl Client {
    /// Joins a group as a [`Member`]. Its session times out after 10 seconds unless `joining` says otherwise.
    pub async fn member(&self, group: &str, mut joining: Joining) -> Result<Member, Error> {
        joining.session_timeout_ms.get_or_insert(SESSION_TIMEOUT_DEFAULT_MS);
        let place = Arc::new(Place {
            assignment: watch::Sender::new(self.join_group(group, &joining).await?),
            client: self.clone(),
            group: group.to_owned(),
            start: joining.start,
            uncommitted: Mutex::default(),
            rejoining: tokio::sync::Mutex::default(),
        });
        Ok(Member { keeper: tokio::spawn(place.clone().keep()).abort_handle(), place })
    }
}

impl Member {
    /// What it subscribes to and owns, as last heard.
    pub fn assignment(&self) -> Assignment {
        self.place.assignment.borrow().clone()
    }

    /// Follows [`Member::assignment`].
    pub fn watch(&self) -> watch::Receiver<Assignment> {
        self.place.assignment.subscribe()
    }

    /// Subscribes to more topics.
    pub async fn subscribe(&self, topics: &[&str]) -> Result<Assignment, Error> {
        self.change(SubscriptionChange {
            subscribe: owned(topics),
            start: self.place.start,
            ..<_>::default()
        })
        .await
    }

    /// Hands its partitions of these topics on.
    pub async fn unsubscribe(&self, topics: &[&str]) -> Result<Assignment, Error> {
        self.change(SubscriptionChange { unsubscribe: owned(topics), ..<_>::default() }).await
    }

    async fn change(&self, change: SubscriptionChange) -> Result<Assignment, Error> {
        let Place { client, group, .. } = &*self.place;
        let change = &change;
        let call = |id: String| async move { client.change_subscription(group, &id, change).await };
        let assignment = self.place.with_rejoin(call).await?;
        self.place.hear(assignment.clone());
        Ok(assignment)
    }

    /// The next messages of its partitions. If there are none it waits up to `wait`, or 25 seconds if
    /// that is less. Nothing is skipped if the call is dropped.
    pub async fn poll(&self, wait: Duration) -> Result<Vec<Delivery>, Error> {
        self.poll_for(None, wait).await
    }

    /// The same, with a bound on their number.
    pub async fn poll_up_to(&self, max_messages: u32, wait: Duration) -> Result<Vec<Delivery>, Error> {
        self.poll_for(Some(max_messages), wait).await
    }

    async fn poll_for(&self, max_messages: Option<u32>, wait: Duration) -> Result<Vec<Delivery>, Error> {
        let wait_ms = Some(wait.as_millis().min(TAIL_WAIT_MS.into()) as u32);
        self.read(Poll { max_messages, wait_ms, ..Poll::default() }).await
    }

    /// Takes the next message of a topic, or of one of its partitions, and commits it in the same call,
    /// with whatever was polled before it in that partition.
    pub async fn take(&self, topic: &str, partition: Option<i32>) -> Result<Option<Delivery>, Error> {
        let topic = Some(topic.to_owned());
        let poll = Poll { topic, partition, at_most_once: true, max_messages: Some(1), ..Poll::default() };
        Ok(self.read(poll).await?.pop())
    }

    async fn read(&self, poll: Poll) -> Result<Vec<Delivery>, Error> {
        let (place, poll) = (&*self.place, &poll);
        let call = |id: String| async move {
            let poll = Poll { from: place.positions(), ..poll.clone() };
            let polled = place.client.poll_group(&place.group, &id, &poll).await?;
            let mut uncommitted = place.uncommitted.lock();
            if poll.at_most_once {
                for Delivery { topic, message } in &polled.messages {
                    uncommitted.remove(&(topic.clone(), message.partition));
                }
            } else if place.assignment.borrow().member_id == id {
                let entry = |next: Position| ((next.topic, next.partition), next.offset);
                *uncommitted = polled.next.into_iter().map(entry).collect();
            }
            Ok(polled.messages)
        };
        place.with_rejoin(call).await
    }

    /// Commits all that [`poll`](Self::poll) has returned. Partitions that have since passed to another
    /// member are left out, and that member reads those messages again.
    pub async fn commit(&self) -> Result<(), Error> {
        let place = &*self.place;
        let call = |id: String| async move {
            loop {
                let offsets = Offsets { offsets: place.positions() };
                if offsets.offsets.is_empty() {
                    return Ok(());
                }
                match place.client.commit_offsets(&place.group, &id, &offsets).await {
                    Ok(()) => {
                        place.forget_committed(offsets.offsets);
                        return Ok(());
                    }
                    Err(error) if matches!(error.code(), Some(Code::NotOwner | Code::UnknownTopic)) => {
                        let now = place.client.assignment(&place.group, &id, <_>::default()).await?;
                        place.uncommitted.lock().retain(|(topic, partition), _| now.owns(topic, *partition));
                        if place.positions() == offsets.offsets {
                            return Err(error);
                        }
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        place.with_rejoin(call).await
    }

    /// Leaves the group, without committing. Its partitions pass to the others at once.
    pub async fn leave(self) -> Result<(), Error> {
        let _not_rejoining = self.place.rejoining.lock().await;
        self.keeper.abort();
        match self.place.client.leave_group(&self.place.group, &self.place.id()).await {
            Err(error) if is_lost(&error) => Ok(()),
            outcome => outcome,
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}

impl Place {
    fn id(&self) -> String {
        self.assignment.borrow().member_id.clone()
    }

    fn positions(&self) -> Vec<Position> {
        let position = |((topic, partition), &offset): (&(String, i32), &i64)| Position {
            topic: topic.clone(),
            partition: *partition,
            offset,
        };
        self.uncommitted.lock().iter().map(position).collect()
    }

    fn forget_committed(&self, committed: Vec<Position>) {
        let mut uncommitted = self.uncommitted.lock();
        for Position { topic, partition, offset } in committed {
            let key = (topic, partition);
            if uncommitted.get(&key) == Some(&offset) {
                uncommitted.remove(&key);
            }
        }
    }

    /// Answers may overtake one another, so only a newer assignment counts.
    fn hear(&self, heard: Assignment) {
        let mut uncommitted = self.uncommitted.lock();
        self.assignment.send_if_modified(|known| {
            let is_newer = heard.member_id == known.member_id && heard.version > known.version;
            if is_newer {
                uncommitted.retain(|(topic, partition), _| heard.owns(topic, *partition));
                *known = heard;
            }
            is_newer
        });
    }

    /// The wait for a new assignment is also the heartbeat.
    async fn keep(self: Arc<Self>) {
        let place = &*self;
        let watch = |id: String| async move {
            let version = Some(place.assignment.borrow().version);
            let query = AssignmentQuery { version, wait_ms: Some(TAIL_WAIT_MS) };
            place.client.assignment(&place.group, &id, query).await
        };
        loop {
            match place.with_rejoin(watch).await {
                Ok(assignment) => place.hear(assignment),
                // The program meets the same failure at its next call.
                Err(_) => tokio::time::sleep(PAUSE_MAX).await,
            }
        }
    }

    /// Makes a call under the member's id, and again under a new one if that has lapsed.
    async fn with_rejoin<T, F>(&self, call: impl Fn(String) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let id = self.id();
        match call(id.clone()).await {
            Err(error) if is_lost(&error) => {
                self.rejoin(&id).await?;
                call(self.id()).await
            }
            outcome => outcome,
        }
    }

    async fn rejoin(&self, lost_id: &str) -> Result<(), Error> {
        let _only_one = self.rejoining.lock().await;
        let mut lost = self.assignment.borrow().clone();
        if lost.member_id != lost_id {
            return Ok(());
        }
        let joined = self.join_like(&lost).await;
        lost.topics = lost.topics.into_iter().map(|share| Share::new(share.topic, Vec::new())).collect();
        let now = joined.as_ref().unwrap_or(&lost);
        let mut uncommitted = self.uncommitted.lock();
        uncommitted.clear();
        self.assignment.send_if_modified(|known| std::mem::replace(known, now.clone()) != *now);
        joined.map(drop)
    }

    /// Joins with the same name, and with those of the same topics that still exist.
    async fn join_like(&self, lost: &Assignment) -> Result<Assignment, Error> {
        let mut joining = Joining {
            name: Some(lost.name.clone()),
            topics: lost.topics.iter().map(|share| share.topic.clone()).collect(),
            start: self.start,
            session_timeout_ms: Some(lost.session_timeout_ms),
        };
        match self.client.join_group(&self.group, &joining).await {
            Err(error) if error.code() == Some(Code::UnknownTopic) => {
                let existing = self.client.topics().await?;
                joining.topics.retain(|name| existing.binary_search_by(|topic| topic.name.cmp(name)).is_ok());
                self.client.join_group(&self.group, &joining).await
            }
            outcome => outcome,
        }
    }
}

fn is_lost(error: &Error) -> bool {
    error.code() == Some(Code::UnknownMember)
}

fn owned(topics: &[&str]) -> Vec<String> {
    topics.iter().map(|&topic| topic.to_owned()).collect()
}
