//! The listeners that clients use, which share their TLS and the process's descriptors.

use pheme_broker::Broker;
use pheme_http::Status;
use pheme_kafka::{KafkaOptions, KafkaServer};
use pheme_mqtt::Mqtt;
use pheme_net::{ConnectionLimit, Listener, Tls};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::listeners::Bound;
use crate::process;
use crate::settings::Settings;

/// Descriptors that no crowd of clients can take from the store, the peers and the listeners' reserves.
const KEPT_DESCRIPTORS: usize = 512;
/// Each listener's reserve is this fraction of them.
const RESERVE_DIVISOR: usize = 8;

/// A bound socket, from which a listener can be started any number of times.
struct Port {
    bound: Bound,
    tls: Option<Tls>,
    limit: ConnectionLimit,
}

impl Port {
    fn listener(&self) -> Result<Listener, Failure> {
        let socket = self.bound.share().map_err(Failure::Process)?;
        Ok(Listener { socket, tls: self.tls.clone(), limit: self.limit.clone() })
    }
}

pub(crate) struct Clients {
    kafka: Option<Port>,
    mqtt: Option<Port>,
    http: Option<Port>,
    status: Status,
    serving_http: Option<(CancellationToken, JoinHandle<()>)>,
}

impl Clients {
    pub(crate) fn new([kafka, mqtt, http]: [Option<Bound>; 3], tls: Option<Tls>, status: Status) -> Self {
        let descriptors = process::descriptor_limit();
        let kept = KEPT_DESCRIPTORS.min(descriptors / 2);
        let shared = ConnectionLimit::new(descriptors - kept);
        let port =
            |bound| Port { bound, tls: tls.clone(), limit: shared.with_reserve(kept / RESERVE_DIVISOR) };
        Self {
            kafka: kafka.map(port),
            mqtt: mqtt.map(port),
            http: http.map(port),
            status,
            serving_http: None,
        }
    }

    /// HTTP is served with or without a broker, since it also says why there is none.
    pub(crate) fn start_http(&mut self) -> Result<(), Failure> {
        if let Some(port) = &self.http {
            let stop = CancellationToken::new();
            let serving = pheme_http::serve_until(port.listener()?, self.status.clone(), stop.clone());
            self.serving_http = Some((stop, tokio::spawn(serving)));
        }
        Ok(())
    }

    /// Returns once the requests under way are answered. New clients queue until HTTP is started again.
    pub(crate) async fn drain_http(&mut self) {
        if let Some((stop, serving)) = self.serving_http.take() {
            stop.cancel();
            let _ = serving.await;
        }
    }

    /// The future ends once `drain` is cancelled and the requests under way are answered.
    pub(crate) fn start_kafka(
        &self,
        broker: &Broker,
        settings: &Settings,
        drain: CancellationToken,
    ) -> Result<Option<impl Future<Output = ()> + use<>>, Failure> {
        let Some(port) = &self.kafka else { return Ok(None) };
        let advertised = settings.kafka_advertise.clone().map(|address| (address.host, address.port));
        let server = KafkaServer::new(broker.clone(), KafkaOptions { advertised });
        self.status.register_metrics(|registry| server.register_metrics(registry));
        Ok(Some(server.serve(port.listener()?, drain)))
    }

    /// As [`Clients::start_kafka`]. It runs without a listener too, since any node may come to lead the clients' shard.
    pub(crate) fn start_mqtt(
        &self,
        broker: &Broker,
        settings: &Settings,
        drain: CancellationToken,
    ) -> Result<impl Future<Output = ()> + use<>, Failure> {
        let mqtt = Mqtt::start(broker, settings.mqtt_options());
        self.status.register_metrics(|registry| mqtt.register_metrics(registry));
        let listener = self.mqtt.as_ref().map(Port::listener).transpose()?;
        let over_http = listener.is_some().then(|| self.status.serve_mqtt(mqtt.clone(), drain.clone()));
        Ok(async move {
            match listener.zip(over_http) {
                Some((listener, over_http)) => tokio::join!(mqtt.serve(listener, drain), over_http).0,
                None => drain.cancelled().await,
            }
        })
    }

    /// New clients of all but HTTP are then refused, and try another node, instead of waiting for this one.
    pub(crate) fn close(&mut self) {
        (self.kafka, self.mqtt) = (None, None);
    }
}
