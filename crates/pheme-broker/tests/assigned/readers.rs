//! Members of both kinds of the group [`GROUP`], and the calls that tests make as them.

use std::time::Duration;

use bytes::Bytes;
use pheme_broker::assigned::{AssignedError, Assignment, Caller, Joining, Poll, Polled, Position};
use pheme_broker::group::{
    self, Generation, GroupError, Identity, JoinRequest, Profile, Protocol, SyncRequest,
};
use pheme_broker::{Broker, Draft, Offset, Once, Take};
use pheme_storage::TestDisk;

use crate::support::{new_topic, open};

pub(crate) const GROUP: &str = "readers";
pub(crate) const ACCOUNT: &str = "billing";
pub(crate) const SESSION: Duration = Duration::from_secs(10);

/// With the topics `orders`, of this many partitions, and `refunds`, of one.
pub(crate) async fn broker_with(partitions: u32) -> Broker {
    let broker = open(&TestDisk::new(1)).await;
    create_topics(&broker, partitions).await;
    broker
}

pub(crate) async fn create_topics(broker: &Broker, partitions: u32) {
    broker.create_topic(new_topic("orders", partitions, &[])).await.unwrap();
    broker.create_topic(new_topic("refunds", 1, &[])).await.unwrap();
}

/// Appends `count` messages to a partition of `orders`.
pub(crate) async fn publish(broker: &Broker, partition: i32, count: usize) {
    let draft =
        || Draft { partition: Some(partition), value: Some(Bytes::from("order")), ..Draft::default() };
    let drafts = (0..count).map(|_| draft()).collect();
    broker.send(&broker.topic("orders").unwrap(), drafts, None).await.unwrap();
}

pub(crate) fn at(partition: i32, offset: i64) -> Position {
    Position { topic: "orders".into(), partition, offset: Offset(offset) }
}

pub(crate) fn key(key: &str) -> Option<Once> {
    Some(Once::new(ACCOUNT, key.as_bytes(), b"", b""))
}

pub(crate) fn joining(name: &str, topics: &[&str]) -> Joining {
    let topics = topics.iter().map(|&topic| topic.into()).collect();
    let session_timeout_ms = Some(SESSION.as_millis() as u32);
    Joining { name: Some(name.into()), topics, session_timeout_ms, ..Joining::default() }
}

pub(crate) fn up_to(max_messages: usize) -> Poll {
    let take = Take { max_messages, max_bytes: 1 << 20 };
    Poll { commit: Vec::new(), from: Vec::new(), topic: None, partition: None, at_most_once: false, take }
}

pub(crate) fn taking_one() -> Poll {
    Poll { at_most_once: true, ..up_to(1) }
}

/// The partition and offset of each message, in order.
pub(crate) fn places(polled: &Polled) -> Vec<(i32, i64)> {
    let runs = polled.runs.iter();
    let mut places: Vec<_> = runs
        .flat_map(|(_, partition, run)| run.iter().map(|message| (*partition, message.offset.0)))
        .collect();
    places.sort_unstable();
    places
}

/// As `orders [0, 1] refunds []`.
pub(crate) fn shares(assignment: &Assignment) -> String {
    let shares = assignment.topics.iter().map(|share| format!("{} {:?}", share.topic, share.partitions));
    Vec::from_iter(shares).join(" ")
}

/// A member that the server assigns.
#[derive(Clone)]
pub(crate) struct Reader(pub(crate) Assignment);

impl Reader {
    pub(crate) async fn try_join(
        broker: &Broker,
        name: &str,
        topics: &[&str],
    ) -> Result<Self, AssignedError> {
        broker.join_group(GROUP, ACCOUNT, joining(name, topics), None).await.map(Self)
    }

    pub(crate) async fn join(broker: &Broker, name: &str, topics: &[&str]) -> Self {
        Self::try_join(broker, name, topics).await.unwrap()
    }

    pub(crate) fn caller(&self) -> Caller<'_> {
        Caller { group: GROUP, member_id: &self.0.member_id, account: ACCOUNT }
    }

    pub(crate) async fn shares(&self, broker: &Broker) -> Result<String, AssignedError> {
        broker.watch_assignment(self.caller(), None, Duration::ZERO).await.map(|now| shares(&now))
    }

    /// Waits for an assignment after the last that this call or the join gave.
    pub(crate) async fn next_shares(&mut self, broker: &Broker) -> Result<String, AssignedError> {
        self.0 = broker.watch_assignment(self.caller(), Some(self.0.version), 100 * SESSION).await?;
        Ok(shares(&self.0))
    }

    pub(crate) async fn poll(&self, broker: &Broker, poll: Poll) -> Polled {
        self.try_poll(broker, poll, Duration::ZERO, None).await.unwrap()
    }

    pub(crate) async fn try_poll(
        &self,
        broker: &Broker,
        poll: Poll,
        wait: Duration,
        once: Option<Once>,
    ) -> Result<Polled, AssignedError> {
        broker.poll_group(self.caller(), poll, tokio::time::sleep(wait), |_| Ok(()), once).await
    }

    pub(crate) async fn commit(&self, broker: &Broker, positions: &[Position]) -> Result<(), AssignedError> {
        broker.commit_as_member(self.caller(), positions.to_vec(), None).await
    }

    pub(crate) async fn leave(&self, broker: &Broker) {
        broker.leave_group(self.caller(), None).await.unwrap();
    }
}

/// A Kafka consumer that is alone in the group, and owns partition 0 of `orders`.
#[derive(Clone)]
pub(crate) struct KafkaReader {
    member_id: String,
    generation: Generation,
}

impl KafkaReader {
    pub(crate) async fn join(broker: &Broker) -> Result<Self, GroupError> {
        let profile = Profile {
            client_id: "consumer-1".into(),
            session_timeout_ms: SESSION.as_millis() as u32,
            rebalance_timeout_ms: 60_000,
            protocols: vec![Protocol { name: "range".into(), metadata: Vec::new() }],
            ..Profile::default()
        };
        let protocol_type = "consumer".into();
        let request = JoinRequest {
            member_id: None,
            protocol_type,
            profile,
            can_confirm_id: false,
            can_skip_assignment: false,
        };
        let joined = broker.groups().join(GROUP, request).await?;
        let reader = Self { member_id: joined.member_id, generation: joined.generation };
        let assignments = vec![(&*reader.member_id, &b"\0\x03\0\0\0\x01\0\x06orders\0\0\0\x01\0\0\0\0"[..])];
        let sync = SyncRequest { caller: reader.caller(), protocol_type: None, protocol: None, assignments };
        broker.groups().sync(GROUP, &sync).await?;
        Ok(reader)
    }

    pub(crate) fn caller(&self) -> group::Caller<'_> {
        let identity = Identity { member_id: &self.member_id, instance_id: None };
        group::Caller { identity, generation: self.generation }
    }
}
