//! The end of a connection.

use std::future::poll_fn;

use futures_util::future::OptionFuture;
use pheme_broker::access::Principal;
use pheme_net::Peer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::socket::{Output, Socket};
use super::{Client, End};
use crate::hub::Seat;
use crate::limits::{FAREWELL_TIMEOUT, NODE_GONE_AFTER, RETRY_DELAY};
use crate::packet::{Fault, Reason};
use crate::state::{Change, Leave};

impl Client {
    pub(super) async fn close<S: AsyncRead + AsyncWrite + Unpin>(
        mut self,
        mut socket: Socket<S>,
        peer: &Peer,
        end: End,
    ) {
        // So that its last messages are acknowledged, and its will comes after them.
        let _ = poll_fn(|task| self.poll_drained(task, &mut socket.output)).await;
        let (keeps_will, expiry_seconds) = match &end {
            End::Goodbye { keeps_will, expiry_seconds } => (*keeps_will, *expiry_seconds),
            End::Lost => (true, None),
            End::Fault(fault) => {
                report(peer, Some(&self.seat), fault);
                self.dialect.disconnect(&mut socket.output.bytes, fault);
                // A will is a publish, which a revoked login may no longer make.
                (!self.principal.is_revoked() || self.principal.is_unconfirmed(), None)
            }
        };
        if self.outbound.must_save && self.save().await.is_err() {
            socket.output = Output::default();
        }
        let progress = self.is_persistent.then(|| self.outbound.progress(true));
        let (seat, leave) = (self.seat, Leave { progress, keeps_will, expiry_seconds });
        let farewell = async move { drop(timeout(FAREWELL_TIMEOUT, socket.finish()).await) };
        let member = OptionFuture::from(self.outbound.member.map(|member| member.see_out()));
        tokio::join!(farewell, member, async move { self::leave(&seat, leave).await });
    }
}

/// Ends when the server stops or the login no longer holds.
pub(super) async fn evicted(principal: &Principal, stop: &CancellationToken) -> Fault {
    tokio::select! {
        biased;
        () = stop.cancelled() => Reason::SHUTTING_DOWN.because("the server is stopping"),
        () = principal.revoked() => match principal.is_unconfirmed() {
            true => super::unavailable(),
            false => Reason::NOT_AUTHORIZED.because("this login no longer holds"),
        }
    }
}

/// Lets go of a session. If that takes too long, the node has lost its lease, which comes to the same.
pub(super) async fn leave(seat: &Seat, leave: Leave) {
    let keep_trying = async {
        while seat.propose(Change::Leave(leave.clone())).await.is_err() {
            sleep(RETRY_DELAY).await;
        }
    };
    let _ = timeout(3 * NODE_GONE_AFTER, keep_trying).await;
}

pub(super) fn report(peer: &Peer, seat: Option<&Seat>, fault: &Fault) {
    let (peer, client_id, cause) = (peer.address, seat.map_or("", Seat::client_id), fault.detail());
    if matches!(
        fault.reason(),
        Reason::SHUTTING_DOWN | Reason::TAKEN_OVER | Reason::KEEP_ALIVE_TIMEOUT | Reason::BUSY
    ) {
        tracing::debug!(%peer, ?client_id, ?cause, "closed an MQTT connection");
    } else {
        tracing::warn!(%peer, ?client_id, ?cause, "closed an MQTT connection");
    }
}
