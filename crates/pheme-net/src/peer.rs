//! Who is at the other end of a connection.

use std::net::SocketAddr;
use std::sync::Arc;

/// What the connection itself tells about a client, before any login.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The client's address.
    pub address: SocketAddr,
    /// Whether the listener is bound to loopback. One on `0.0.0.0` is not, whoever connects to it.
    pub is_loopback_listener: bool,
    /// Whether the connection is encrypted.
    pub is_tls: bool,
    /// The common name of the client's verified certificate, which names its account.
    pub certificate_name: Option<Arc<str>>,
}
