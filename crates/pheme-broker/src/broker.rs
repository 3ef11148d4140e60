//! The broker's handle, and its life from opening to closing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pheme_cluster::{Boot, Clock, Cluster, ClusterOptions, Group, NodeId, OpenError, Stop};
use pheme_storage::{StorageError, StoreSetup};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::{Registry, Unit};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;

use crate::group::Groups;
use crate::layer::{Answerers, LayerKind};
use crate::publish::UnsureStarts;
use crate::shard::{Shard, Shards};
use crate::topic::Catalog;
use crate::{access, assigned, cleanup, limits, queue, read, remote, schedule};

/// How a broker behaves.
#[derive(Clone, Debug)]
pub struct BrokerOptions {
    /// How many data shards a new store gets. An existing store keeps its number.
    pub shards: u16,
    /// The partitions of a topic that does not ask for a number.
    pub default_partitions: u32,
    /// Whether naming a topic that does not exist may create it.
    pub auto_create_topics: bool,
    /// Whether clients may do without a login where they would otherwise need one.
    pub allow_anonymous: bool,
    /// The state machines that crates above add to each shard. Every node must have the same.
    pub layers: Vec<LayerKind>,
    /// How often retention, compaction and free disk are looked at.
    pub maintenance_interval: Duration,
    /// The time of day.
    pub clock: Clock,
    /// The node's place in its cluster.
    pub cluster: ClusterOptions,
}

impl Default for BrokerOptions {
    fn default() -> Self {
        Self {
            shards: 6,
            default_partitions: 1,
            auto_create_topics: true,
            allow_anonymous: false,
            layers: Vec::new(),
            maintenance_interval: Duration::from_secs(1),
            clock: Clock::default(),
            cluster: ClusterOptions::default(),
        }
    }
}

/// The broker. Clones share it, and dropping the last stops it without a checkpoint.
#[derive(Clone)]
pub struct Broker {
    pub(crate) core: Arc<Core>,
    /// Background tasks hold the core, so only handles hold them.
    tasks: Arc<Mutex<JoinSet<()>>>,
    groups: Arc<Groups>,
}

pub(crate) struct Core {
    pub(crate) options: BrokerOptions,
    pub(crate) cluster: Cluster,
    pub(crate) catalog: Group<Catalog>,
    pub(crate) shards: Shards,
    pub(crate) access: access::Runtime,
    pub(crate) queues: queue::Runtime,
    pub(crate) answerers: Answerers,
    pub(crate) stage_budget: Arc<schedule::StageBudget>,
    /// Held while the catalog's changes are carried to the shards.
    pub(crate) delivering: tokio::sync::Mutex<()>,
    pub(crate) in_flight_bytes: Arc<Semaphore>,
    pub(crate) checks: Arc<Semaphore>,
    page_turns: Semaphore,
    pub(crate) unsure_starts: UnsureStarts,
    pub(crate) published_records: Counter,
    pub(crate) published_bytes: Counter,
}

impl Broker {
    /// Opens the store, making it or joining a cluster if need be. A node that is alone is ready on
    /// return. One of several is not until it reaches a majority: see [`Cluster::ready`].
    pub async fn open(setup: StoreSetup, options: BrokerOptions) -> Result<Self, OpenError> {
        let attach = |boot: &mut Boot| {
            let catalog = boot.attach_everywhere(Catalog::default())?;
            let shards =
                (0..boot.unattached()).map(|_| boot.attach_shard(|logs| Shard::new(logs, &options.layers)));
            Ok((catalog, Shards::new(shards.collect::<Result<_, _>>()?)))
        };
        let groups = 1 + usize::from(options.shards.clamp(1, limits::MAX_SHARDS));
        let (cluster, (catalog, shards)) =
            Cluster::open(setup, options.cluster.clone(), options.clock.clone(), groups, attach).await?;
        let access = access::Runtime::new(&catalog.machine().accounts, &options);
        let core = Arc::new(Core {
            access,
            queues: queue::Runtime::default(),
            answerers: Answerers::default(),
            stage_budget: Arc::default(),
            cluster,
            options,
            catalog,
            shards,
            delivering: tokio::sync::Mutex::new(()),
            in_flight_bytes: Arc::new(Semaphore::new(limits::IN_FLIGHT_MAX_BYTES)),
            checks: Arc::new(Semaphore::new(limits::CONCURRENT_CHECKS)),
            page_turns: Semaphore::new(limits::CONCURRENT_PAGES),
            unsure_starts: UnsureStarts::default(),
            published_records: Counter::default(),
            published_bytes: Counter::default(),
        });
        if core.catalog.serving_term().is_some() && core.deliver_topic_changes().await.is_err() {
            return Err(core.cluster.store().stopped().await.into());
        }
        let mut tasks = cleanup::start(&core);
        for shard in core.shards.all() {
            tasks.spawn(read::wake_readers_on_elections(shard.clone()));
        }
        let groups = Arc::new(Groups::start(core.shards.clone()));
        schedule::start(&core, &mut tasks);
        access::start(&core, &mut tasks);
        assigned::start(&core, &mut tasks);
        queue::start(&core, &groups, &mut tasks);
        let tasks = Arc::new(Mutex::new(tasks));
        remote::answer_peers(&core, &groups);
        Ok(Self { core, tasks, groups })
    }

    /// A handle for a background task. It does not keep the broker running.
    pub(crate) fn for_task(core: &Arc<Core>, groups: &Arc<Groups>) -> Self {
        Self { core: core.clone(), tasks: Arc::default(), groups: groups.clone() }
    }

    /// Takes a checkpoint, so that the next start replays nothing, and stops.
    pub async fn close(&self) -> Result<(), StorageError> {
        self.groups.stop();
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        self.core.cluster.close().await
    }

    /// Waits until the node stops by itself, after which nothing more is acknowledged, and says why.
    pub async fn stopped(&self) -> Stop {
        match self.core.cluster.stopped().await {
            Stop::Failed(StorageError::Closed) => std::future::pending().await,
            why => why,
        }
    }

    /// The cluster that this node is part of.
    pub fn cluster(&self) -> &Cluster {
        &self.core.cluster
    }

    /// Consumer groups and their committed offsets.
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// Waits for a turn at reading a page of messages for a client. It bounds the pages that are not yet
    /// counted as replies, so hold it until nothing more is awaited before the reply is written.
    pub async fn page_turn(&self) -> SemaphorePermit<'_> {
        self.core.page_turns.acquire().await.expect("it is never closed")
    }

    /// The options it was opened with.
    pub fn options(&self) -> &BrokerOptions {
        &self.core.options
    }

    /// How many data shards the store has.
    pub fn shards(&self) -> u16 {
        self.core.shards.count()
    }

    /// The cluster's identity.
    pub fn cluster_id(&self) -> &str {
        self.core.cluster.id()
    }

    /// This node's number.
    pub fn node_id(&self) -> NodeId {
        self.core.cluster.node_id()
    }

    /// Adds the broker's and the store's metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        let Core { cluster, published_records, published_bytes, .. } = &*self.core;
        registry.register("published_records", "Records accepted from producers", published_records.clone());
        let help = "Batches accepted from producers, as compressed";
        registry.register_with_unit("published", help, Unit::Bytes, published_bytes.clone());
        cluster.store().register_metrics(registry);
    }
}
