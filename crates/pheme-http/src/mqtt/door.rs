//! `GET /mqtt`, which turns a request into an MQTT client.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{
    CONNECTION, HeaderName, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use hyper_util::rt::TokioIo;
use pheme_broker::Broker;
use pheme_mqtt::Mqtt;
use pheme_net::Peer;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::socket::Socket;
use crate::limits::MQTT_FAREWELL_TIMEOUT;
use crate::problem::{Code, Problem};
use crate::{Phase, Status, guard};

const SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];

/// A name that no account can have.
const NOBODY: &str = "";

/// The way in, while MQTT is served. Its clients outlive their HTTP connections, so it keeps track of them.
#[derive(Clone)]
pub(crate) struct Door {
    mqtt: Mqtt,
    stop: CancellationToken,
    /// Ends the clients that have outstayed `stop`.
    evict: CancellationToken,
    clients: TaskTracker,
}

impl Status {
    /// Serves MQTT at `/mqtt` from this call on. The future ends once `stop` is cancelled and the clients have been
    /// seen out. Dropping it ends them all at once.
    pub fn serve_mqtt(&self, mqtt: Mqtt, stop: CancellationToken) -> impl Future<Output = ()> + use<> {
        let (evict, clients, status) = (CancellationToken::new(), TaskTracker::new(), self.clone());
        self.set_mqtt(Some(Door {
            mqtt,
            stop: stop.clone(),
            evict: evict.clone(),
            clients: clients.clone(),
        }));
        let evict = evict.drop_guard();
        async move {
            stop.cancelled().await;
            status.set_mqtt(None);
            clients.close();
            let _ = timeout(MQTT_FAREWELL_TIMEOUT, clients.wait()).await;
            drop(evict);
            clients.wait().await;
        }
    }
}

pub(crate) async fn upgrade(
    State(status): State<Status>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
) -> Result<Response, Problem> {
    let phase = status.phase();
    let Door { mqtt, stop, evict, clients } = status.mqtt().ok_or_else(|| match phase {
        Phase::Serving => Problem::new(Code::NotFound, "this node has --mqtt off, or is a tiebreaker"),
        _ => Problem::new(Code::Unavailable, format!("the node is {phase}; try again")),
    })?;
    let response = shake_hands(request.headers())?;
    let peer = admit(request.headers(), peer, &status, &status.serving()?.0)?;
    let upgrading = hyper::upgrade::on(&mut request);
    // Tokens of its own spare each connection a lock shared with all the others.
    let (stop, evict) = (stop.child_token(), evict.child_token());
    clients.spawn(async move {
        let Some(Ok(stream)) = stop.run_until_cancelled(upgrading).await else { return };
        tokio::select! {
            biased;
            () = mqtt.serve_stream(Socket::new(TokioIo::new(stream)), peer, stop) => {}
            () = evict.cancelled() => {}
        }
    });
    Ok(response)
}

fn shake_hands(headers: &HeaderMap) -> Result<Response, Problem> {
    let words = |name: HeaderName| {
        let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        lists.flat_map(|list| list.split(',')).map(str::trim)
    };
    let has = |name, wanted: &str| words(name).any(|word| word.eq_ignore_ascii_case(wanted));
    let is_socket =
        has(UPGRADE, "websocket") && has(CONNECTION, "upgrade") && has(SEC_WEBSOCKET_VERSION, "13");
    let key = (headers.get(SEC_WEBSOCKET_KEY).filter(|_| is_socket))
        .ok_or_else(|| Problem::invalid("this path is for MQTT over a WebSocket of version 13"))?;
    let subprotocol = words(SEC_WEBSOCKET_PROTOCOL).find(|offered| SUBPROTOCOLS.contains(offered));
    if subprotocol.is_none() && headers.contains_key(SEC_WEBSOCKET_PROTOCOL) {
        return Err(Problem::invalid("ask for the WebSocket subprotocol `mqtt`"));
    }
    let accept = derive_accept_key(key.as_bytes());
    let answer = [(UPGRADE, "websocket"), (CONNECTION, "upgrade"), (SEC_WEBSOCKET_ACCEPT, &accept)];
    let echo = AppendHeaders(subprotocol.map(|name| (SEC_WEBSOCKET_PROTOCOL, name)));
    Ok((StatusCode::SWITCHING_PROTOCOLS, answer, echo, ()).into_response())
}

/// A page of another site may log in with what it puts in CONNECT, but gains nothing from where its browser is or
/// from the certificate that this shows.
fn admit(headers: &HeaderMap, peer: Peer, status: &Status, broker: &Broker) -> Result<Peer, Problem> {
    // A browser opens no WebSocket without it.
    if !headers.contains_key(ORIGIN) {
        return Ok(peer);
    }
    let refusal =
        "a web page of another site must log in, and there is no account yet; see `pheme account create`";
    let own =
        guard::refuse_other_sites(headers, &peer).map_err(|_| Problem::new(Code::WebPageRefused, refusal));
    match own.and_then(|()| guard::refuse_unknown_host(headers, &peer, status, broker)) {
        Ok(()) => Ok(peer),
        Err(refusal) if !broker.access().has_accounts() => Err(refusal),
        // Without a password it is then taken for this name, and fails, where it might have passed as anonymous.
        Err(_) => Ok(Peer { certificate_name: Some(NOBODY.into()), ..peer }),
    }
}
