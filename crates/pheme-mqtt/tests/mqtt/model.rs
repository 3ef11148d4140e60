//! Random histories of devices that publish, subscribe, stall and drop out, while nodes lose their power.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use crate::log::{new_topic, seeds};
use crate::support::*;

const TOPICS: [&str; 4] = ["home/a", "home/b", "routed/a", "routed/b"];
/// Each with the topics that it matches.
const FILTERS: [(&str, &[usize]); 4] =
    [("#", &[0, 1, 2, 3]), ("+/a", &[0, 2]), ("home/b", &[1]), ("routed/#", &[2, 3])];
const DEVICES: usize = 4;

struct Sent {
    publisher: usize,
    topic: usize,
    qos: u8,
}

#[derive(Default)]
struct Claims {
    /// For each confirmed subscription, the messages that were first sent while it stood.
    owed: BTreeMap<usize, Vec<usize>>,
    /// The topics of all the subscriptions that it ever asked for.
    allowed: BTreeSet<usize>,
}

struct Model {
    random: Rng,
    devices: Vec<Device>,
    claims: [Claims; DEVICES],
    sent: Vec<Sent>,
}

impl Model {
    async fn new(seed: u64, node: &Node) -> Self {
        println!("seed {seed}");
        node.broker.create_topic(new_topic("mqtt", 1, &SHORT_RETENTION)).await.unwrap();
        node.route_to("routed/#", new_topic("routed", 3, &SHORT_RETENTION)).await;
        let device = |number: usize| {
            let hello = lasting(VERSIONS[number % 2], &number.to_string());
            Device::new(hello.with(Property::Number(id::RECEIVE_MAX, number as u32 * 2)))
        };
        let devices = (0..DEVICES).map(device).collect();
        Self { random: Rng::with_seed(seed), devices, claims: Default::default(), sent: Vec::new() }
    }

    /// One device does one thing. If it connects, it is to `node`.
    async fn step(&mut self, node: &Node) {
        let (number, filter) = (self.random.usize(..DEVICES), self.random.usize(..FILTERS.len()));
        let (device, claims) = (&mut self.devices[number], &mut self.claims[number]);
        match self.random.u8(..100) {
            ..50 if device.client.is_none() => device.connect(node).await,
            ..3 => device.connect(node).await,
            3..8 => device.client = None,
            8..18 => {
                claims.allowed.extend(FILTERS[filter].1);
                if device.set_subscription(FILTERS[filter].0, true).await {
                    claims.owed.entry(filter).or_default();
                }
            }
            18..20 if filter > 0 => {
                claims.owed.remove(&filter);
                device.set_subscription(FILTERS[filter].0, false).await;
            }
            18..55 => drop(device.work(self.random.usize(..30)).await),
            55..60 => sleep(Duration::from_millis(self.random.u64(..4000))).await,
            _ => {
                for _ in 0..self.random.u8(1..4) {
                    self.publish(number).await;
                }
            }
        }
    }

    async fn publish(&mut self, publisher: usize) {
        let (number, topic, qos) =
            (self.sent.len(), self.random.usize(..TOPICS.len()), self.random.u8(1..=2));
        for (&filter, owed) in self.claims.iter_mut().flat_map(|claims| &mut claims.owed) {
            owed.extend(FILTERS[filter].1.contains(&topic).then_some(number));
        }
        self.sent.push(Sent { publisher, topic, qos });
        self.devices[publisher].publish(message(TOPICS[topic], format!("{number:<200}"), qos)).await;
    }

    async fn finish(mut self, node: &Node) {
        eventually("all devices to be done", async || {
            pass_seconds(3).await;
            let mut packets = 0;
            for device in &mut self.devices {
                if device.client.is_none() {
                    device.connect(node).await;
                }
                packets += device.work(usize::MAX).await;
            }
            packets == 0 && self.devices.iter().all(Device::is_done)
        })
        .await;
        assert!(self.claims.iter().any(|claims| claims.owed.values().any(|owed| owed.len() > 20)));
        for (device, claims) in self.devices.iter().zip(&self.claims) {
            let mut owed: BTreeSet<_> = claims.owed.values().flatten().copied().collect();
            let (mut seen, mut last) = (BTreeSet::new(), BTreeMap::new());
            for message in &device.delivered {
                let number: usize = message.text().trim().parse().unwrap();
                let Sent { publisher, topic, qos } = self.sent[number];
                assert!(claims.allowed.contains(&topic), "message {number} was not asked for");
                assert_eq!((message.topic.as_str(), message.qos), (TOPICS[topic], qos));
                assert!(seen.insert(number) || qos == 1, "message {number} came twice");
                if owed.remove(&number) {
                    let before = last.insert((publisher, topic, qos), number);
                    assert!(before < Some(number), "message {number} came after {before:?}");
                }
            }
            assert!(owed.is_empty(), "messages {owed:?} were lost");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_node_delivers_all_that_is_owed_in_order_and_qos_2_once() {
    for seed in seeds().flat_map(|seed| 3 * seed..3 * seed + 3) {
        let mut node = Node::open(pheme_storage::TestDisk::new(seed), Node::options()).await.unwrap();
        let mut model = Model::new(seed, &node).await;
        for _ in 0..12 {
            let is_orderly = model.random.u8(..4) == 0;
            if !is_orderly {
                node.disk.cut_power_at(node.disk.changes() + model.random.u64(1..400));
            }
            for _ in 0..model.random.u8(..80) {
                model.step(&node).await;
            }
            node = if is_orderly { node.restart().await } else { node.crash().await };
        }
        model.finish(&node).await;
    }
}

#[tokio::test(start_paused = true)]
async fn three_nodes_that_crash_in_turn_do_the_same_for_devices_that_roam() {
    for seed in seeds() {
        let mut cluster = Cluster::of(3).await;
        let mut model = Model::new(seed, &cluster[1]).await;
        for round in 0..4 {
            for _ in 0..50 {
                let number = model.random.usize(1..=3);
                model.step(&cluster[number]).await;
            }
            let victim = if round % 2 == 0 { cluster.keeper().await } else { model.random.usize(1..=3) };
            let disk = cluster.kill(victim).await;
            for _ in 0..50 {
                let number = cluster.others(victim)[model.random.usize(..2)];
                model.step(&cluster[number]).await;
            }
            cluster.start(victim, disk).await;
        }
        cluster.settle().await;
        model.finish(&cluster[1]).await;
    }
}
