use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use pheme_broker::{Broker, BrokerOptions, NewTopic, Topic, TopicConfig};
use pheme_kafka::{KafkaOptions, KafkaServer};
use pheme_storage::{StoreSetup, TestDisk};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Client, eventually, in_time, log};

pub(crate) struct TestServer {
    pub(crate) broker: Broker,
    pub(crate) disk: TestDisk,
    pub(crate) address: SocketAddr,
    pub(crate) stop: CancellationToken,
    serving: JoinHandle<()>,
    registry: Registry,
}

impl TestServer {
    pub(crate) async fn start() -> Self {
        Self::start_with(BrokerOptions::default(), KafkaOptions::default()).await
    }

    /// With retention and compaction that run all the time.
    pub(crate) async fn start_tidy() -> Self {
        let options = BrokerOptions { maintenance_interval: Duration::from_millis(5), ..Default::default() };
        Self::start_with(options, KafkaOptions::default()).await
    }

    pub(crate) async fn start_with(options: BrokerOptions, kafka: KafkaOptions) -> Self {
        Self::open(TestDisk::new(1), options, kafka).await
    }

    async fn open(disk: TestDisk, options: BrokerOptions, kafka: KafkaOptions) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        Self::open_on(listener, disk, options, kafka).await
    }

    pub(super) async fn open_on(
        listener: TcpListener,
        disk: TestDisk,
        options: BrokerOptions,
        kafka: KafkaOptions,
    ) -> Self {
        log::capture();
        let broker = Broker::open(StoreSetup::in_memory(&disk), options).await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = KafkaServer::new(broker.clone(), kafka);
        let mut registry = Registry::default();
        server.register_metrics(&mut registry);
        let stop = CancellationToken::new();
        let serving = tokio::spawn(server.serve(listener, stop.clone()));
        Self { broker, disk, address, stop, serving, registry }
    }

    /// Cuts the power and starts again on what survived, which takes a new election.
    pub(crate) async fn restart(mut self) -> Self {
        self.disk.cut_power();
        self.shut_down().await;
        Self::open(self.disk.reboot(), BrokerOptions::default(), KafkaOptions::default()).await
    }

    pub(crate) async fn shut_down(&mut self) {
        self.stop.cancel();
        in_time(&mut self.serving).await.unwrap();
    }

    pub(crate) async fn client(&self) -> Client {
        Client::connect(self.address).await
    }

    pub(crate) async fn topic(&self, name: &str, partitions: u32) -> Arc<Topic> {
        self.topic_with(name, partitions, &[]).await
    }

    pub(crate) async fn topic_with(
        &self,
        name: &str,
        partitions: u32,
        settings: &[(&str, &str)],
    ) -> Arc<Topic> {
        let config = TopicConfig::parse(settings.iter().copied()).unwrap();
        let topic = NewTopic { partitions: Some(partitions), config, ..NewTopic::named(name) };
        self.broker.create_topic(topic).await.unwrap()
    }

    /// The end of a topic's first partition.
    pub(crate) fn end_of(&self, topic: &Topic) -> i64 {
        self.broker.bounds(topic.partition(0).unwrap()).unwrap().end.0
    }

    /// The value of a series such as `requests_total{api="Fetch"}`, or 0 if there is none.
    pub(crate) fn metric(&self, series: &str) -> usize {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        let prefix = format!("kafka_{series} ");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).map_or(0, |value| value.parse().unwrap())
    }

    pub(crate) async fn has_received(&self, api: &str, requests: usize) {
        eventually(async || self.metric(&format!("requests_total{{api=\"{api}\"}}")) >= requests).await;
    }

    pub(crate) async fn has_connections(&self, connections: usize) {
        eventually(async || self.metric("connections") == connections).await;
    }
}
