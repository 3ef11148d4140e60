//! Accepts connections, and sees them out at shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, warn};

use crate::handshake::Handshakes;
use crate::limits::{ACCEPT_RETRY_DELAY, KEEPALIVE_TIME, SHUTDOWN_GRACE};
use crate::seats::Seat;
use crate::{ConnectionLimit, Peer, Stream, Tls};

/// What a listener needs to know of the protocol that it carries.
#[derive(Debug)]
pub struct Protocol {
    /// As the log spells it.
    pub name: &'static str,
    /// What a user changes to make a client speak TLS.
    pub tls_advice: &'static str,
    /// The answer to plaintext on a TLS port. Empty if the protocol has no way to say it.
    pub plaintext_refusal: &'static [u8],
}

/// A client that has been accepted, and has shaken hands if the listener has TLS.
pub struct Connection {
    /// Its bytes.
    pub stream: Stream,
    /// Who it is.
    pub peer: Peer,
    /// The address that it reached.
    pub local_address: SocketAddr,
    /// Cancelled at shutdown, when the handler should answer what is under way and return.
    pub stop: CancellationToken,
}

/// A listening socket, and the terms on which it takes clients.
pub struct Listener {
    /// Bound and listening.
    pub socket: TcpListener,
    /// With this, every client must speak TLS.
    pub tls: Option<Tls>,
    /// A connection counts from its acceptance until its [`Stream`] is dropped.
    pub limit: ConnectionLimit,
}

impl From<TcpListener> for Listener {
    /// Without TLS or a limit.
    fn from(socket: TcpListener) -> Self {
        Self { socket, tls: None, limit: ConnectionLimit::default() }
    }
}

impl Listener {
    /// Whether only this machine can reach it.
    pub fn is_on_loopback(&self) -> bool {
        self.socket.local_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback())
    }

    /// Runs `handle` on each connection until `stop` is cancelled, and returns once every handler has
    /// returned or has run out of time. Dropping the future ends them all at once.
    pub async fn serve<Handling>(
        self,
        protocol: &'static Protocol,
        stop: CancellationToken,
        handle: impl Fn(Connection) -> Handling + Send + Sync + 'static,
    ) where
        Handling: Future<Output = ()> + Send + 'static,
    {
        let door = Arc::new(Door {
            protocol,
            is_on_loopback: self.is_on_loopback(),
            handshakes: self.tls.map(|tls| Handshakes::new(tls, protocol)),
            handle,
        });
        let mut accepting =
            Accepting { socket: self.socket, limit: self.limit, protocol, has_been_full: false };
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(ended) = connections.join_next() => {
                    if let Err(error) = ended {
                        error!("a {} connection was lost: {error}", protocol.name);
                    }
                }
                accepted = accepting.next() => {
                    // A token of its own spares each connection a lock shared with all the others.
                    connections.spawn(door.clone().admit(accepted, stop.child_token()));
                }
            }
        }
        drop(accepting);

        let drained = async { while connections.join_next().await.is_some() {} };
        if tokio::time::timeout(SHUTDOWN_GRACE, drained).await.is_err() {
            let name = protocol.name;
            warn!(
                connections = connections.len(),
                "closing {name} connections that still have replies to send"
            );
            connections.shutdown().await;
        }
    }
}

pub(crate) struct Accepted {
    pub(crate) socket: TcpStream,
    pub(crate) address: SocketAddr,
    pub(crate) seat: Seat,
}

struct Accepting {
    socket: TcpListener,
    limit: ConnectionLimit,
    protocol: &'static Protocol,
    has_been_full: bool,
}

impl Accepting {
    /// Cancel-safe.
    async fn next(&mut self) -> Accepted {
        let name = self.protocol.name;
        if self.limit.is_reached() && !std::mem::replace(&mut self.has_been_full, true) {
            warn!("further {name} clients wait: raise the limit on open files");
        }
        let seat = self.limit.take_seat().await;
        let mut is_failing = false;
        loop {
            match self.socket.accept().await {
                Ok((socket, address)) => return Accepted { socket, address, seat },
                // Usually the process is out of descriptors, which lasts until a connection closes.
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        warn!("cannot accept {name} connections, and will keep trying: {error}");
                    }
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// What the tasks of a listener's connections share.
struct Door<Handle> {
    protocol: &'static Protocol,
    is_on_loopback: bool,
    handshakes: Option<Handshakes>,
    handle: Handle,
}

impl<Handle: Fn(Connection) -> Handling, Handling: Future<Output = ()>> Door<Handle> {
    async fn admit(self: Arc<Self>, accepted: Accepted, stop: CancellationToken) {
        let address = accepted.address;
        let local_address = match prepare(&accepted.socket) {
            Ok(local_address) => local_address,
            Err(error) => {
                return debug!(peer = %address, "a {} connection ended as it began: {error}", self.protocol.name);
            }
        };
        let (stream, certificate_name) = match &self.handshakes {
            None => (Stream::plain(accepted, self.protocol), None),
            // Boxed, or every task would keep room for a handshake for as long as it lives.
            Some(handshakes) => match Box::pin(stop.run_until_cancelled(handshakes.run(accepted))).await {
                Some(Some(secured)) => secured,
                _ => return,
            },
        };
        let is_tls = self.handshakes.is_some();
        let peer = Peer { address, is_loopback_listener: self.is_on_loopback, is_tls, certificate_name };
        (self.handle)(Connection { stream, peer, local_address, stop }).await;
    }
}

fn prepare(socket: &TcpStream) -> io::Result<SocketAddr> {
    socket.set_nodelay(true)?;
    SockRef::from(socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME))?;
    socket.local_addr()
}
