//! Writers and readers that work through any node, and check all that they are told against one history.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use pheme_broker::batch::{Compression, Producer};
use pheme_broker::group::Committed;
use pheme_broker::{Broker, Offset, PublishError, ReadError, ReadLimit, TopicId};
use tokio::time::{sleep, timeout};

use crate::node::Node;
use crate::support::{Row, Stream, batch_of, new_topic, rows_of};
use crate::world::World;

pub(crate) const TOPIC: &str = "load";
const GROUP: &str = "readers";
pub(crate) const LIMIT: ReadLimit = ReadLimit { max_bytes: 8000, at_least_one: true };
/// How long a client waits for one node before it tries another.
const CALL_TIMEOUT: Duration = Duration::from_millis(700);
const THINKING_MAX_MS: u64 = 200;

/// What clients have been told about one partition.
#[derive(Default)]
struct History {
    keys: BTreeMap<i64, String>,
    written_once: BTreeSet<String>,
    end: i64,
    acknowledged: Vec<usize>,
}

impl History {
    fn note(&mut self, offset: i64, key: String) {
        match self.keys.insert(offset, key.clone()) {
            Some(before) => assert_eq!(before, key, "offset {offset} had two records"),
            None => assert!(self.written_once.insert(key.clone()), "{key} is at {offset} and elsewhere"),
        }
        self.end = self.end.max(offset + 1);
    }
}

pub(crate) struct Load {
    nodes: Vec<Rc<Node>>,
    histories: Vec<RefCell<History>>,
    /// The consumer group's last acknowledged offset.
    committed: Cell<i64>,
    /// Whether each topic made on the side should exist, where that is known.
    topics: RefCell<BTreeMap<TopicId, bool>>,
    is_over: Cell<bool>,
    random: RefCell<fastrand::Rng>,
}

impl Load {
    const WRITERS_PER_PARTITION: usize = 2;

    /// Creates a topic with a partition on each shard through the first machine, and starts using it.
    pub(crate) fn start(world: &mut World) -> Rc<Self> {
        let create = async |broker: Broker| {
            let new = new_topic(TOPIC, broker.shards().into(), &[("segment.bytes", "20000")]);
            let partitions = broker.create_topic(new).await.unwrap().partition_count() as usize;
            let ids = (0..partitions * Self::WRITERS_PER_PARTITION).map(|_| broker.new_producer_id());
            (partitions, join_all(ids).await)
        };
        let (partitions, ids) = world.on(1, create);
        let history =
            |_| History { acknowledged: vec![0; Self::WRITERS_PER_PARTITION], ..History::default() };
        let load = Rc::new(Self {
            nodes: world.nodes.clone(),
            histories: (0..partitions).map(history).map(RefCell::new).collect(),
            committed: Cell::new(0),
            topics: RefCell::default(),
            is_over: Cell::new(false),
            random: world.random.fork().into(),
        });
        for (number, id) in ids.into_iter().enumerate() {
            world.spawn(load.clone().keep_writing(number % partitions, number / partitions, id.unwrap().0));
        }
        (0..partitions).for_each(|partition| world.spawn(load.clone().keep_reading(partition)));
        world.spawn(load.clone().keep_committing());
        world.spawn(load.clone().keep_changing_topics());
        load.goes_on(world);
        load
    }

    /// Waits until every writer has had more acknowledged.
    #[track_caller]
    pub(crate) fn goes_on(&self, world: &mut World) {
        let counts = || self.histories.iter().flat_map(|history| history.borrow().acknowledged.clone());
        // Three may have been answered just before.
        let wanted: Vec<_> = counts().map(|count| count + 4).collect();
        let committed = self.committed.get();
        world.until("commits go on", |_| self.committed.get() > committed);
        world.until("writes go on", |_| counts().zip(&wanted).all(|(count, &wanted)| count >= wanted));
    }

    /// Checks that writes go on, stops, and checks the log.
    #[track_caller]
    pub(crate) fn finish(&self, world: &mut World, through: usize) {
        self.goes_on(world);
        self.is_over.set(true);
        self.check(world, through);
    }

    /// Checks that the log holds all that any client was ever told, and nothing twice.
    #[track_caller]
    pub(crate) fn check(&self, world: &mut World, through: usize) {
        for (partition, history) in self.histories.iter().enumerate() {
            let mut rows = None;
            let told_end = history.borrow().end;
            world.until("the log is read", |world| {
                let read =
                    async move |broker| read_through(&Stream::of(&broker, TOPIC, partition as i32)).await;
                rows = world.on(through, read).ok();
                rows.is_some()
            });
            let rows = rows.unwrap();
            assert!(rows.len() as i64 >= told_end, "partition {partition} has lost its end");
            for (expected, (offset, key, _)) in (0..).zip(rows) {
                assert_eq!(offset, expected, "partition {partition} has a gap");
                history.borrow_mut().note(offset, key);
            }
        }
        for (id, exists) in self.topics.take() {
            let found = world.on(through, async move |broker| {
                while broker.cluster().catch_up().await.is_err() {
                    sleep(CALL_TIMEOUT).await;
                }
                broker.topic_by_id(id).is_some()
            });
            assert_eq!(found, exists, "whether {id:?} exists");
        }
    }

