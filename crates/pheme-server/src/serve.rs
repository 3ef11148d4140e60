//! A server's life: bind, recover, catch up, serve, hand over, drain, close.
//!
//! To join a cluster or take one over, the broker is closed and opened again. The sockets, the locked
//! folder and the key outlive that.

use std::time::{Duration, Instant};

use pheme_broker::cluster::Restart;
use pheme_broker::{Broker, Stop};
use pheme_http::{Phase, Status};
use pheme_kafka::{KafkaOptions, KafkaServer};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::listeners::{self, Bound, Listeners};
use crate::membership::Membership;
use crate::process::{self, StopSignals, announce};
use crate::settings::{ListenAddress, Role, Settings};
use crate::store::Store;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How long a node that has handed over goes on answering, so that busy clients are sent to the new
/// leaders before they find their connections closed.
const REDIRECT_TIME: Duration = Duration::from_millis(300);

/// Runs until a signal has stopped the server cleanly, until it is removed from its cluster, or until it fails.
pub(crate) async fn serve(settings: &Settings) -> Result<(), Failure> {
    let started = Instant::now();
    let mut signals = StopSignals::catch().map_err(Failure::Process)?;
    if settings.role == Role::Tiebreaker && matches!(settings.kafka, Some(ListenAddress::On { .. })) {
        tracing::warn!("--kafka is ignored, since a tiebreaker serves no clients");
    }

    // Addresses come first, so that a mistake in one leaves no folder and no key behind.
    let listeners = Listeners::bind(settings)?;
    let mut membership = Membership::plan(settings, &listeners)?;
    let status = Status::new(registry(settings));
    if let Some(http) = listeners.http {
        tokio::spawn(pheme_http::serve(http.socket, status.clone()));
    }
    let store = tokio::select! {
        store = Store::lock(settings) => store?,
        _ = signals.next() => return Ok(()),
    };
    let peer_port = listeners.peer.as_ref().map(|peer| peer.address.port());
    if let Some(peer) = listeners.peer {
        membership.listen(peer)?;
    }

    let stop = CancellationToken::new();
    let server = Server {
        settings,
        status: &status,
        stop: &stop,
        store,
        membership,
        kafka: listeners.kafka,
        peer_port,
        started,
    };
    let stop_on_signal = async {
        let signal = signals.next().await;
        tracing::info!(signal, "stopping");
        status.enter(Phase::Stopping);
        stop.cancel();
        signals.next().await;
    };
    tokio::select! {
        outcome = server.run() => outcome,
        () = stop_on_signal => Err(Failure::Interrupted),
    }
}

fn registry(settings: &Settings) -> Registry {
    let mut registry = Registry::with_prefix(Status::METRICS_PREFIX);
    let labels = [("version", VERSION.to_owned()), ("name", settings.name.clone().unwrap_or_default())];
    registry.register("server", "The server's version and its --name", Info::new(labels));
    registry
}

struct Server<'a> {
    settings: &'a Settings,
    status: &'a Status,
    /// Cancelled by a signal.
    stop: &'a CancellationToken,
    store: Store,
    membership: Membership,
    kafka: Option<Bound>,
    peer_port: Option<u16>,
    /// When the node last began to open.
    started: Instant,
}

/// Why an open broker is to be closed.
enum End {
    Signal,
    Removed,
    Restart(Restart),
    Misconfigured(Failure),
}

