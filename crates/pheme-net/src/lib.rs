//! Accepting Pheme's clients, with or without TLS.
//!
//! A [`Listener`] accepts connections within a [`ConnectionLimit`], shakes hands if it has been given a
//! [`Tls`], and runs a protocol's handler on each [`Connection`], in a task of its own. The handler reads
//! and writes a [`Stream`], and learns from the [`Peer`] who may be at the other end.

mod handshake;
mod impatient;
mod limits;
mod listener;
mod peer;
mod seats;
mod stream;
mod tls;

pub use impatient::Impatient;
pub use listener::{Connection, Listener, Protocol};
pub use peer::Peer;
pub use seats::ConnectionLimit;
pub use stream::{ReadHalf, Stream, WriteHalf};
pub use tls::{ClientCertificates, Tls, TlsError, TlsFiles};
