//! The machines, the network between them, and an operator's hands.

use std::cell::Cell;
use std::net::IpAddr;
use std::ops::Index;
use std::rc::Rc;
use std::sync::Once;
use std::time::Duration;

use futures_util::future::{FutureExt, LocalBoxFuture};
use pheme_broker::cluster::{ClusterOptions, GroupStatus, NodeState, Status};
use pheme_broker::{Broker, Stop};
use pheme_storage::TestDisk;
use tokio::sync::{mpsc, oneshot};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use crate::network::Wires;
use crate::node::{Exit, Node};
use crate::support::{Row, Stream, seeds};

const TICK: Duration = Duration::from_millis(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The longest that anything awaited may take, in virtual time.
const PATIENCE: Duration = Duration::from_secs(40);

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn now() -> Duration {
    NOW.get()
}

pub(crate) fn first_seed() -> u64 {
    std::env::var("PHEME_TEST_SEED").map_or(0, |seed| seed.parse().unwrap())
}

/// The seeds of the random histories. Each is printed, for whoever sees one fail.
pub(crate) fn each_seed() -> impl Iterator<Item = u64> {
    seeds().map(|seed| first_seed() + seed).inspect(|seed| println!("PHEME_TEST_SEED={seed}"))
}

/// Shows logs if asked to, and notes panics, which Tokio would keep within their tasks.
fn observe() {
    if let Ok(targets) = std::env::var("PHEME_TEST_LOG") {
        let timer: fn(&mut Writer<'_>) -> std::fmt::Result = |writer| write!(writer, "{:.3?}", now());
        let layer = tracing_subscriber::fmt::layer().with_test_writer().with_ansi(false).with_timer(timer);
        let targets: Targets = targets.parse().unwrap();
        let names = targets.with_target("turmoil::sim", tracing::Level::INFO);
        tracing_subscriber::registry().with(layer).with(names).init();
    }
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.set(true);
        report(panic);
    }));
}

/// Machines are numbered from 1, and start switched off.
pub(crate) struct World {
    simulation: turmoil::Sim<'static>,
    pub(crate) nodes: Vec<Rc<Node>>,
    pub(crate) random: fastrand::Rng,
    wires: Wires,
    clients: mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>,
}

impl Index<usize> for World {
    type Output = Node;

    fn index(&self, machine: usize) -> &Node {
        &self.nodes[machine - 1]
    }
}

impl World {
    pub(crate) fn new(machines: usize) -> Self {
        Self::seeded(machines, first_seed())
    }

    pub(crate) fn seeded(machines: usize, seed: u64) -> Self {
        static OBSERVING: Once = Once::new();
        OBSERVING.call_once(observe);
        HAS_PANICKED.set(false);
        fastrand::seed(seed);
        let mut simulation = turmoil::Builder::new()
            .rng_seed(seed)
            .enable_random_order()
            .simulation_duration(Duration::MAX)
            .tick_duration(TICK)
            .max_message_latency(3 * TICK)
            .tcp_capacity(1024)
            .build();
        let (mut random, wires) = (fastrand::Rng::with_seed(seed), Wires::default());
        let new_node = |number| Rc::new(Node::new(format!("n{number}"), TestDisk::new(random.u64(..))));
        let nodes: Vec<_> = (1..=machines).map(new_node).collect();
        for node in nodes.iter().cloned() {
            let wires = wires.clone();
            simulation.host(node.name.clone(), move || node.clone().run(wires.clone()));
        }
        let (clients, mut spawned) = mpsc::unbounded_channel();
        simulation.client("clients", async move {
            while let Some(client) = spawned.recv().await {
                tokio::task::spawn_local(client);
            }
            Ok(())
        });
        Self { simulation, nodes, random, wires, clients }
    }

    /// A settled cluster in which each node's id is its machine's number.
    pub(crate) fn cluster_of(machines: usize) -> Self {
        let mut world = Self::new(machines);
        world.form(machines);
        world
    }

    /// As [`World::cluster_of`], with this many copies of each shard.
    pub(crate) fn keeping(replication_factor: u16, machines: usize) -> Self {
        let mut world = Self::new(machines);
        world.configure(1, |options| options.replication_factor = replication_factor);
        world.form(machines);
        world
    }

    pub(crate) fn form(&mut self, machines: usize) {
        self.start(1);
        self.ready(1);
        for machine in 2..=machines {
            self.join(machine, 1);
            self.ready(machine);
        }
        self.settle(&Vec::from_iter(1..=machines));
    }

    fn ip(&self, machine: usize) -> IpAddr {
        self.simulation.lookup(self[machine].name.clone())
    }

