//! Accepts connections and runs each under the bounds in `limits`, which `axum::serve` cannot set.

use axum::serve::Listener;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use pheme_net::Peer;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::limits::{CONNECTIONS_MAX, REQUEST_HEAD_MAX_BYTES, REQUEST_HEAD_TIMEOUT};
use crate::{Status, routes};

/// Answers requests until the future is dropped, which closes every connection.
/// A change to the cluster is made whole or not at all, so there is nothing to drain.
pub async fn serve(mut listener: TcpListener, status: Status) {
    let is_open = listener.local_addr().is_ok_and(|address| !address.ip().to_canonical().is_loopback());
    let service = TowerToHyperService::new(routes::router(status, !is_open));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(REQUEST_HEAD_TIMEOUT)
        .max_buf_size(REQUEST_HEAD_MAX_BYTES);

    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            // axum's `accept` retries after an error, pausing when descriptors run out.
            (stream, peer) = Listener::accept(&mut listener), if connections.len() < CONNECTIONS_MAX => {
                let _ = stream.set_nodelay(true);
                let known = Peer { address: peer, is_loopback_listener: !is_open, is_tls: false, certificate_name: None };
                let service = service.clone();
                let service = service_fn(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(known.clone());
                    service.call(request)
                });
                let connection = http.serve_connection(TokioIo::new(stream), service).with_upgrades();
                connections.spawn(async move {
                    if let Err(error) = connection.await {
                        tracing::debug!(%peer, %error, "closed an HTTP connection");
                    }
                });
            }
            Some(_) = connections.join_next() => {}
        }
    }
}
