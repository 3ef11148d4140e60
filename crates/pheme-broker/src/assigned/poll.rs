//! Reading as a member. The server keeps no position but the committed one, so a lost answer skips nothing.

use std::collections::HashMap;
use std::pin::{Pin, pin};

use futures_util::future::{FusedFuture, FutureExt};
use tokio::sync::SemaphorePermit;
use tokio::time::sleep;

use super::coordinator::{Answer, Call};
use super::limits::{LEADERLESS_RETRY, POLL_MAX_PARTITIONS, REREAD_BYTES};
use super::offsets::marks_of;
use super::records::Mark;
use super::roster::partition_of;
use super::{AssignedError, Caller, Position};
use crate::limits::REMOTE_WAIT_MAX;
use crate::{Broker, Message, Offset, Once, Partition, ReadError, Take, Unavailable};

/// A member's request for messages.
#[derive(Clone, Debug)]
pub struct Poll {
    /// Offsets to commit first. Those in others' partitions are left out.
    pub commit: Vec<Position>,
    /// Where to read from, if that is past the committed offsets.
    pub from: Vec<Position>,
    /// Read only this topic.
    pub topic: Option<String>,
    /// Read only this partition of `topic`.
    pub partition: Option<i32>,
    /// Commit the messages before returning them. No other call then gets them.
    pub at_most_once: bool,
    /// How much to read, from all partitions together.
    pub take: Take,
}

/// What a poll found. It has no messages only if every partition that it looked at is at its end.
#[derive(Default)]
pub struct Polled {
    /// Runs of one partition's messages, each with its topic and partition.
    pub runs: Runs,
    /// Where the member now is, in those of the partitions looked at in which that is past the committed offset.
    pub next: Vec<Position>,
}

/// A poll's place in one partition.
struct Cursor {
    /// Its topic's place in [`Round::topics`].
    topic: usize,
    partition: Partition,
    /// Where the next member to own the partition would begin.
    committed: Offset,
    next: Offset,
    /// `None` if the partition has no leader.
    end: Option<Offset>,
}

impl Cursor {
    fn backlog(&self) -> usize {
        self.end.map_or(0, |end| usize::try_from(end.0 - self.next.0).unwrap_or(0))
    }
}

/// One look at a member's partitions.
struct Round {
    version: u64,
    topics: Vec<String>,
    cursors: Vec<Cursor>,
}

/// Offsets by topic and partition.
type Positions = HashMap<String, HashMap<i32, Offset>>;

impl Broker {
    /// Reads from a member's partitions, fairly. If there is nothing, it waits until `patience` ends.
    /// `permit` is asked about each topic before it is read.
    pub async fn poll_group<E: From<AssignedError>>(
        &self,
        caller: Caller<'_>,
        mut poll: Poll,
        patience: impl Future<Output = ()>,
        permit: impl Fn(&str) -> Result<(), E>,
        once: Option<Once>,
    ) -> Result<Polled, E> {
        let mut patience = pin!(patience.fuse());
        let mut positions = Positions::new();
        remember(&mut positions, marks_of(std::mem::take(&mut poll.from))?);
        if !poll.commit.is_empty() {
            let marks = marks_of(std::mem::take(&mut poll.commit))?;
            marks.iter().try_for_each(|mark| permit(&mark.topic))?;
            self.commit_marks(caller, marks, true, once.map(|once| once.part(0))).await?;
        }
        if let Some(topic) = &poll.topic {
            permit(topic)?;
        }
        // Each try to take messages is a part of its own, so a repeat finds the one that succeeded.
        for attempt in 1.. {
            let once = once.filter(|_| poll.at_most_once).map(|once| once.part(attempt));
            let taken = match self.recall_taken(caller, once).await? {
                Some(taken) => taken,
                None => {
                    let (polled, marks, _turn) =
                        self.gather(caller, &poll, &mut positions, &permit, patience.as_mut()).await?;
                    if !poll.at_most_once || marks.is_empty() {
                        return Ok(polled);
                    }
                    match self.commit_marks(caller, marks.clone(), false, once).await {
                        Ok(taken) if taken == marks => return Ok(Polled { next: Vec::new(), ..polled }),
                        taken => taken,
                    }
                }
            };
            match taken {
                Ok(marks) => {
                    marks.iter().try_for_each(|mark| permit(&mark.topic))?;
                    return Ok(self.read_again(marks).await?);
                }
                // The next look sees who owns what now, and how far it is committed.
                Err(
                    AssignedError::Overtaken
                    | AssignedError::NotOwner { .. }
                    | AssignedError::NotSubscribed(_),
                ) => {}
                Err(error) => return Err(error.into()),
            }
        }
        unreachable!("there is always another attempt")
    }

