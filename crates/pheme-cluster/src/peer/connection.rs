//! One connection, and its handshake.

use std::io;
use std::sync::{Arc, OnceLock};

use pheme_storage::MasterKey;
use rustls::pki_types::ServerName;
use tokio::io::{BufReader, ReadHalf, WriteHalf};
use tokio_rustls::TlsStream;

use super::frame::{Frame, Reader, Writer, decode};
use super::messages::{Hello, PROTOCOL_VERSION};
use super::tls::Tls;
use super::{Network, Socket};
use crate::PeerOptions;
use crate::limits::QUICK_CALL_TIMEOUT;

/// rustls makes a system call for each 16 KiB record unless it is given room. Its unbuffered interface
/// would spare a copy in reading, and add one in writing.
const SOCKET_BUFFER_BYTES: usize = 256 << 10;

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
    pub(super) reader: Reader<ReadHalf<Secured>>,
    pub(super) writer: Writer<WriteHalf<Secured>>,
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
            let (reading, writing) = tokio::io::split(stream);
            let (mut reader, mut writer) = (Reader(reading), Writer(writing));
            writer.send(&[Frame::new(PROTOCOL_VERSION, &self.hello)]).await?;
            match reader.next().await? {
                (PROTOCOL_VERSION, hello) => Ok(Connection { peer: decode(&hello)?, reader, writer }),
                (version, _) => Err(io::Error::other(format!(
                    "it speaks peer protocol {version}, not {PROTOCOL_VERSION}"
                ))),
            }
        };
        tokio::time::timeout(QUICK_CALL_TIMEOUT, greeting).await?
    }
}
