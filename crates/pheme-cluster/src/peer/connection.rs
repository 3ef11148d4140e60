//! One connection: the handshake, and frames of a length, a call number and a message.

use std::io;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, BufMut, Bytes};
use futures_util::StreamExt;
use pheme_storage::MasterKey;
use rustls::pki_types::ServerName;
use serde::Serialize;
use tokio::io::{AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio_rustls::TlsStream;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::messages::{Answer, Hello, PROTOCOL_VERSION};
use super::tls::Tls;
use super::{Network, Socket};
use crate::PeerOptions;
use crate::limits::{MESSAGE_MAX_BYTES, QUICK_CALL_TIMEOUT};

const LENGTH_BYTES: usize = 4;
const NUMBER_BYTES: usize = 8;
/// rustls reads and writes a record or so at a time unless it is given room.
const SOCKET_BUFFER_BYTES: usize = 256 << 10;
/// A receive buffer that has grown past this is given up after use.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

type Secured = TlsStream<BufReader<Box<dyn Socket>>>;

/// Makes and takes connections.
pub(crate) struct Transport {
    pub(super) network: Arc<dyn Network>,
    secret: MasterKey,
    /// Built at first use, which for a single node is never.
    tls: OnceLock<Tls>,
    hello: Hello,
}

pub(super) struct Connection {
    pub(super) peer: Hello,
    pub(super) reader: Reader,
    pub(super) writer: Writer,
}

impl Transport {
    pub(crate) fn new(options: &PeerOptions, hello: Hello) -> Arc<Self> {
        Arc::new(Self {
            network: options.network.clone(),
            secret: options.secret.clone(),
            tls: OnceLock::new(),
            hello,
        })
    }

    fn tls(&self) -> &Tls {
        self.tls.get_or_init(|| Tls::new(&self.secret))
    }

    pub(super) async fn connect(&self, address: &str) -> io::Result<Connection> {
        self.greet(async {
            let socket = BufReader::with_capacity(SOCKET_BUFFER_BYTES, self.network.connect(address).await?);
            let name = ServerName::IpAddress(std::net::Ipv4Addr::LOCALHOST.into());
            Ok(self.tls().connector.connect(name, socket).await?.into())
        })
        .await
    }

    pub(super) async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<Connection> {
        let socket = BufReader::with_capacity(SOCKET_BUFFER_BYTES, socket);
        self.greet(async { Ok(self.tls().acceptor.accept(socket).await?.into()) }).await
    }

    async fn greet(&self, secured: impl Future<Output = io::Result<Secured>>) -> io::Result<Connection> {
        let greeting = async {
            let mut stream = secured.await?;
            match &mut stream {
                TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(Some(SOCKET_BUFFER_BYTES)),
                TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(Some(SOCKET_BUFFER_BYTES)),
            }
            stream.write_all(&frame(PROTOCOL_VERSION, &self.hello)).await?;
            stream.flush().await?;
            let (reading, writing) = tokio::io::split(stream);
            let codec = LengthDelimitedCodec::builder().max_frame_length(MESSAGE_MAX_BYTES).new_codec();
            let mut reader = Reader(FramedRead::new(reading, codec));
            match reader.next().await? {
                (PROTOCOL_VERSION, hello) => {
                    Ok(Connection { peer: decode(&hello)?, reader, writer: Writer(writing) })
                }
                (version, _) => Err(io::Error::other(format!(
                    "it speaks peer protocol {version}, not {PROTOCOL_VERSION}"
                ))),
            }
        };
        tokio::time::timeout(QUICK_CALL_TIMEOUT, greeting).await?
    }
}

pub(super) fn frame(number: u64, message: &impl Serialize) -> Vec<u8> {
    let encode = || {
        let bytes = NUMBER_BYTES + postcard::experimental::serialized_size(message)?;
        let mut frame = Vec::with_capacity(LENGTH_BYTES + bytes);
        frame.put_u32(bytes as u32);
        frame.put_u64(number);
        postcard::to_io(message, frame)
    };
    encode().expect("messages can be encoded")
}

pub(super) fn decode<T: Answer>(message: &[u8]) -> io::Result<T> {
    postcard::from_bytes(message).map_err(io::Error::other)
}

pub(super) struct Reader(FramedRead<ReadHalf<Secured>, LengthDelimitedCodec>);

impl Reader {
    /// The next frame's number and message. Cancel-safe.
    pub(super) async fn next(&mut self) -> io::Result<(u64, Bytes)> {
        let mut frame = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)??.freeze();
        if frame.len() > KEPT_BUFFER_BYTES {
            *self.0.read_buffer_mut() = self.0.read_buffer()[..].into();
        }
        Ok((frame.try_get_u64()?, frame))
    }
}

pub(super) struct Writer(WriteHalf<Secured>);

impl Writer {
    /// Sends frames as they come, small ones that come together in one write.
    pub(super) async fn send_all(mut self, mut frames: mpsc::UnboundedReceiver<Vec<u8>>) -> io::Result<()> {
        const SMALL_BYTES: usize = 16 << 10;
        while let Some(mut gathered) = frames.recv().await {
            while gathered.len() < SMALL_BYTES
                && let Ok(frame) = frames.try_recv()
            {
                if frame.len() < SMALL_BYTES {
                    gathered.extend(frame);
                } else {
                    self.0.write_all(&std::mem::replace(&mut gathered, frame)).await?;
                }
            }
            self.0.write_all(&gathered).await?;
            self.0.flush().await?;
        }
        Ok(())
    }
}
