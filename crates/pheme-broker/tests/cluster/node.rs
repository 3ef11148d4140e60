//! One simulated machine, and the process that it runs.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{FutureExt, LocalBoxFuture};
use pheme_broker::cluster::{ClusterOptions, PeerOptions, Profile};
use pheme_broker::{Broker, BrokerOptions, Clock, OpenError, Stop, Timestamp};
use pheme_storage::{MasterKey, StoreOptions, StoreSetup, TestDisk};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::network::{PEER_PORT, SimulatedNetwork, Wires};
use crate::support::files;

/// Small enough that a few seconds of writing take several checkpoints.
const CHECKPOINT_AFTER_BYTES: u64 = 256 << 10;

type Job = Box<dyn FnOnce(Broker) -> LocalBoxFuture<'static, ()>>;

/// Why a process ended by itself.
#[derive(Clone, Debug)]
pub(crate) enum Exit {
    NotOpened(OpenError),
    Stopped(Stop),
}

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) disk: RefCell<TestDisk>,
    pub(crate) options: RefCell<BrokerOptions>,
    pub(crate) store_options: RefCell<StoreOptions>,
    pub(crate) secret: Cell<[u8; 32]>,
    pub(crate) is_on: Cell<bool>,
    pub(crate) exit: RefCell<Option<Exit>>,
    jobs: RefCell<mpsc::UnboundedSender<Job>>,
}

impl Node {
    pub(crate) fn new(name: String, disk: TestDisk) -> Self {
        let profile =
            Profile { name: name.clone(), peer: format!("{name}:{PEER_PORT}"), ..Profile::default() };
        let cluster = ClusterOptions { profile, ..ClusterOptions::default() };
        Self {
            name,
            disk: disk.into(),
            options: BrokerOptions { shards: 3, cluster, ..BrokerOptions::default() }.into(),
            store_options: StoreOptions {
                checkpoint_after_bytes: CHECKPOINT_AFTER_BYTES,
                ..StoreOptions::tiny()
            }
            .into(),
            secret: Cell::new([1; 32]),
            is_on: Cell::new(false),
            exit: RefCell::default(),
            jobs: mpsc::unbounded_channel().0.into(),
        }
    }

    pub(crate) fn address(&self) -> String {
        self.options.borrow().cluster.profile.peer.clone()
    }

    pub(crate) fn setup(&self) -> StoreSetup {
        let options = self.store_options.borrow().clone();
        StoreSetup { options, ..StoreSetup::in_memory(&self.disk.borrow()) }
    }

    pub(crate) fn has_set_aside(&self) -> bool {
        files(&self.disk.borrow(), "").iter().any(|(name, _)| name.contains('/'))
    }

    /// Runs `job` in the node's process, whose clock and sockets it then has. `None` if the broker
    /// is not open, or stops first.
    pub(crate) fn call<T: 'static, F: AsyncFnOnce(Broker) -> T + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(|broker| async { drop(answer.send(job(broker).await)) }.boxed_local());
        drop(self.jobs.borrow().send(job));
        answered.map(Result::ok)
    }

    /// What the machine does from being switched on. Without a process it refuses connections.
    pub(crate) async fn run(self: Rc<Self>, wires: Wires) -> turmoil::Result {
        if self.is_on.get() {
            let exit = self.serve(wires).await;
            tracing::info!(?exit, "the process has ended");
            self.exit.replace(Some(exit));
        }
        std::future::pending().await
    }

    async fn serve(&self, wires: Wires) -> Exit {
        let network = Arc::new(SimulatedNetwork::bind(&self.name, wires).await);
        let mut options = self.options.borrow().clone();
        options.cluster.peers =
            Some(PeerOptions { network, secret: MasterKey::from_bytes(self.secret.get()) });
        let elapsed = turmoil::sim_elapsed().unwrap();
        options.clock = Clock::starting_at(Timestamp(1_700_000_000_000 + elapsed.as_millis() as i64));
        loop {
            let broker = match Broker::open(self.setup(), options.clone()).await {
                Ok(broker) => broker,
                Err(error) => return Exit::NotOpened(error),
            };
            let stop = self.take_jobs(&broker).await;
            drop(broker.close().await);
            match stop {
                Stop::Restart(restart) => options.cluster.restart = Some(restart),
                stop => return Exit::Stopped(stop),
            }
        }
    }

    async fn take_jobs(&self, broker: &Broker) -> Stop {
        let (sender, mut jobs) = mpsc::unbounded_channel();
        self.jobs.replace(sender);
        let mut running = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                stop = broker.stopped() => return stop,
                Some(job) = jobs.recv() => drop(running.spawn_local(job(broker.clone()))),
                Some(_) = running.join_next() => {}
            }
        }
    }
}
