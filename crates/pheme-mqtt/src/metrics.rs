//! What the MQTT listener counts.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) connections: Gauge,
    pub(crate) received: Counter,
    pub(crate) sent: Counter,
    pub(crate) refusals: Counter,
    pub(crate) sessions_dropped: Counter,
    pub(crate) shared_backlogs_dropped: Counter,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("mqtt");
        registry.register("connections", "Open MQTT connections", self.connections.clone());
        registry.register("received_messages", "Messages that MQTT clients published", self.received.clone());
        registry.register("sent_messages", "Messages sent to MQTT subscribers", self.sent.clone());
        registry.register(
            "refusals",
            "MQTT connections and messages that were refused",
            self.refusals.clone(),
        );
        let help = "Clients that lost their state because their backlog passed its bound";
        registry.register("sessions_dropped", help, self.sessions_dropped.clone());
        let help = "Times that a shared subscription lost backlog, past its bound or with its route";
        registry.register("shared_backlogs_dropped", help, self.shared_backlogs_dropped.clone());
    }
}
