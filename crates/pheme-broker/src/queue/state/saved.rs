//! A shard's queues, as a snapshot holds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{
    Definition, Delivery, Failure, Lane, LaneId, Letter, Queue, QueueStore, Roster, Run, Shipment, Span,
    Stage, Tally,
};
use crate::TopicId;

#[derive(prost::Message)]
pub(crate) struct QueueSnapshot {
    #[prost(uint64, tag = 1)]
    last_number: u64,
    #[prost(message, repeated, tag = 2)]
    rosters: Vec<SavedRoster>,
    #[prost(btree_map = "uint32, message", tag = 3)]
    outgoing: BTreeMap<u32, Shipment>,
    #[prost(btree_map = "uint32, message", tag = 4)]
    incoming: BTreeMap<u32, Delivery>,
}

#[derive(prost::Message)]
struct SavedRoster {
    #[prost(bytes = "bytes", tag = 1)]
    topic: Bytes,
    #[prost(uint64, tag = 2)]
    version: u64,
    #[prost(bool, tag = 3)]
    is_unannounced: bool,
    #[prost(message, repeated, tag = 4)]
    queues: Vec<SavedQueue>,
}

#[derive(prost::Message)]
struct SavedQueue {
    #[prost(uint64, tag = 1)]
    number: u64,
    #[prost(message, required, tag = 2)]
    definition: Definition,
    #[prost(message, repeated, tag = 3)]
    lanes: Vec<SavedLane>,
}

#[derive(prost::Message)]
struct SavedLane {
    #[prost(int32, tag = 1)]
    partition: i32,
    #[prost(int64, tag = 2)]
    next: i64,
    #[prost(message, repeated, tag = 3)]
    runs: Vec<SavedRun>,
    #[prost(message, repeated, tag = 4)]
    letters: Vec<SavedLetters>,
}

#[derive(prost::Message)]
struct SavedRun {
    #[prost(message, required, tag = 1)]
    span: Span,
    #[prost(uint32, tag = 2)]
    attempts: u32,
    /// Of a run that is leased.
    #[prost(fixed64, optional, tag = 3)]
    token: Option<u64>,
    /// Of one that is leased or waiting.
    #[prost(int64, optional, tag = 4)]
    until: Option<i64>,
    #[prost(bool, tag = 5)]
    is_dead: bool,
    #[prost(message, repeated, tag = 6)]
    history: Vec<Failure>,
    #[prost(bytes = "bytes", optional, tag = 7)]
    body: Option<Bytes>,
}

/// Letters that are in one partition.
#[derive(prost::Message)]
struct SavedLetters {
    #[prost(bytes = "bytes", tag = 1)]
    topic: Bytes,
    #[prost(int32, tag = 2)]
    partition: i32,
    #[prost(int64, repeated, tag = 3)]
    origins: Vec<i64>,
    #[prost(int64, repeated, tag = 4)]
    offsets: Vec<i64>,
}

impl From<&Run> for SavedRun {
    fn from(run: &Run) -> Self {
        let (token, until) = match run.stage {
            Stage::Leased { token, until } => (Some(token), Some(until)),
            Stage::Waiting { until } => (None, Some(until)),
            Stage::Ready | Stage::Dead => (None, None),
        };
        let (is_dead, history) = (run.stage == Stage::Dead, run.history.to_vec());
        Self {
            span: run.span,
            attempts: run.attempts,
            token,
            until,
            is_dead,
            history,
            body: run.body.clone(),
        }
    }
}

impl From<SavedRun> for Run {
    fn from(saved: SavedRun) -> Self {
        let stage = match (saved.token, saved.until) {
            (Some(token), Some(until)) => Stage::Leased { token, until },
            (None, Some(until)) => Stage::Waiting { until },
            _ if saved.is_dead => Stage::Dead,
            _ => Stage::Ready,
        };
        let SavedRun { span, attempts, history, body, .. } = saved;
        Self { span, stage, attempts, history: history.into(), body }
    }
}

impl SavedLane {
    fn of(partition: i32, lane: &Lane) -> Self {
        let mut letters = BTreeMap::new();
        for Letter { origin, topic, partition, offset } in lane.letters_from(0) {
            let none = || SavedLetters { topic: topic.to_bytes(), partition, ..SavedLetters::default() };
            let saved = letters.entry((topic, partition)).or_insert_with(none);
            saved.origins.push(origin);
            saved.offsets.push(offset);
        }
        let runs = lane.runs().map(SavedRun::from).collect();
        Self { partition, next: lane.next, runs, letters: letters.into_values().collect() }
    }

    fn restore(self, id: LaneId, tally: &mut Tally) -> Lane {
        let mut lane = Lane::new(id, self.next);
        self.runs.into_iter().for_each(|run| lane.put(run.into(), tally));
        for SavedLetters { topic, partition, origins, offsets } in self.letters {
            let topic = TopicId::from_slice(&topic);
            for (origin, offset) in origins.into_iter().zip(offsets) {
                lane.restore_letter(Letter { origin, topic, partition, offset }, tally);
            }
        }
        lane
    }
}

impl QueueStore {
    pub(crate) fn snapshot(&self) -> QueueSnapshot {
        let save_queue = |queue: &Queue| SavedQueue {
            number: queue.number,
            definition: queue.definition.clone(),
            lanes: queue.lanes.iter().map(|(&partition, lane)| SavedLane::of(partition, lane)).collect(),
        };
        let rosters = self.rosters.iter().map(|(&topic, roster)| SavedRoster {
            topic: topic.to_bytes(),
            version: roster.version,
            is_unannounced: self.unannounced.contains(&topic),
            queues: self.of_topic(topic).map(save_queue).collect(),
        });
        QueueSnapshot {
            last_number: self.last_number,
            rosters: rosters.collect(),
            outgoing: self.outgoing.clone(),
            incoming: self.incoming.clone(),
        }
    }

    pub(crate) fn restore(&mut self, snapshot: QueueSnapshot) {
        let QueueSnapshot { last_number, rosters, outgoing, incoming } = snapshot;
        self.queues.values().for_each(|queue| queue.desk.news.notify_one());
        self.alarms.timer.notify_one();
        self.alarms.courier.notify_one();
        *self = Self { last_number, outgoing, incoming, alarms: self.alarms.clone(), ..Self::default() };
        for saved in rosters {
            let topic = TopicId::from_slice(&saved.topic);
            self.rosters.insert(topic, Arc::new(Roster { version: saved.version, ..Roster::default() }));
            self.unannounced.extend(saved.is_unannounced.then_some(topic));
            for SavedQueue { number, definition, lanes } in saved.queues {
                let restore = |lane: SavedLane| {
                    let partition = lane.partition;
                    (partition, Arc::new(lane.restore((number, partition), &mut self.tally)))
                };
                let lanes = lanes.into_iter().map(restore).collect();
                self.enrol(Queue { number, topic, definition, lanes, desk: Arc::default() });
            }
        }
    }
}
