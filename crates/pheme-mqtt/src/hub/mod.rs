//! What a node's connections share.

mod chunk;
mod feed;
mod live;
mod pool;
mod questions;
mod seat;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use pheme_broker::access::{Action, Principal, Resource};
use pheme_broker::layer::LayerHandle;
use pheme_broker::route::DEFAULT_TOPIC;
use pheme_broker::{Broker, CreateTopicError, Timestamp, Topic};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;

pub(crate) use self::chunk::{Chunk, Match, Parcel, each_match};
pub(crate) use self::live::Behind;
use self::live::Live;
use self::pool::Pool;
pub(crate) use self::pool::Ticket;
pub(crate) use self::questions::{BacklogPage, Dismissal, Question, RetainedPage};
pub(crate) use self::seat::Seat;
use crate::MqttOptions;
use crate::keeper::{self, Scanner};
use crate::limits::LARGE_PACKETS_MAX_BYTES;
use crate::mapping::{Mapping, Target};
use crate::metrics::Metrics;
use crate::packet::{Fault, Reason};
use crate::routing::new_topic;
use crate::shared::{Made, Tables};
use crate::state::{Source, State};

pub(crate) struct Hub {
    pub(crate) broker: Broker,
    /// That of the shard which has the sessions.
    pub(crate) layer: LayerHandle<State>,
    pub(crate) options: MqttOptions,
    pub(crate) metrics: Metrics,
    pub(crate) mapping: watch::Sender<Arc<Mapping>>,
    pub(crate) pool: Pool,
    pub(crate) scanner: Scanner,
    pub(crate) tables: Tables,
    pub(crate) queues_made: Made,
    pub(crate) large_packets: Arc<Semaphore>,
    /// As of the last roll call.
    pub(crate) is_retained_full: AtomicBool,
    live: Mutex<Live>,
    first_seat_taken: Notify,
}

impl Hub {
    /// The tasks hold the hub, so the caller holds the tasks.
    pub(crate) fn start(broker: &Broker, options: MqttOptions) -> (Arc<Self>, JoinSet<()>) {
        let catalog = broker.watch_catalog();
        let hub = Arc::new(Self {
            broker: broker.clone(),
            layer: broker.layer(DEFAULT_TOPIC),
            options,
            metrics: Metrics::default(),
            mapping: watch::Sender::new(Arc::new(Mapping::read(broker))),
            pool: Pool::default(),
            scanner: Scanner::default(),
            tables: Tables::default(),
            queues_made: Made::default(),
            large_packets: Arc::new(Semaphore::new(LARGE_PACKETS_MAX_BYTES)),
            is_retained_full: AtomicBool::new(false),
            live: Mutex::new(Live::new()),
            first_seat_taken: Notify::new(),
        });
        questions::answer_peers(&hub);
        let mut tasks = JoinSet::new();
        tasks.spawn(hub.clone().follow_catalog(catalog));
        tasks.spawn(feed::keep_feeding(hub.clone()));
        tasks.spawn(pool::keep_publishing(hub.clone()));
        tasks.spawn(seat::keep_lease(hub.clone()));
        tasks.spawn(keeper::run(hub.clone()));
        (hub, tasks)
    }

    async fn follow_catalog(self: Arc<Self>, mut catalog: watch::Receiver<()>) {
        while catalog.changed().await.is_ok() {
            self.refresh();
        }
    }

    pub(crate) fn mapping(&self) -> Arc<Mapping> {
        self.mapping.borrow().clone()
    }

    pub(crate) fn refresh(&self) {
        // Read while the old one is held, so that an older reading never replaces a newer.
        self.mapping.send_modify(|mapping| {
            *mapping = Arc::new(Mapping::read(&self.broker));
            self.live.lock().remap(mapping);
        });
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.broker.options().clock.now()
    }

    /// Creates a target's topic, if it has none. That needs no permission: the route is the operator's leave.
    pub(crate) async fn create(&self, target: &Target) -> Result<(), Fault> {
        if target.topic.is_some() {
            return Ok(());
        }
        let created = self.broker.create_topic(new_topic(&target.name)).await;
        self.refresh();
        match created {
            Ok(_) | Err(CreateTopicError::AlreadyExists) if self.mapping().has_topic(&target.name) => Ok(()),
            Ok(_) | Err(CreateTopicError::AlreadyExists) => Err(Reason::UNAVAILABLE.because(format!(
                "the topic {} is not ready, or has too many partitions for MQTT",
                target.name
            ))),
            Err(error) => {
                Err(Reason::UNAVAILABLE.because(format!("cannot create the topic {}: {error}", target.name)))
            }
        }
    }

    /// A source's topic, if reading it takes a permission of its own.
    pub(crate) fn routed_topic(&self, source: Source) -> Option<Arc<Topic>> {
        self.broker.topic_by_id(source.topic_id()).filter(|topic| topic.name != DEFAULT_TOPIC)
    }
}

/// Whether a client may do this to the MQTT topics that `name` stands for, which `target` holds.
#[inline]
pub(crate) fn check_permission(
    principal: &Principal,
    action: Action,
    name: &str,
    target: &Target,
) -> Result<(), Fault> {
    let verb = if action == Action::Write { "write" } else { "read" };
    if principal.check(action, Resource::Mqtt(name)).is_err() {
        Err(Reason::NOT_AUTHORIZED.because(format!("this login may not {verb} that MQTT topic")))
    } else if !target.is_default() && principal.check(action, Resource::RoutedTopic(&target.name)).is_err() {
        Err(Reason::NOT_AUTHORIZED
            .because(format!("this login may not {verb} the topic {}, where a route leads", target.name)))
    } else {
        Ok(())
    }
}
