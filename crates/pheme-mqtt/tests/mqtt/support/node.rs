//! A broker on a disk in memory, whose MQTT clients come through pipes.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::sync::Arc;

use pheme_broker::{Broker, BrokerOptions, Clock, NewTopic, Offset, OpenError, Take, Timestamp, Topic};
use pheme_mqtt::{Mqtt, MqttOptions};
use pheme_net::Peer;
use pheme_storage::{StoreSetup, TestDisk};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Client, Hello, clean, in_time, lasting, message};
use crate::log::{new_topic, tiny};

/// What a socket holds in each direction.
const SOCKET_BYTES: usize = 64 << 10;

pub(crate) const SHORT_RETENTION: [(&str, &str); 2] = [("retention.ms", "1000"), ("segment.ms", "500")];

pub(crate) struct Node {
    pub(crate) broker: Broker,
    pub(crate) disk: TestDisk,
    pub(crate) mqtt: Mqtt,
    /// Cancelling it begins an orderly stop.
    pub(crate) stop: CancellationToken,
    connections: RefCell<JoinSet<()>>,
}

impl Node {
    /// Its clock follows virtual time, and goes on across restarts.
    pub(crate) fn options() -> BrokerOptions {
        let clock = Clock::starting_at(Timestamp(1_700_000_000_000));
        BrokerOptions { shards: 3, layers: vec![Mqtt::layer()], clock, ..BrokerOptions::default() }
    }

    pub(crate) async fn start() -> Self {
        Self::open(TestDisk::new(1), Self::options()).await.unwrap()
    }

    pub(crate) async fn open(disk: TestDisk, options: BrokerOptions) -> Result<Self, OpenError> {
        Self::open_with(tiny(&disk), disk, options, MqttOptions::default()).await
    }

    pub(crate) async fn open_with(
        setup: StoreSetup,
        disk: TestDisk,
        options: BrokerOptions,
        mqtt: MqttOptions,
    ) -> Result<Self, OpenError> {
        let broker = in_time("a broker to open", Broker::open(setup, options)).await?;
        let mqtt = Mqtt::start(&broker, mqtt);
        Ok(Self { broker, disk, mqtt, stop: CancellationToken::new(), connections: RefCell::default() })
    }

    /// Ends the process with no word to anyone, and gives the disk as it is found afterwards.
    pub(crate) async fn kill(self) -> TestDisk {
        let Self { broker, disk, mqtt, connections, .. } = self;
        let rebooted = disk.reboot();
        let mut connections = connections.into_inner();
        connections.abort_all();
        while let Some(ended) = connections.join_next().await {
            assert!(!ended.is_err_and(|error| error.is_panic()), "a connection panicked");
        }
        drop(mqtt);
        // Its last checkpoint fails, as it should.
        let _ = in_time("a broker to stop", broker.close()).await;
        rebooted
    }

    /// Cuts the power of a node that is alone, and starts it again.
    pub(crate) async fn crash(self) -> Self {
        let options = self.broker.options().clone();
        Self::open(self.kill().await, options).await.unwrap()
    }

    /// Sees its clients out, takes a checkpoint, and starts again from that.
    pub(crate) async fn restart(self) -> Self {
        self.stop.cancel();
        self.connections.take().join_all().await;
        self.broker.close().await.unwrap();
        self.crash().await
    }

    /// A connection on which nothing has been said.
    pub(crate) fn dial(&self, version: u8) -> Client {
        let (near, far) = tokio::io::duplex(SOCKET_BYTES);
        let address = (Ipv4Addr::LOCALHOST, 50_000).into();
        let peer = Peer { address, is_loopback_listener: true, is_tls: false, certificate_name: None };
        let mut connections = self.connections.borrow_mut();
        while let Some(ended) = connections.try_join_next() {
            ended.expect("a connection panicked");
        }
        connections.spawn(self.mqtt.serve_stream(far, peer, self.stop.clone()));
        Client::new(near, version)
    }

    pub(crate) async fn try_connect(&self, hello: &Hello) -> Result<Client, Option<u8>> {
        self.dial(hello.version).greet(hello).await
    }

    pub(crate) async fn connect(&self, hello: &Hello) -> Client {
        self.try_connect(hello).await.unwrap_or_else(|code| panic!("{hello:?} was refused: {code:x?}"))
    }

    /// A client of version 5 with no id and no state.
    pub(crate) async fn visitor(&self) -> Client {
        self.connect(&clean(5, "")).await
    }

    pub(crate) async fn subscriber(&self, hello: &Hello, filter: &str, options: u8) -> Client {
        let mut client = self.connect(hello).await;
        client.subscribe(filter, options).await;
        client
    }

    /// A visitor that subscribes at QoS 2.
    pub(crate) async fn watcher(&self, filter: &str) -> Client {
        self.subscriber(&clean(5, ""), filter, 2).await
    }

    /// Leaves a client's state behind, with one subscription at QoS 2.
    pub(crate) async fn sleeper(&self, client_id: &str, filter: &str) -> Hello {
        let hello = lasting(5, client_id);
        self.subscriber(&hello, filter, 2).await.disconnect().await;
        hello
    }

    /// Publishes one message at QoS 1.
    pub(crate) async fn publish(&self, topic: &str, payload: &str) {
        self.visitor().await.publish(message(topic, payload, 1)).await;
    }

    /// A node whose `mqtt` topic keeps very little.
    pub(crate) async fn forgetful() -> Self {
        let node = Self::start().await;
        node.broker.create_topic(new_topic("mqtt", 1, &SHORT_RETENTION)).await.unwrap();
        node
    }

    /// Where the first partition of a topic now starts.
    pub(crate) async fn log_start(&self, topic: &str) -> i64 {
        let partition = self.broker.topic(topic).unwrap().partition(0).unwrap();
        self.broker.bounds_at_leader(partition).await.unwrap().start.0
    }

    /// Creates a topic, and a route to it.
    pub(crate) async fn route(&self, filter: &str, topic: &str, partitions: u32) -> Arc<Topic> {
        self.route_to(filter, new_topic(topic, partitions, &[])).await
    }

    pub(crate) async fn route_to(&self, filter: &str, new: NewTopic) -> Arc<Topic> {
        let name = new.name.clone();
        self.broker.create_topic(new).await.unwrap();
        let topic = self.broker.topic(&name).unwrap();
        self.broker.set_route(filter, &topic, None).await.unwrap();
        topic
    }

    /// A topic's records, one partition after another.
    pub(crate) async fn records(&self, topic: &str) -> Vec<pheme_broker::Message> {
        let mut records = Vec::new();
        for partition in self.broker.topic(topic).unwrap().partitions() {
            let bounds = self.broker.bounds_at_leader(partition).await.unwrap();
            let mut from: Offset = bounds.start;
            while from < bounds.end {
                let take = Take { max_messages: 1000, max_bytes: 1 << 20 };
                let page = self.broker.read(partition, from, take).await.unwrap();
                records.extend(page.messages);
                from = page.next;
            }
        }
        records
    }

    /// The sum of the series with this name.
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let (mut registry, mut text) = (Registry::default(), String::new());
        self.mqtt.register_metrics(&mut registry);
        self.broker.register_metrics(&mut registry);
        encode(&mut text, &registry).unwrap();
        let series = text.lines().filter(|line| line.split([' ', '{']).next() == Some(name));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {name} in\n{text}"))
    }
}
