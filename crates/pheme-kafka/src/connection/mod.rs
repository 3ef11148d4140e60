//! One client's connection, served by one task.
//!
//! The task takes requests strictly in order. Whenever it has to wait, for the socket or for a
//! handler, it meanwhile collects the replies that have become ready and writes them. So a burst of
//! requests is queued whole before anything is written, and shares a sync and a `send`.

mod frames;
mod login;
mod outbox;
mod pace;
mod replies;
mod sasl;
mod session;

use std::pin::pin;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::messages::ApiKey;
use pheme_net::Connection;
use tracing::{debug, warn};

pub(crate) use self::frames::Frame;
use self::frames::Frames;
pub(crate) use self::login::{Login, Tokens};
use self::replies::Replies;
pub(crate) use self::sasl::Mechanism;
pub(crate) use self::session::{Address, Session};
use crate::api::{Handler, Reply, Request};
use crate::fault::Fault;
use crate::limits::{REFUSAL_LINGER, UNCHARGED_MAX_BYTES};
use crate::server::Node;

pub(crate) async fn serve(node: Arc<Node>, connection: Connection) {
    let Connection { mut stream, peer, local_address, stop } = connection;
    let session = Session::open(&node, peer, local_address, stop);
    let (reader, writer) = stream.split();
    let mut frames = Frames::new(reader, &node);
    let mut replies = Replies::new(writer, &node);

    // In a set, so that it is polled only when it has been woken itself, and not at every request.
    let mut lapse = FuturesUnordered::from_iter([session.login.lapsed()]);
    tokio::select! {
        biased;
        // Replies that are still unsent are not owed any more.
        Some(fault) = lapse.next() => report(&session, &fault),
        () = converse(&session, &mut frames, &mut replies) => {}
    }
}

async fn converse<'a>(session: &'a Session<'a>, frames: &mut Frames<'a>, replies: &mut Replies<'a>) {
    let served = async {
        take_requests(session, frames, replies).await?;
        replies.finish().await
    };
    if let Err(fault) = served.await {
        report(session, &fault);
        if fault.leaves_socket_writable() {
            // The requests before the bad one are owed their replies. A second fault adds nothing.
            let _ = replies.finish().await;
        }
    }
}

/// Returns when the client has no more to ask, should ask elsewhere, or the server stops.
async fn take_requests<'a>(
    session: &'a Session<'a>,
    frames: &mut Frames<'a>,
    replies: &mut Replies<'a>,
) -> Result<(), Fault> {
    let mut stopping = pin!(session.stop.cancelled());
    loop {
        replies.wait_for_room().await?;
        let frame = tokio::select! {
            biased;
            () = &mut stopping => None,
            frame = replies.send_during(frames.next(&session.login)) => frame??,
        };
        let Some(frame) = frame else { return Ok(()) };

        match frame.api.handler {
            Handler::Pipelined(queue) => {
                let queued = replies.send_during(queue(Request::new(session, frame))).await??;
                let is_large = queued.weight_bytes > UNCHARGED_MAX_BYTES;
                replies.push_queued(queued);
                // A stream of large requests may never leave the socket dry, and its sender is
                // waiting for the earlier acknowledgements.
                if is_large {
                    replies.send_ready().await?;
                }
            }
            Handler::Sequential(answer) => {
                replies.wait_for_earlier_writes().await?;
                let asks_the_way = matches!(frame.api.key, ApiKey::Metadata | ApiKey::FindCoordinator);
                let mut reply = replies.send_during(answer(Request::new(session, frame))).await??;
                let closing = reply.closing.take();
                replies.push(reply);
                if let Some(fault) = closing {
                    replies.finish().await?;
                    let _ = tokio::time::timeout(REFUSAL_LINGER, frames.client_gone()).await;
                    return Err(*fault);
                }
                while session.login.awaits_bare_token() {
                    let Some(token) = replies.send_during(frames.next_token()).await?? else { return Ok(()) };
                    replies.push(Reply::bare(&session.login.step(&token).await?));
                }
                // A node that is cut off can name no leader, and librdkafka keeps asking on the
                // connection that it used last. Without this one it asks another node.
                if asks_the_way && !session.node.broker.cluster().hears_majority() {
                    return Ok(());
                }
            }
            Handler::Waiting(answer) => {
                replies.wait_for_earlier_writes().await?;
                let mut answer = answer(Request::new(session, frame));
                let reply = tokio::select! {
                    biased;
                    reply = replies.send_during(&mut answer) => Some(reply?),
                    // A long poll has its reply ready as soon as the server stops.
                    () = &mut stopping => None,
                    () = frames.client_gone() => return Ok(()),
                };
                let Some(reply) = reply.or_else(|| answer.now_or_never()) else { return Ok(()) };
                replies.push(reply?);
            }
        }
    }
}

fn report(session: &Session<'_>, fault: &Fault) {
    let peer = session.peer;
    match fault.refusal() {
        Some(cause) => {
            session.node.metrics.count_refusal(cause);
            warn!(%peer, "closing a Kafka connection: {fault}");
        }
        None => debug!(%peer, "a Kafka connection broke: {fault}"),
    }
}
