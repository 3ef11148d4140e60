//! What the listener counts. No label takes its value from a client.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::APIS;

type Label<Value> = [(&'static str, Value); 1];

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) connections: Gauge,
    pub(crate) received_bytes: Counter,
    pub(crate) sent_bytes: Counter,
    /// The members of `requests_by_api` in the order of [`APIS`], so that counting takes no lock.
    requests: Vec<Counter>,
    requests_by_api: Family<Label<String>, Counter>,
    refusals: Family<Label<&'static str>, Counter>,
    buffered_bytes: Family<Label<&'static str>, Gauge>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut metrics = Self::default();
        let labels = APIS.iter().map(|api| [("api", format!("{:?}", api.key))]);
        metrics.requests = labels.map(|label| metrics.requests_by_api.get_or_create_owned(&label)).collect();
        metrics
    }

    pub(crate) fn count_request(&self, position_in_table: usize) {
        self.requests[position_in_table].inc();
    }

    pub(crate) fn count_refusal(&self, cause: &'static str) {
        self.refusals.get_or_create(&[("cause", cause)]).inc();
    }

    pub(crate) fn buffered_bytes(&self, budget: &'static str) -> Gauge {
        self.buffered_bytes.get_or_create_owned(&[("budget", budget)])
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("kafka");
        registry.register("connections", "Open connections", self.connections.clone());
        registry.register("requests", "Requests received", self.requests_by_api.clone());
        registry.register("received_bytes", "Bytes of whole requests", self.received_bytes.clone());
        registry.register("sent_bytes", "Bytes of replies written", self.sent_bytes.clone());
        registry.register("refusals", "Requests refused and connections closed", self.refusals.clone());
        registry.register("buffered_bytes", "Memory charged to a budget", self.buffered_bytes.clone());
    }
}
