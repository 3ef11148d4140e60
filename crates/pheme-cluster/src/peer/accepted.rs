//! The accepting end of a TLS connection, on rustls's unbuffered interface.
//!
//! Entries flow towards this end, and here they are decrypted where the socket put them. The interface
//! costs a copy more in writing, so the connecting end has the buffered one.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use rustls::ServerConfig;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::Socket;
use crate::limits::SOCKET_BUFFER_BYTES;

pub(super) struct Accepted {
    socket: Box<dyn Socket>,
    tls: UnbufferedServerConnection,
    incoming: Vec<u8>,
    /// How much of `incoming` rustls has done with.
    processed_bytes: usize,
    /// What a record held beyond what its reader asked for.
    unread: VecDeque<u8>,
    /// Never shortened, so that it is zeroed only as it grows.
    outgoing: Vec<u8>,
    unsent: Range<usize>,
}

impl Accepted {
    pub(super) async fn handshake(config: Arc<ServerConfig>, socket: Box<dyn Socket>) -> io::Result<Self> {
        let mut stream = Self {
            socket,
            tls: UnbufferedServerConnection::new(config).map_err(io::Error::other)?,
            incoming: Vec::with_capacity(SOCKET_BUFFER_BYTES),
            processed_bytes: 0,
            unread: VecDeque::new(),
            outgoing: Vec::new(),
            unsent: 0..0,
        };
        while stream.tls.is_handshaking() {
            stream.receive().await?;
            while stream.process(&mut ReadBuf::new(&mut []))? {}
            stream.flush().await?;
        }
        Ok(stream)
    }

    /// Cancel-safe.
    async fn receive(&mut self) -> io::Result<()> {
        self.incoming.drain(..std::mem::take(&mut self.processed_bytes));
        if self.incoming.len() >= SOCKET_BUFFER_BYTES {
            return Err(io::Error::other("a TLS message is too large"));
        }
        match self.socket.read_buf(&mut self.incoming).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// Takes one step, and says whether there may be another before more is received.
    fn process(&mut self, plain: &mut ReadBuf<'_>) -> io::Result<bool> {
        let UnbufferedStatus { discard, state } =
            self.tls.process_tls_records(&mut self.incoming[self.processed_bytes..]);
        self.processed_bytes += discard;
        match state.map_err(io::Error::other)? {
            ConnectionState::ReadTraffic(mut records) => {
                while let Some(record) = records.next_record().transpose().map_err(io::Error::other)? {
                    self.processed_bytes += record.discard;
                    let (now, later) = record.payload.split_at(record.payload.len().min(plain.remaining()));
                    plain.put_slice(now);
                    self.unread.extend(later);
                }
            }
            ConnectionState::EncodeTlsData(mut message) => loop {
                match message.encode(&mut self.outgoing[self.unsent.end..]) {
                    Ok(bytes) => break self.unsent.end += bytes,
                    Err(EncodeError::InsufficientSize(short)) => {
                        self.outgoing.resize(self.unsent.end + short.required_size, 0)
                    }
                    Err(error) => return Err(io::Error::other(error)),
                }
            },
            // What was encoded goes out ahead of whatever is written next.
            ConnectionState::TransmitTlsData(encoded) => encoded.done(),
            ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => return Ok(false),
            _ => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        Ok(true)
    }

    fn encrypt(&mut self, plain: &[u8]) -> io::Result<()> {
        let state = self.tls.process_tls_records(&mut []).state.map_err(io::Error::other)?;
        let ConnectionState::WriteTraffic(mut traffic) = state else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        loop {
            match traffic.encrypt(plain, &mut self.outgoing[self.unsent.end..]) {
                Ok(bytes) => break self.unsent.end += bytes,
                Err(EncryptError::InsufficientSize(short)) => {
                    self.outgoing.resize(self.unsent.end + short.required_size, 0)
                }
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(())
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        plain: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room_bytes = plain.remaining();
        let bytes = self.unread.chunk().len().min(room_bytes);
        plain.put_slice(&self.unread.chunk()[..bytes]);
        self.unread.advance(bytes);
        while room_bytes > 0 && plain.remaining() == room_bytes {
            if !self.process(plain)? {
                ready!(pin!(self.receive()).poll(context))?;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        plain: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unsent.end >= SOCKET_BUFFER_BYTES {
            ready!(self.as_mut().poll_flush(context))?;
        }
        let bytes = plain.len().min(SOCKET_BUFFER_BYTES);
        Poll::Ready(self.encrypt(&plain[..bytes]).map(|()| bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, outgoing, unsent, .. } = self.get_mut();
        while unsent.start < unsent.end {
            match ready!(Pin::new(&mut *socket).poll_write(context, &outgoing[unsent.clone()]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => unsent.start += bytes,
            }
        }
        *unsent = 0..0;
        Pin::new(socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use pheme_storage::MasterKey;
    use rustls::pki_types::ServerName;

    use super::super::tls::Tls;
    use super::*;

    /// rustls changes keys by itself after some hundreds of gigabytes.
    #[tokio::test]
    async fn bytes_cross_both_ways_in_any_pieces_and_through_changes_of_keys() {
        let tls = Tls::new(&MasterKey::random());
        let mut random = fastrand::Rng::with_seed(0);
        for pipe_bytes in [7, 5000, 1 << 20] {
            let (near, far) = tokio::io::duplex(pipe_bytes);
            let connect = tls.connector.connect(ServerName::try_from("127.0.0.1").unwrap(), near);
            let (mut client, mut server) =
                tokio::try_join!(connect, Accepted::handshake(tls.server.clone(), Box::new(far))).unwrap();
            for bytes in [1, 16_384, 16_385, 40 * pipe_bytes.min(20_000), 3] {
                client.get_mut().1.refresh_traffic_keys().unwrap();
                let sent = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(bytes));
                let (mut arrived, mut echoed) = (vec![0; bytes], vec![0; bytes]);
                let ask = async {
                    client.write_all(&sent).await?;
                    client.flush().await?;
                    client.read_exact(&mut echoed).await
                };
                let echo = async {
                    for piece in arrived.chunks_mut(random.usize(1..30_000)) {
                        server.read_exact(piece).await?;
                    }
                    server.write_all(&arrived).await?;
                    server.flush().await
                };
                tokio::try_join!(ask, echo).unwrap();
                assert!(echoed == sent);
            }
        }
    }

    #[tokio::test]
    async fn a_caller_with_another_key_is_not_accepted() {
        let tls = Tls::new(&MasterKey::random());
        let mut config = rustls::ClientConfig::clone(tls.connector.config());
        config.client_auth_cert_resolver =
            Tls::new(&MasterKey::random()).connector.config().client_auth_cert_resolver.clone();
        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = tokio_rustls::TlsConnector::from(Arc::new(config))
            .connect(ServerName::try_from("127.0.0.1").unwrap(), near);

        let (_, accepted) = tokio::join!(connect, Accepted::handshake(tls.server.clone(), Box::new(far)));

        assert!(accepted.is_err_and(|error| error.to_string().contains("certificate")));
    }
}