    async fn recall_taken(
        &self,
        caller: Caller<'_>,
        once: Option<Once>,
    ) -> Result<Option<Result<Vec<Mark>, AssignedError>>, AssignedError> {
        let Some(once) = once else { return Ok(None) };
        match self.call_coordinator(caller.group, Call::Recall(once)).await? {
            Answer::Recalled(first) => Ok(first.map(|reply| reply.map(|outcome| outcome.into_marks()))),
            _ => unreachable!("a recall is answered as one"),
        }
    }

    /// Reads until it has messages or the time is up. The marks are what would commit them.
    async fn gather<E: From<AssignedError>>(
        &self,
        caller: Caller<'_>,
        poll: &Poll,
        positions: &mut Positions,
        permit: impl Fn(&str) -> Result<(), E>,
        mut patience: Pin<&mut impl FusedFuture<Output = ()>>,
    ) -> Result<(Polled, Vec<Mark>, SemaphorePermit<'_>), E> {
        loop {
            let mut round = self.look(caller, poll, positions).await?;
            round.topics.iter().try_for_each(|topic| permit(topic))?;
            let has_backlog = round.cursors.iter().any(|cursor| cursor.backlog() > 0);
            let turn = self.page_turn().await;
            let (runs, marks) = self.read_fairly(&mut round, poll.take).await?;
            let is_late = patience.is_terminated() || patience.as_mut().now_or_never().is_some();
            if runs.is_empty() && has_backlog {
                // What it read had expired or been compacted away, unless it could read nothing at all.
                if marks.iter().all(|mark| mark.taken_from == Some(mark.offset)) {
                    return Err(AssignedError::from(Unavailable).into());
                }
                remember(positions, marks);
                tokio::task::yield_now().await;
            } else if runs.is_empty() && !is_late {
                drop(turn);
                // A request may name any number of partitions, and only the member's own are kept while it waits.
                *positions = Positions::new();
                for Position { topic, partition, offset } in round.ahead() {
                    positions.entry(topic).or_default().insert(partition, offset);
                }
                tokio::select! {
                biased;
                () = patience.as_mut() => {}
                news = self.wait_for_news(caller, &round) => news?,
                }
            } else if runs.is_empty() && round.cursors.iter().any(|cursor| cursor.end.is_none()) {
                return Err(AssignedError::from(Unavailable).into());
            } else {
                return Ok((Polled { runs, next: round.ahead() }, marks, turn));
            }
        }
    }

    async fn look(
        &self,
        caller: Caller<'_>,
        poll: &Poll,
        positions: &Positions,
    ) -> Result<Round, AssignedError> {
        if let Some(name) = &poll.topic {
            let topic = self.existing_topic(name).await?;
            poll.partition.map(|index| partition_of(&topic, index)).transpose()?;
        }
        let (group, topic) = (caller.group.into(), poll.topic.clone());
        let call = Call::Locate { group, badge: caller.badge()?, topic, partition: poll.partition };
        let Answer::Located(standing) = self.call_coordinator(caller.group, call).await? else {
            unreachable!("a member's partitions were asked for")
        };
        let owned = standing.topics.iter().flat_map(|(_, owned)| owned);
        let partitions = Vec::from_iter(owned.map(|&(partition, _)| partition));
        let all_bounds = self.bounds_of(partitions).await;

        let mut round = Round { version: standing.version, topics: Vec::new(), cursors: Vec::new() };
        for (topic, (name, owned)) in standing.topics.into_iter().enumerate() {
            let known = positions.get(&name);
            round.cursors.extend(owned.into_iter().map(|(partition, committed)| {
                let bounds = all_bounds.get(&partition);
                let start = bounds.map_or(Offset(0), |bounds| bounds.start);
                let committed = committed.map_or(start, |committed| committed.max(start));
                let position = known.and_then(|known| known.get(&partition.index()));
                let next = position.map_or(committed, |&position| position.max(committed));
                Cursor { topic, partition, committed, next, end: bounds.map(|bounds| bounds.end) }
            }));
            round.topics.push(name);
        }
        Ok(round)
    }

