//! Runs each connection under the bounds in `limits`, which `axum::serve` cannot set.

use std::pin::pin;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use pheme_net::{Connection, Impatient, Listener, Protocol};
use tokio_util::sync::CancellationToken;

use crate::limits::{REQUEST_HEAD_MAX_BYTES, REQUEST_HEAD_TIMEOUT, WRITE_STALL_TIMEOUT};
use crate::{Status, routes};

static HTTP: Protocol = Protocol {
    name: "HTTP",
    tls_advice: "ask for it with https:// or wss://",
    plaintext_refusal: b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n\
                         This port speaks TLS. Ask for it with https:// or wss://.\n",
};

/// Answers requests until the future is dropped, which closes every connection.
pub async fn serve(listener: impl Into<Listener>, status: Status) {
    serve_until(listener.into(), status, CancellationToken::new()).await;
}

/// Answers requests until `stop` is cancelled, and returns once those under way have been answered or
/// have run out of time.
pub async fn serve_until(listener: Listener, status: Status, stop: CancellationToken) {
    let router = routes::router(status);
    listener.serve(&HTTP, stop, move |connection| answer(connection, router.clone())).await;
}

async fn answer(connection: Connection, router: Router) {
    let Connection { stream, peer, stop, .. } = connection;
    let (address, router) = (peer.address, TowerToHyperService::new(router));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_HEAD_TIMEOUT)
        .max_buf_size(REQUEST_HEAD_MAX_BYTES)
        .serve_connection(TokioIo::new(Impatient::new(stream, WRITE_STALL_TIMEOUT)), service)
        .with_upgrades();
    let mut serving = pin!(serving);
    let outcome = tokio::select! {
        biased;
        outcome = &mut serving => outcome,
        () = stop.cancelled() => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(peer = %address, %error, "closed an HTTP connection");
    }
}