    /// Thinks a little, and then runs `job` on some node.
    async fn anywhere<T: 'static>(
        &self,
        partition: usize,
        job: impl AsyncFnOnce(Stream) -> T + 'static,
    ) -> Option<T> {
        let thinking = self.random.borrow_mut().u64(..THINKING_MAX_MS);
        sleep(Duration::from_millis(thinking)).await;
        let running: Vec<_> = self.nodes.iter().filter(|node| node.is_on.get()).collect();
        let node = self.random.borrow_mut().choice(running)?;
        let call = node.call(async move |broker| {
            broker.topic(TOPIC)?;
            Some(job(Stream::of(&broker, TOPIC, partition as i32)).await)
        });
        timeout(CALL_TIMEOUT, call).await.ok()??
    }

    /// An idempotent producer, which has a few batches in flight and sends each until it is acknowledged.
    async fn keep_writing(self: Rc<Self>, partition: usize, writer: usize, id: i64) {
        let history = &self.histories[partition];
        let key = move |sequence| format!("{id}-{sequence}");
        while !self.is_over.get() {
            let first = history.borrow().acknowledged[writer] as i32;
            let count = self.random.borrow_mut().i32(1..=3);
            let send = async move |stream: Stream| {
                let value = "v".repeat(300);
                let batches = (first..first + count).map(|base_sequence| {
                    let producer = Producer { id, epoch: 0, base_sequence };
                    batch_of(Compression::None, Some(producer), &[(0, &key(base_sequence), Some(&value))])
                });
                join_all(batches.map(|batch| stream.send(batch))).await
            };
            for (sequence, outcome) in (first..).zip(self.anywhere(partition, send).await.unwrap_or_default())
            {
                match outcome {
                    Ok(appended) => {
                        let mut history = history.borrow_mut();
                        history.note(appended.base_offset.0, key(sequence));
                        history.acknowledged[writer] += 1;
                    }
                    Err(PublishError::Unavailable(_)) => break,
                    Err(error) => panic!("{} was refused: {error}", key(sequence)),
                }
            }
        }
    }

    async fn keep_committing(self: Rc<Self>) {
        while !self.is_over.get() {
            let told = self.committed.get();
            let commit = async move |Stream { broker, partition, .. }| {
                let found = broker.groups().committed(GROUP, partition).ok()?;
                let found = found.map_or(0, |committed| committed.offset().0);
                assert!((told..=told + 1).contains(&found), "{told} was committed, and {found} is found");
                let next = Committed::new(Offset(told + 1), None, "").unwrap();
                broker.groups().commit(GROUP, None, vec![(partition, next)]).await.ok()
            };
            if let Some(outcomes) = self.anywhere(0, commit).await.flatten() {
                assert!(matches!(outcomes[..], [Ok(())]), "{outcomes:?}");
                self.committed.set(told + 1);
            }
        }
    }

    /// Creates topics, uses each at once, and deletes every other one.
    async fn keep_changing_topics(self: Rc<Self>) {
        for number in (0..).take_while(|_| !self.is_over.get()) {
            sleep(CALL_TIMEOUT).await;
            let create = async move |Stream { broker, .. }| {
                let name = format!("side-{number}");
                let topic = broker.create_topic(new_topic(&name, 1, &[])).await.ok()?;
                let sent = Stream::of(&broker, &name, 0)
                    .send(batch_of(Compression::None, None, &[(0, "", None)]))
                    .await;
                assert!(matches!(sent, Ok(_) | Err(PublishError::Unavailable(_))), "{name}: {sent:?}");
                Some(topic.id)
            };
            let Some(id) = self.anywhere(0, create).await.flatten() else { continue };
            let delete = async move |stream: Stream| stream.broker.delete_topic(id).await;
            if number % 2 == 0 {
                self.topics.borrow_mut().insert(id, true);
            } else if let Some(Ok(())) = self.anywhere(0, delete).await {
                self.topics.borrow_mut().insert(id, false);
            }
        }
    }

    /// Mostly follows the end, and sometimes looks back.
    async fn keep_reading(self: Rc<Self>, partition: usize) {
        let history = &self.histories[partition];
        while !self.is_over.get() {
            let told_end = history.borrow().end;
            let back = self.random.borrow_mut().choice([0, 0, 3, 40, told_end]).unwrap();
            let from = (told_end - back).max(0);
            let fetch =
                async move |stream: Stream| stream.broker.fetch(stream.partition, Offset(from), LIMIT).await;
            match self.anywhere(partition, fetch).await {
                Some(Ok(fetched)) => {
                    let (end, rows) = (fetched.bounds.end.0, rows_of(&fetched));
                    assert!(end >= told_end, "partition {partition}'s end went from {told_end} to {end}");
                    assert!(from == end || !rows.is_empty(), "partition {partition} has nothing at {from}");
                    let mut history = history.borrow_mut();
                    history.end = history.end.max(end);
                    for (expected, (offset, key, _)) in (from..).zip(rows) {
                        assert_eq!(offset, expected, "partition {partition} has a gap");
                        history.note(offset, key);
                    }
                }
                None | Some(Err(ReadError::Unavailable(_) | ReadError::Storage(_))) => {}
                Some(Err(error)) => panic!("reading partition {partition} at {from}: {error}"),
            }
        }
    }
}

/// A whole partition, through a node that need not lead it.
pub(crate) async fn read_through(stream: &Stream) -> Result<Vec<Row>, ReadError> {
    let mut rows: Vec<Row> = Vec::new();
    loop {
        let from = Offset(rows.last().map_or(0, |row| row.0 + 1));
        let fetched = stream.broker.fetch(stream.partition, from, LIMIT).await?;
        if fetched.batches.is_empty() {
            return Ok(rows);
        }
        rows.extend(rows_of(&fetched));
    }
}