impl Server<'_> {
    async fn run(mut self) -> Result<(), Failure> {
        let mut restart = None;
        loop {
            // Recovery and joining survive a crash at any point, so there is no need to sit them out.
            let Some(opened) = self.stop.run_until_cancelled(self.open(restart)).await else { return Ok(()) };
            let broker = opened?;
            self.status.attach(&broker);
            let end = self.serve(&broker).await?;
            self.status.detach();
            broker.close().await.map_err(Failure::StoreFailed)?;
            restart = match end {
                End::Signal => return Ok(()),
                End::Misconfigured(failure) => return Err(failure),
                End::Restart(restart) => Some(restart),
                End::Removed => {
                    tracing::warn!(
                        "this node was removed from its cluster, and stops; to use it again, give it an empty data folder"
                    );
                    return Ok(());
                }
            };
            self.started = Instant::now();
        }
    }

    async fn open(&mut self, restart: Option<Restart>) -> Result<Broker, Failure> {
        if restart.is_some() || self.settings.join.is_some() {
            self.status.enter(Phase::Joining);
        }
        let options = self.settings.broker_options(self.membership.options(restart));
        let broker = self.store.open(options).await.map_err(|failure| self.membership.explain(failure))?;
        if let Some(port) = self.peer_port {
            listeners::remember_peer_port(port, self.settings);
        }
        Ok(broker)
    }

    /// Returns once no client is being served any more.
    async fn serve(&mut self, broker: &Broker) -> Result<End, Failure> {
        let stored = broker.shards();
        if let Some(wanted) = self.settings.shards.filter(|&wanted| wanted != stored) {
            return Ok(End::Misconfigured(Failure::ShardsDiffer { wanted, stored }));
        }
        self.status.enter(Phase::CatchingUp);
        tokio::select! {
            biased;
            end = self.end(broker) => return end,
            () = broker.cluster().ready() => {}
        }
        if self.stop.is_cancelled() {
            return self.end(broker).await;
        }
        let stored = broker.cluster().replication_factor();
        if let Some(wanted) = self.settings.replication_factor.filter(|&wanted| u32::from(wanted) != stored) {
            return Ok(End::Misconfigured(Failure::ReplicationDiffers { wanted, stored }));
        }

        let drain = CancellationToken::new();
        let kafka = self.start_kafka(broker, drain.clone())?;
        self.status.enter(Phase::Serving);
        announce("ready", format_args!("in {} ms", self.started.elapsed().as_millis()));

        let drain_at_end = async {
            let end = self.end(broker).await?;
            if !matches!(end, End::Restart(_)) {
                // New clients are then refused, and try another node, instead of waiting for this one.
                self.kafka = None;
            }
            drain.cancel();
            Ok(end)
        };
        let serve_clients = async {
            if let Some(kafka) = kafka {
                kafka.await;
            }
            Ok(())
        };
        tokio::try_join!(drain_at_end, serve_clients).map(|(end, ())| end)
    }

    /// Waits until the broker stops by itself, or until a signal has come and others lead in its place.
    async fn end(&self, broker: &Broker) -> Result<End, Failure> {
        let hand_over_on_signal = async {
            self.stop.cancelled().await;
            let cluster = broker.cluster();
            if cluster.members().iter().any(|&(node, _)| node != cluster.node_id() && cluster.is_up(node)) {
                cluster.hand_over().await;
                tokio::time::sleep(REDIRECT_TIME).await;
            }
        };
        let (end, phase) = tokio::select! {
            () = hand_over_on_signal => return Ok(End::Signal),
            why = broker.stopped() => match why {
                Stop::Failed(error) => return Err(Failure::StoreFailed(error)),
                Stop::Removed => (End::Removed, Phase::Stopping),
                Stop::Restart(_) if self.stop.is_cancelled() => (End::Signal, Phase::Stopping),
                Stop::Restart(restart) => (End::Restart(restart), Phase::Joining),
            }
        };
        self.status.enter(phase);
        Ok(end)
    }

    /// The future ends once `drain` is cancelled and the requests under way are answered.
    fn start_kafka(
        &self,
        broker: &Broker,
        drain: CancellationToken,
    ) -> Result<Option<impl Future<Output = ()> + use<>>, Failure> {
        let Some(listener) = &self.kafka else { return Ok(None) };
        let advertised = self.settings.kafka_advertise.clone().map(|address| (address.host, address.port));
        let server = KafkaServer::new(broker.clone(), KafkaOptions { advertised });
        self.status.register_metrics(|registry| server.register_metrics(registry));
        let limit = pheme_net::ConnectionLimit::new(process::descriptors_for_clients().unwrap_or(usize::MAX));
        let socket = listener.share().map_err(Failure::Process)?;
        Ok(Some(server.serve(pheme_net::Listener { socket, tls: None, limit }, drain)))
    }
}
