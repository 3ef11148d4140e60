//! The listener: accepts connections and sees them out at shutdown.

use std::sync::Arc;

use pheme_broker::Broker;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use crate::budget::Budget;
use crate::connection;
use crate::limits::{
    ACCEPT_RETRY_DELAY, FETCHES_BUDGET_BYTES, HUGE_REQUESTS_BUDGET_BYTES, REPLIES_BUDGET_BYTES,
    REQUESTS_BUDGET_BYTES, SHUTDOWN_GRACE, WAITS_BUDGET_BYTES,
};
use crate::metrics::Metrics;

/// How a [`KafkaServer`] presents itself.
#[derive(Clone, Debug, Default)]
pub struct KafkaOptions {
    /// The host and port that clients are told to connect to. Without it, each client is told the
    /// address that its own connection reached.
    pub advertised: Option<(String, u16)>,
    /// With this many connections open, further clients wait in the listen queue. It is what keeps
    /// descriptors for the store, which stops if it cannot open a file.
    pub max_connections: Option<usize>,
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
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) {
        let mut connections = JoinSet::new();
        stop.run_until_cancelled(self.accept(listener, &stop, &mut connections)).await;

        let drained = async { while connections.join_next().await.is_some() {} };
        if tokio::time::timeout(SHUTDOWN_GRACE, drained).await.is_err() {
            warn!(
                connections = connections.len(),
                "closing Kafka connections that still have replies to send"
            );
            connections.shutdown().await;
        }
    }

    async fn accept(&self, listener: TcpListener, stop: &CancellationToken, connections: &mut JoinSet<()>) {
        let (mut is_failing, mut has_been_full) = (false, false);
        loop {
            let is_full = self.node.options.max_connections.is_some_and(|max| connections.len() >= max);
            if is_full && !std::mem::replace(&mut has_been_full, true) {
                warn!(
                    connections = connections.len(),
                    "further Kafka clients wait: raise the limit on open files"
                );
            }
            let accepted = tokio::select! {
                accepted = listener.accept(), if !is_full => accepted,
                Some(ended) = connections.join_next() => {
                    if let Err(error) = ended {
                        error!("a Kafka connection was lost: {error}");
                    }
                    continue;
                }
            };
            match accepted {
                Ok((socket, peer)) => {
                    is_failing = false;
                    // A token of its own spares each connection a lock shared with all the others.
                    connections.spawn(connection::serve(self.node.clone(), socket, peer, stop.child_token()));
                }
                // Usually the process is out of descriptors, which lasts until a connection closes.
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        warn!("cannot accept Kafka connections, and will keep trying: {error}");
                    }
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}