    /// Each partition that is drawn gets an even part of `take`, and what the others leave.
    async fn read_fairly(
        &self,
        round: &mut Round,
        mut take: Take,
    ) -> Result<(Runs, Vec<Mark>), AssignedError> {
        let mut drawn = Vec::from_iter(round.cursors.iter_mut().filter(|cursor| cursor.backlog() > 0));
        fastrand::shuffle(&mut drawn);
        drawn.truncate(POLL_MAX_PARTITIONS);
        let (mut runs, mut marks) = (Vec::new(), Vec::new());
        while let Some(cursor) = drawn.pop() {
            let sharers = drawn.len() + 1;
            let even_part = take.max_messages.div_ceil(sharers);
            let others_want: usize = drawn.iter().map(|other| other.backlog().min(even_part)).sum();
            let max_messages = even_part.max(take.max_messages.saturating_sub(others_want));
            let part = Take { max_messages, max_bytes: take.max_bytes.div_ceil(sharers) };
            let page = match self.read(cursor.partition, cursor.next, part).await {
                Ok(page) => page,
                // Retention or a deletion got there first, which the next look will show.
                Err(ReadError::OutOfRange(_) | ReadError::UnknownTopic) => continue,
                Err(error) if runs.is_empty() => return Err(error.into()),
                Err(_) => continue,
            };
            let (topic, partition) = (&round.topics[cursor.topic], cursor.partition.index());
            marks.push(Mark {
                topic: topic.clone(),
                partition,
                offset: page.next.0,
                taken_from: Some(cursor.next.0),
            });
            cursor.next = page.next;
            take.max_messages = take.max_messages.saturating_sub(page.messages.len());
            take.max_bytes = take.max_bytes.saturating_sub(page.messages.iter().map(Message::bytes).sum());
            if !page.messages.is_empty() {
                runs.push((topic.clone(), partition, page.messages));
            }
            if take.max_messages == 0 || take.max_bytes == 0 {
                break;
            }
        }
        Ok((runs, marks))
    }

    async fn wait_for_news(&self, caller: Caller<'_>, round: &Round) -> Result<(), AssignedError> {
        let led = round.cursors.iter().filter(|cursor| cursor.end.is_some());
        let ends = Vec::from_iter(led.map(|cursor| (cursor.partition, cursor.next)));
        let is_all_led = ends.len() == round.cursors.len();
        tokio::select! {
            biased;
            () = self.wait_for_records(&ends), if !ends.is_empty() => Ok(()),
            () = sleep(LEADERLESS_RETRY), if !is_all_led => Ok(()),
            changed = self.watch_assignment(caller, Some(round.version), REMOTE_WAIT_MAX) => changed.map(drop),
        }
    }

    /// The messages that an earlier sending of the same request took.
    async fn read_again(&self, marks: Vec<Mark>) -> Result<Polled, AssignedError> {
        let _turn = self.page_turn().await;
        let mut polled = Polled::default();
        for mark in marks {
            let partition = partition_of(&*self.existing_topic(&mark.topic).await?, mark.partition)?;
            let (mut next, end) = (Offset(mark.taken_from.unwrap_or(mark.offset)), Offset(mark.offset));
            while next < end {
                let take = Take { max_messages: (end.0 - next.0) as usize, max_bytes: REREAD_BYTES };
                match self.read(partition, next, take).await {
                    Ok(page) if page.next <= next => break,
                    Ok(mut page) => {
                        next = page.next;
                        page.messages.retain(|message| message.offset < end);
                        polled.runs.push((mark.topic.clone(), mark.partition, page.messages));
                    }
                    Err(ReadError::OutOfRange(bounds)) => {
                        next = if next < bounds.start { bounds.start } else { end }
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(polled)
    }
}

type Runs = Vec<(String, i32, Vec<Message>)>;

impl Round {
    /// The places that are past the committed offsets.
    fn ahead(&self) -> Vec<Position> {
        let ahead = self.cursors.iter().filter(|cursor| cursor.next > cursor.committed);
        let position = |cursor: &Cursor| Position {
            topic: self.topics[cursor.topic].clone(),
            partition: cursor.partition.index(),
            offset: cursor.next,
        };
        ahead.map(position).collect()
    }
}

fn remember(positions: &mut Positions, marks: Vec<Mark>) {
    for mark in marks {
        positions.entry(mark.topic).or_default().insert(mark.partition, Offset(mark.offset));
    }
}
