//! The start of a TLS connection.

use std::io;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_rustls::server::TlsStream;
use tracing::{debug, warn};

use crate::limits::{HANDSHAKE_TIMEOUT, HANDSHAKES_MAX, MISDIRECTED_MAX_BYTES};
use crate::listener::Accepted;
use crate::{Protocol, Stream, Tls};

/// The first byte that a TLS client sends. No request of Kafka, HTTP or MQTT begins with it.
pub(crate) const HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the client sent plaintext to a TLS port; {0}")]
    Plaintext(&'static str),
    #[error("the TLS handshake did not end within {HANDSHAKE_TIMEOUT:?}")]
    TooSlow,
    #[error("the TLS handshake failed: {0}{advice}", advice = advice(.0))]
    Tls(rustls::Error),
    #[error(transparent)]
    Socket(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        error.downcast().map_or_else(Self::Socket, Self::Tls)
    }
}

fn advice(error: &rustls::Error) -> &'static str {
    match error {
        rustls::Error::NoCertificatesPresented => "; this server requires a client certificate",
        rustls::Error::InvalidCertificate(_) => "; give the client a current certificate from the client CA",
        rustls::Error::AlertReceived(_) => "; does the client trust this server's certificate and name?",
        rustls::Error::PeerIncompatible(_) => "; the client needs TLS 1.2 or 1.3",
        _ => "",
    }
}

/// One listener's handshakes.
pub(crate) struct Handshakes {
    tls: Tls,
    protocol: &'static Protocol,
    turns: Semaphore,
}

impl Handshakes {
    pub(crate) fn new(tls: Tls, protocol: &'static Protocol) -> Self {
        Self { tls, protocol, turns: Semaphore::new(HANDSHAKES_MAX) }
    }

    /// The stream and the name in the client's certificate. A failure is logged.
    pub(crate) async fn run(&self, accepted: Accepted) -> Option<(Stream, Option<Arc<str>>)> {
        let Accepted { socket, address, seat } = accepted;
        let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.shake_hands(socket)).await;
        match outcome.unwrap_or(Err(Refusal::TooSlow)) {
            Ok(socket) => {
                let chain = socket.get_ref().1.peer_certificates();
                let name = chain.and_then(<[_]>::first).and_then(common_name);
                return Some((Stream::tls(socket, seat), name));
            }
            // Health checks connect and leave.
            Err(Refusal::Socket(error)) => {
                debug!(peer = %address, "a client left its TLS handshake: {error}")
            }
            Err(refusal) => warn!(peer = %address, "closing a {} connection: {refusal}", self.protocol.name),
        }
        None
    }

    async fn shake_hands(&self, mut socket: TcpStream) -> Result<TlsStream<TcpStream>, Refusal> {
        // A client that says nothing takes no turn.
        let mut first = [0];
        if socket.peek(&mut first).await? == 1 && first != [HANDSHAKE_RECORD] {
            // Closing on unread bytes would reset the connection, and lose the answer.
            let _ = socket.read(&mut vec![0; MISDIRECTED_MAX_BYTES]).await;
            let _ = socket.write_all(self.protocol.plaintext_refusal).await;
            return Err(Refusal::Plaintext(self.protocol.tls_advice));
        }
        let _turn = self.turns.acquire().await;
        Ok(self.tls.acceptor().accept(socket).await?)
    }
}

/// A subject with several common names names nobody.
fn common_name(certificate: &CertificateDer<'_>) -> Option<Arc<str>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let mut names = certificate.subject().iter_common_name();
    let (Some(name), None) = (names.next(), names.next()) else { return None };
    name.as_str().ok().map(Arc::from)
}
