//! What the node tells the outside about itself.

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use pheme_broker::Broker;
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::cluster_metrics;

/// Where the node is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The store is being opened; clients that connect wait.
    Recovering,
    /// The same, for a node that may first have to be admitted to a cluster.
    Joining,
    /// The store is open, and the node waits to hear from a majority of its cluster.
    CatchingUp,
    /// Clients are answered.
    Serving,
    /// Requests under way are finished and the store is closed.
    Stopping,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Recovering => "recovering",
            Self::Joining => "recovering or joining its cluster",
            Self::CatchingUp => "catching up with its cluster",
            Self::Serving => "ready",
            Self::Stopping => "stopping",
        })
    }
}

/// The node's phase, broker and metrics, written by the server and read by the listener. Clones share them.
#[derive(Clone)]
pub struct Status {
    phase: Arc<RwLock<Phase>>,
    ready: Gauge,
    registry: Arc<Registry>,
    run: Arc<RwLock<Run>>,
}

/// What lasts only until the broker is closed, which it is to join a cluster or take one over.
struct Run {
    broker: Option<Broker>,
    registry: Registry,
}

impl Default for Run {
    fn default() -> Self {
        Self { broker: None, registry: Registry::with_prefix(Status::METRICS_PREFIX) }
    }
}

impl Status {
    /// What every metric's name starts with.
    pub const METRICS_PREFIX: &str = "pheme";

    /// A node that is still [`Phase::Recovering`], with the metrics that last as long as the process.
    pub fn new(mut registry: Registry) -> Self {
        let ready = Gauge::default();
        registry.register("ready", "1 while the node serves, 0 while it recovers or stops", ready.clone());
        Self {
            phase: Arc::new(RwLock::new(Phase::Recovering)),
            ready,
            registry: Arc::new(registry),
            run: Arc::default(),
        }
    }

    /// Moves the node to `phase`.
    pub fn enter(&self, phase: Phase) {
        *self.phase.write() = phase;
        self.ready.set(i64::from(phase == Phase::Serving));
    }

    /// Serves the admin API and the metrics of this broker.
    pub fn attach(&self, broker: &Broker) {
        let mut run = Run { broker: Some(broker.clone()), ..Run::default() };
        broker.register_metrics(&mut run.registry);
        *self.run.write() = run;
    }

    /// Lets go of the broker, and of all metrics that were added since [`Status::new`].
    pub fn detach(&self) {
        *self.run.write() = Run::default();
    }

    /// Adds the metrics of a part that lasts as long as the broker.
    pub fn register_metrics(&self, register: impl FnOnce(&mut Registry)) {
        register(&mut self.run.write().registry);
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.read()
    }

    pub(crate) fn broker(&self) -> Option<Broker> {
        self.run.read().broker.clone()
    }

    pub(crate) fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let mut output = String::new();
        text::encode_registry(&mut output, &self.registry)?;
        text::encode_registry(&mut output, &self.run.read().registry)?;
        if let Some(broker) = self.broker() {
            text::encode_registry(&mut output, &cluster_metrics::measure(&broker.cluster().status()))?;
        }
        text::encode_eof(&mut output)?;
        Ok(output)
    }
}
