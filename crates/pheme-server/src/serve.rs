//! A server's life: bind, recover, catch up, serve, hand over, drain, close.
//!
//! To join a cluster or take one over, the broker is closed and opened again. The sockets, the locked
//! folder and the key outlive that.

use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use pheme_broker::cluster::Restart;
use pheme_broker::{Broker, Stop};
use pheme_http::{Phase, Status};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::clients::Clients;
use crate::failure::Failure;
use crate::listeners::{self, Listeners};
use crate::logins::Logins;
use crate::membership::Membership;
use crate::process::{self, StopSignals, announce};
use crate::settings::{ListenAddress, Role, Settings};
use crate::store::Store;
use crate::tls;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How long a node that has handed over goes on answering, so that busy clients are sent to the new
/// leaders before they find their connections closed.
const REDIRECT_TIME: Duration = Duration::from_millis(300);

/// Runs until a signal has stopped the server cleanly, until it is removed from its cluster, or until it fails.
pub(crate) async fn serve(settings: &Settings) -> Result<(), Failure> {
    let started = Instant::now();
    let mut signals = StopSignals::catch().map_err(Failure::Process)?;
    if settings.stop_with_input {
        signals.add_end_of_input().map_err(Failure::Process)?;
    }
    for (flag, address) in [("kafka", &settings.kafka), ("mqtt", &settings.mqtt)] {
        if settings.role == Role::Tiebreaker && matches!(address, Some(ListenAddress::On { .. })) {
            tracing::warn!("--{flag} is ignored, since a tiebreaker serves no clients");
        }
    }

    // The store comes last, so that a mistake in the settings leaves no folder and no key behind.
    let tls = tls::start(settings)?;
    let listeners = Listeners::bind(settings)?;
    let mut membership = Membership::plan(settings, &listeners)?;
    let logins = Logins::plan(settings, listeners.exposed())?;
    if tls.is_some() {
        announce("tls", "on");
    }
    let status = Status::new(registry(settings));
    status.allow_hosts(settings.http_allow_host.clone().unwrap_or_default());
    let mut clients = Clients::new([listeners.kafka, listeners.mqtt, listeners.http], tls, status.clone());
    clients.start_http()?;
    let store = tokio::select! {
        store = Store::lock(settings) => store?,
        _ = signals.next() => return Ok(()),
    };
    let peer_port = listeners.peer.as_ref().map(|peer| peer.address.port());
    if let Some(peer) = listeners.peer {
        membership.listen(peer)?;
    }
    if let Some((name, address)) = settings.name.as_ref().zip(membership.http_address()) {
        process::introduce(name, address);
    }

    let stop = CancellationToken::new();
    let server = Server {
        settings,
        status: &status,
        stop: &stop,
        store,
        membership,
        logins,
        clients,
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
    logins: Logins,
    clients: Clients,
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
            let end = self.serve(&broker).await?;
            if matches!(end, End::Restart(_)) {
                self.status.detach();
            } else {
                self.clients.drain_http().await;
                self.status.detach();
                // Closing the store may take a while, in which a supervisor must not take the node for dead.
                self.clients.start_http()?;
            }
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
        // A node that cannot catch up needs its API, for a takeover. But one that must have an account first
        // shows nothing until it has.
        let is_shown_early = !self.logins.awaits_account(broker);
        if is_shown_early {
            self.status.attach(broker);
        }
        self.status.enter(Phase::CatchingUp);
        let prepare = async {
            broker.cluster().ready().await;
            self.logins.establish(broker).await
        };
        let prepared = tokio::select! {
            biased;
            end = end(broker, self.stop, self.status) => return end,
            prepared = prepare => prepared,
        };
        if let Err(error) = prepared {
            return Ok(End::Misconfigured(error.into()));
        }
        if !is_shown_early {
            self.status.attach(broker);
        }
        if self.stop.is_cancelled() {
            return end(broker, self.stop, self.status).await;
        }
        let stored = broker.cluster().replication_factor();
        if let Some(wanted) = self.settings.replication_factor.filter(|&wanted| u32::from(wanted) != stored) {
            return Ok(End::Misconfigured(Failure::ReplicationDiffers { wanted, stored }));
        }

        let drain = CancellationToken::new();
        let kafka = self.clients.start_kafka(broker, self.settings, drain.clone())?;
        let mqtt = self.clients.start_mqtt(broker, self.settings, drain.clone())?;
        self.status.enter(Phase::Serving);
        announce("ready", format_args!("in {} ms", self.started.elapsed().as_millis()));

        let drain_at_end = async {
            let end = end(broker, self.stop, self.status).await?;
            if !matches!(end, End::Restart(_)) {
                self.clients.close();
            }
            drain.cancel();
            Ok(end)
        };
        let serve_clients = async {
            tokio::join!(OptionFuture::from(kafka), mqtt);
            Ok(())
        };
        tokio::try_join!(drain_at_end, serve_clients).map(|(end, ())| end)
    }
}

/// Waits until the broker stops by itself, or until a signal has come and others lead in its place.
async fn end(broker: &Broker, stop: &CancellationToken, status: &Status) -> Result<End, Failure> {
    let hand_over_on_signal = async {
        stop.cancelled().await;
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
            Stop::Restart(_) if stop.is_cancelled() => (End::Signal, Phase::Stopping),
            Stop::Restart(restart) => (End::Restart(restart), Phase::Joining),
        }
    };
    status.enter(phase);
    Ok(end)
}
