//! The handle through which a node serves MQTT.

use std::sync::Arc;

use pheme_broker::Broker;
use pheme_broker::layer::LayerKind;
use pheme_net::{Connection, Listener, Peer, Protocol};
use prometheus_client::registry::Registry;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::connection;
use crate::hub::Hub;
use crate::state::State;

static PROTOCOL: Protocol = Protocol {
    name: "MQTT",
    tls_advice: "use an mqtts:// address, or give the client a CA file",
    plaintext_refusal: b"",
};

/// How MQTT clients are served.
#[derive(Clone, Debug, Default)]
pub struct MqttOptions {
    /// A client of version 5 that asks for a longer keep-alive, or for none, is given this.
    pub max_keep_alive_seconds: Option<u16>,
    /// Subscriptions with exactly these filters are refused.
    pub refused_filters: Vec<String>,
    /// In place of [`SHARED_BACKLOG_MAX_BYTES`](crate::limits::SHARED_BACKLOG_MAX_BYTES).
    pub shared_backlog_max_bytes: Option<u64>,
    /// A client that is owed more messages than this loses its state. It can only lower
    /// [`BACKLOG_MAX_MESSAGES`](crate::limits::BACKLOG_MAX_MESSAGES).
    pub backlog_max_messages: Option<u32>,
}

/// MQTT on one node. Clones share it, and dropping the last stops its background work.
///
/// Every node must start one, even if it has no listener, since any may come to lead the shard with the clients' state.
#[derive(Clone)]
pub struct Mqtt {
    hub: Arc<Hub>,
    _tasks: Arc<JoinSet<()>>,
}

impl Mqtt {
    /// What the broker must have among its [`layers`](pheme_broker::BrokerOptions::layers).
    pub fn layer() -> LayerKind {
        LayerKind::of::<State>()
    }

    /// Starts the background work.
    pub fn start(broker: &Broker, options: MqttOptions) -> Self {
        let (hub, tasks) = Hub::start(broker, options);
        Self { hub, _tasks: Arc::new(tasks) }
    }

    /// Adds the metrics, whose names start `mqtt_`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.hub.metrics.register(registry);
    }

    /// Serves a listener's clients until `stop` is cancelled and they have been seen out.
    pub async fn serve(self, listener: Listener, stop: CancellationToken) {
        let hub = self.hub.clone();
        let serve =
            move |Connection { stream, peer, stop, .. }| connection::serve(hub.clone(), stream, peer, stop);
        listener.serve(&PROTOCOL, stop, serve).await;
    }

    /// Serves one client whose bytes come some other way, such as through a WebSocket.
    pub fn serve_stream<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        peer: Peer,
        stop: CancellationToken,
    ) -> impl Future<Output = ()> + use<S> {
        connection::serve(self.hub.clone(), stream, peer, stop)
    }
}
