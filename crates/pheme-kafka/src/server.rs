//! The server, and what its connections share.

use std::sync::Arc;

use pheme_broker::Broker;
use pheme_net::{Listener, Protocol};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::connection;
use crate::limits::{
    FETCHES_BUDGET_BYTES, HUGE_REQUESTS_BUDGET_BYTES, REPLIES_BUDGET_BYTES, REQUESTS_BUDGET_BYTES,
    WAITS_BUDGET_BYTES,
};
use crate::metrics::Metrics;

static KAFKA: Protocol = Protocol {
    name: "Kafka",
    tls_advice: "set its security.protocol to SSL or SASL_SSL",
    plaintext_refusal: b"",
};

/// How a [`KafkaServer`] presents itself.
#[derive(Clone, Debug, Default)]
pub struct KafkaOptions {
    /// The host and port that clients are told to connect to. Without it, each client is told the
    /// address that its own connection reached.
    pub advertised: Option<(String, u16)>,
}

/// Serves Kafka clients from a [`Broker`].
pub struct KafkaServer {
    node: Arc<Node>,
}

/// What all connections share.
pub(crate) struct Node {
    pub(crate) broker: Broker,
    pub(crate) options: KafkaOptions,
    pub(crate) metrics: Metrics,
    // Separate budgets, so that writers, readers and long polls never wait for each other.
    pub(crate) requests: Budget,
    pub(crate) huge_requests: Budget,
    pub(crate) waits: Budget,
    pub(crate) fetches: Budget,
    pub(crate) replies: Budget,
}

impl KafkaServer {
    /// A server that does nothing until [`serve`](Self::serve) is called.
    pub fn new(broker: Broker, options: KafkaOptions) -> Self {
        let metrics = Metrics::new();
        let budget = |name, limit_bytes| Budget::new(limit_bytes, metrics.buffered_bytes(name));
        let node = Node {
            requests: budget("requests", REQUESTS_BUDGET_BYTES),
            huge_requests: budget("huge_requests", HUGE_REQUESTS_BUDGET_BYTES),
            waits: budget("waits", WAITS_BUDGET_BYTES),
            fetches: budget("fetches", FETCHES_BUDGET_BYTES),
            replies: budget("replies", REPLIES_BUDGET_BYTES),
            broker,
            options,
            metrics,
        };
        Self { node: Arc::new(node) }
    }

    /// Adds this server's metrics, with names that start `kafka_`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.node.metrics.register(registry);
    }

    /// Serves until `stop` is cancelled, and returns once every connection has answered what it had
    /// queued or has run out of time for that.
    pub async fn serve(self, listener: impl Into<Listener>, stop: CancellationToken) {
        let handle = move |connection| connection::serve(self.node.clone(), connection);
        listener.into().serve(&KAFKA, stop, handle).await;
    }
}
