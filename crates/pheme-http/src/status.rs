//! What the node tells the outside about itself.

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use pheme_broker::Broker;
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::cluster_metrics;
use crate::mqtt::Door;
use crate::problem::{Code, Problem};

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
pub struct Status(Arc<Shared>);

struct Shared {
    phase: RwLock<Phase>,
    ready: Gauge,
    registry: Registry,
    run: RwLock<Run>,
    allowed_hosts: RwLock<Vec<String>>,
}

/// Cancelled when the node stops serving from its present broker. Whatever waits for news then ends.
pub(crate) type Ending = Arc<CancellationToken>;

/// What lasts only until the broker is closed, which it is to join a cluster or take one over.
struct Run {
    broker: Option<Broker>,
    registry: Registry,
    ending: Ending,
    mqtt: Option<Door>,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.ending.cancel();
    }
}

impl Default for Run {
    fn default() -> Self {
        Self {
            broker: None,
            registry: Registry::with_prefix(Status::METRICS_PREFIX),
            ending: Ending::default(),
            mqtt: None,
        }
    }
}

impl Status {
    /// What every metric's name starts with.
    pub const METRICS_PREFIX: &str = "pheme";

    /// A node that is still [`Phase::Recovering`], with the metrics that last as long as the process.
    pub fn new(mut registry: Registry) -> Self {
        let ready = Gauge::default();
        registry.register("ready", "1 while the node serves, 0 while it recovers or stops", ready.clone());
        Self(Arc::new(Shared {
            phase: RwLock::new(Phase::Recovering),
            ready,
            registry,
            run: RwLock::default(),
            allowed_hosts: RwLock::default(),
        }))
    }

    /// Moves the node to `phase`.
    pub fn enter(&self, phase: Phase) {
        *self.0.phase.write() = phase;
        self.0.ready.set(i64::from(phase == Phase::Serving));
        if phase == Phase::Stopping {
            self.0.run.read().ending.cancel();
        }
    }

    /// Serves the API and the metrics of this broker.
    pub fn attach(&self, broker: &Broker) {
        let mut run = Run::default();
        run.broker = Some(broker.clone());
        broker.register_metrics(&mut run.registry);
        *self.0.run.write() = run;
    }

    /// Lets go of the broker, and of all metrics that were added since [`Status::new`].
    pub fn detach(&self) {
        *self.0.run.write() = Run::default();
    }

    /// Adds the metrics of a part that lasts as long as the broker.
    pub fn register_metrics(&self, register: impl FnOnce(&mut Registry)) {
        register(&mut self.0.run.write().registry);
    }

    /// Lets clients without a login ask for this server by these names, too.
    pub fn allow_hosts(&self, names: Vec<String>) {
        *self.0.allowed_hosts.write() = names;
    }

    pub(crate) fn allows_host(&self, name: &str) -> bool {
        self.0.allowed_hosts.read().iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
    }

    pub(crate) fn set_mqtt(&self, door: Option<Door>) {
        self.0.run.write().mqtt = door;
    }

    pub(crate) fn mqtt(&self) -> Option<Door> {
        self.0.run.read().mqtt.clone()
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.0.phase.read()
    }

    pub(crate) fn broker(&self) -> Option<Broker> {
        self.0.run.read().broker.clone()
    }

    /// The broker to answer a request from, unless the store is not open.
    pub(crate) fn serving(&self) -> Result<(Broker, Ending), Problem> {
        let run = self.0.run.read();
        let serving = run.broker.clone().map(|broker| (broker, run.ending.clone()));
        serving.ok_or_else(|| {
            Problem::new(Code::Unavailable, format!("the node is {}; try again", self.phase()))
        })
    }

    pub(crate) fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let mut output = String::new();
        text::encode_registry(&mut output, &self.0.registry)?;
        text::encode_registry(&mut output, &self.0.run.read().registry)?;
        if let Some(broker) = self.broker() {
            text::encode_registry(&mut output, &cluster_metrics::measure(&broker.cluster().status()))?;
        }
        text::encode_eof(&mut output)?;
        Ok(output)
    }
}
