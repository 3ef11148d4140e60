//! A server's life: bind, recover, serve, drain, close.

use std::time::Instant;

use pheme_broker::Broker;
use pheme_http::{Phase, Status};
use pheme_kafka::{KafkaOptions, KafkaServer};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::listeners::Listeners;
use crate::process::{self, StopSignals, announce};
use crate::settings::Settings;
use crate::store;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs until a signal has stopped the server cleanly, or until it fails.
pub(crate) async fn serve(settings: &Settings) -> Result<(), Failure> {
    let started = Instant::now();
    let mut signals = StopSignals::catch().map_err(Failure::Process)?;

    // Addresses come first, so that a mistake in one leaves no folder and no key behind.
    let listeners = Listeners::bind(settings)?;
    let status = Status::new(registry(settings));
    if let Some(listener) = listeners.http {
        tokio::spawn(pheme_http::serve(listener, status.clone()));
    }

    let broker = tokio::select! {
        broker = store::open(settings) => broker?,
        // Recovery survives a crash at any point, so there is no need to sit it out.
        signal = signals.next() => {
            tracing::info!(signal, "stopped during recovery");
            return Ok(());
        }
    };
    status.register_metrics(|registry| broker.register_metrics(registry));

    let stop = CancellationToken::new();
    let kafka =
        listeners.kafka.map(|listener| start_kafka(listener, &broker, settings, &status, stop.clone()));
    status.enter(Phase::Serving);
    announce("ready", format_args!("in {} ms", started.elapsed().as_millis()));

    let stop_on_signal = async {
        let signal = signals.next().await;
        tracing::info!(signal, "stopping");
        status.enter(Phase::Stopping);
        stop.cancel();
        signals.next().await;
    };
    let serve_until_stopped = async {
        match kafka {
            Some(kafka) => kafka.await,
            None => stop.cancelled().await,
        }
    };
    let serve_then_close = async {
        tokio::select! {
            pheme_broker::Stop::Failed(error) = broker.stopped() => Err(error),
            () = serve_until_stopped => broker.close().await,
        }
    };
    tokio::select! {
        outcome = serve_then_close => outcome.map_err(Failure::StoreFailed),
        () = stop_on_signal => Err(Failure::Interrupted),
    }
}

fn registry(settings: &Settings) -> Registry {
    let mut registry = Registry::with_prefix("pheme");
    let labels = [("version", VERSION.to_owned()), ("name", settings.name.clone().unwrap_or_default())];
    registry.register("server", "The server's version and its --name", Info::new(labels));
    registry
}

/// The future ends once `stop` is cancelled and the requests under way are answered.
fn start_kafka(
    listener: TcpListener,
    broker: &Broker,
    settings: &Settings,
    status: &Status,
    stop: CancellationToken,
) -> impl Future<Output = ()> + use<> {
    let advertised = settings.kafka_advertise.clone().map(|address| (address.host, address.port));
    let server = KafkaServer::new(
        broker.clone(),
        KafkaOptions { advertised, max_connections: process::descriptors_for_clients() },
    );
    status.register_metrics(|registry| server.register_metrics(registry));
    server.serve(listener, stop)
}
