//! What the node tells the outside about itself.

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// Where the node is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The store is being opened; clients that connect wait.
    Recovering,
    /// Clients are answered.
    Serving,
    /// Requests under way are finished and the store is closed.
    Stopping,
}

/// The node's phase and metrics, written by the server and read by the listener. Clones share them.
#[derive(Clone)]
pub struct Status {
    phase: Arc<RwLock<Phase>>,
    ready: Gauge,
    registry: Arc<RwLock<Registry>>,
}

impl Status {
    /// A node that is still [`Phase::Recovering`], with the metrics it has so far.
    pub fn new(mut registry: Registry) -> Self {
        let ready = Gauge::default();
        registry.register("ready", "1 while the node serves, 0 while it recovers or stops", ready.clone());
        Self {
            phase: Arc::new(RwLock::new(Phase::Recovering)),
            ready,
            registry: Arc::new(RwLock::new(registry)),
        }
    }

    /// Moves the node to `phase`.
    pub fn enter(&self, phase: Phase) {
        *self.phase.write() = phase;
        self.ready.set(i64::from(phase == Phase::Serving));
    }

    /// Adds the metrics of a part that came up after the listener.
    pub fn register_metrics(&self, register: impl FnOnce(&mut Registry)) {
        register(&mut self.registry.write());
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.read()
    }

    pub(crate) fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let mut output = String::new();
        text::encode(&mut output, &self.registry.read())?;
        Ok(output)
    }
}