    pub(crate) fn received_bytes(&self, machine: usize) -> u64 {
        self.wires.received_bytes(self.ip(machine))
    }

    // Time.

    fn step(&mut self) {
        self.simulation.step().unwrap();
        NOW.set(self.simulation.elapsed());
        assert!(!HAS_PANICKED.get(), "a task panicked at {:?}", now());
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        (0..time.as_millis() / TICK.as_millis()).for_each(|_| self.step());
    }

    #[track_caller]
    pub(crate) fn until(&mut self, what: &str, holds: impl FnMut(&mut Self) -> bool) {
        self.poll(POLL_INTERVAL, what, holds);
    }

    #[track_caller]
    pub(crate) fn at_once_when(&mut self, what: &str, holds: impl FnMut(&mut Self) -> bool) {
        self.poll(TICK, what, holds);
    }

    #[track_caller]
    fn poll(&mut self, interval: Duration, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline = now() + PATIENCE;
        while !holds(self) {
            assert!(now() < deadline, "gave up waiting until {what}\n{}", self.describe());
            self.pass(interval);
        }
    }

    // Clients.

    pub(crate) fn spawn(&self, client: impl Future<Output = ()> + 'static) {
        self.clients.send(client.boxed_local()).unwrap();
    }

    #[track_caller]
    pub(crate) fn run<T: 'static>(&mut self, client: impl Future<Output = T> + 'static) -> T {
        let (answer, mut answered) = oneshot::channel();
        self.spawn(async { drop(answer.send(client.await)) });
        let deadline = now() + PATIENCE;
        loop {
            self.step();
            if let Ok(answer) = answered.try_recv() {
                return answer;
            }
            assert!(now() < deadline, "a call never returned\n{}", self.describe());
        }
    }

    #[track_caller]
    pub(crate) fn try_on<T: 'static>(
        &mut self,
        machine: usize,
        job: impl AsyncFnOnce(Broker) -> T + 'static,
    ) -> Option<T> {
        self.run(self[machine].call(job))
    }

    #[track_caller]
    pub(crate) fn on<T: 'static>(
        &mut self,
        machine: usize,
        job: impl AsyncFnOnce(Broker) -> T + 'static,
    ) -> T {
        self.try_on(machine, job).expect("the node is running")
    }

    /// Runs `job` on a topic's first partition.
    #[track_caller]
    pub(crate) fn on_stream<T: 'static>(
        &mut self,
        machine: usize,
        topic: &'static str,
        job: impl AsyncFnOnce(Stream) -> T + 'static,
    ) -> T {
        self.on(machine, async move |broker| job(Stream::of(&broker, topic, 0)).await)
    }

    /// A topic's first partition, as read through a node.
    pub(crate) fn read(&mut self, machine: usize, topic: &'static str) -> Vec<Row> {
        self.on_stream(machine, topic, async |stream| crate::load::read_through(&stream).await.unwrap())
    }

    /// The machine that leads a topic's first partition, as `machine` sees it.
    pub(crate) fn leader(&mut self, machine: usize, topic: &'static str) -> Option<usize> {
        let leadership =
            self.on_stream(machine, topic, async |stream| stream.broker.leadership(stream.partition));
        leadership.leader.map(|id| id.0 as usize)
    }

    // The operator.

    pub(crate) fn configure(&self, machine: usize, change: impl FnOnce(&mut ClusterOptions)) {
        change(&mut self[machine].options.borrow_mut().cluster);
    }

    pub(crate) fn start(&mut self, machine: usize) {
        tracing::info!(machine, "starting");
        self[machine].exit.take();
        self.switch(machine, true);
    }

    pub(crate) fn join(&mut self, machine: usize, through: usize) {
        self.configure(machine, |options| options.join = Some(self[through].address()));
        self.start(machine);
    }

    fn switch(&mut self, machine: usize, is_on: bool) {
        self[machine].is_on.set(is_on);
        self.simulation.bounce(self[machine].name.clone());
    }

    #[track_caller]
    pub(crate) fn ready(&mut self, machine: usize) {
        self.until("a node is ready", |world| {
            world.try_on(machine, async |broker| broker.cluster().ready().await).is_some()
        });
    }

    pub(crate) fn status(&mut self, machine: usize) -> Option<Status> {
        self.try_on(machine, async |broker| broker.cluster().status())
    }

    /// Waits until the cluster is these machines alone, and each sees every copy and leader in its place.
    #[track_caller]
    pub(crate) fn settle(&mut self, machines: &[usize]) -> Status {
        let is_in_place = |group: &GroupStatus| {
            group.leader.is_some()
                && group.leader == group.preferred_leader
                && group.copies.iter().all(|copy| copy.is_in_step)
        };
        let is_settled = |status: Status| {
            status.is_settled
                && status.nodes.len() == machines.len()
                && status.nodes.iter().all(|node| node.state == NodeState::Up)
                && status.groups.iter().all(is_in_place)
        };
        self.until("the cluster settles", |world| {
            machines.iter().all(|&machine| world.status(machine).is_some_and(is_settled))
        });
        self.status(machines[0]).unwrap()
    }

    pub(crate) fn remove(&mut self, machine: usize, through: usize) {
        let name = self[machine].name.clone();
        self.on(through, async move |broker| broker.cluster().remove(&name).await).unwrap();
    }

    #[track_caller]
    pub(crate) fn exit(&mut self, machine: usize) -> Exit {
        self.until("a process ends", |world| world[machine].exit.borrow().is_some());
        self[machine].exit.take().unwrap()
    }

    /// Drains every other running node, so that what is read next comes from this node's own copies.
    #[track_caller]
    pub(crate) fn leave_only(&mut self, survivor: usize) {
        let others: Vec<_> = (1..=self.nodes.len())
            .filter(|&machine| machine != survivor && self[machine].is_on.get())
            .collect();
        others.iter().for_each(|&machine| self.remove(machine, survivor));
        self.settle(&[survivor]);
        for machine in others {
            assert!(matches!(self.exit(machine), Exit::Stopped(Stop::Removed)));
        }
    }

    fn describe(&mut self) -> String {
        let asked: Vec<_> =
            self.nodes.iter().map(|node| node.call(async |broker| broker.cluster().status())).collect();
        self.pass(2 * TICK);
        let describe = |(node, status): (&Rc<Node>, _)| {
            let status: Option<Status> = FutureExt::now_or_never(status).flatten();
            let status = status.map(summary).unwrap_or_default();
            format!("{} (on: {}, exit: {:?}): {status}\n", node.name, node.is_on.get(), node.exit.borrow())
        };
        self.nodes.iter().zip(asked).map(describe).collect()
    }

    // Faults.

    /// Ends the process, and loses what the disk had not synced.
    pub(crate) fn crash(&mut self, machine: usize) {
        tracing::info!(machine, "crashing");
        self[machine].disk.replace_with(|disk| disk.reboot());
        self.switch(machine, false);
    }

    /// Has the disk fail in the middle of one of its next few writes or syncs.
    pub(crate) fn cut_power_soon(&mut self, machine: usize) {
        let disk = self[machine].disk.borrow().clone();
        disk.cut_power_at(disk.changes() + self.random.u64(1..30));
    }

    pub(crate) fn wipe(&mut self, machine: usize) {
        self.crash(machine);
        self.nodes[machine - 1].disk.replace(TestDisk::new(self.random.u64(..)));
    }

    pub(crate) fn cut(&self, from: usize, to: usize) {
        tracing::info!(from, to, "cutting");
        self.wires.cut(self.ip(from), self.ip(to));
    }

    pub(crate) fn isolate(&self, machine: usize) {
        for other in (1..=self.nodes.len()).filter(|&other| other != machine) {
            self.cut(machine, other);
            self.cut(other, machine);
        }
    }

    pub(crate) fn heal(&self) {
        tracing::info!("healing");
        self.wires.heal();
    }

    /// turmoil cannot stop one host, so a pause is played in two halves: the node finds that its clock
    /// has leapt, and the others hear nothing from it for as long. It heals every cut.
    pub(crate) fn pause(&mut self, machine: usize, time: Duration) {
        self.isolate(machine);
        self.try_on(machine, async move |_| tokio::time::advance(time).await);
        self.pass(time);
        self.heal();
    }
}

/// Marks a node that is leaving with `-` and a learner with `?`, and what is down or behind with `!`.
fn summary(status: Status) -> String {
    let mark = |is_marked, mark| if is_marked { mark } else { "" };
    let nodes = status.nodes.iter().map(|node| {
        format!(" {}{}{}", node.id, mark(node.is_leaving, "-"), mark(node.state == NodeState::Down, "!"))
    });
    let groups = status.groups.iter().map(|group| {
        let copies = group.copies.iter().map(|copy| {
            format!(" {}{}{}", copy.node, mark(!copy.is_voter, "?"), mark(!copy.is_in_step, "!"))
        });
        let [leader, preferred] = [group.leader, group.preferred_leader].map(|id| id.map_or(0, |id| id.0));
        format!("\n  term {}, led by {leader} for {preferred}:{}", group.term.0, String::from_iter(copies))
    });
    let (nodes, groups) = (String::from_iter(nodes), String::from_iter(groups));
    format!("node {} of{nodes}, settled: {}{groups}", status.node, status.is_settled)
}
