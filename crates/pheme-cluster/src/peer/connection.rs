//! One connection, and its handshake.

use std::io;
use std::sync::{Arc, OnceLock};

use pheme_storage::MasterKey;
use rustls::pki_types::ServerName;
use tokio::io::{BufReader, ReadHalf, WriteHalf};

use super::accepted::Accepted;
use super::frame::{Frame, Reader, Writer, decode};
use super::messages::{Hello, PROTOCOL_VERSION};
use super::tls::Tls;
use super::{Network, Socket};
use crate::PeerOptions;
use crate::limits::{QUICK_CALL_TIMEOUT, SOCKET_BUFFER_BYTES};

type Secured = Box<dyn Socket>;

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
            // Without room, rustls makes a system call for each record.
            let socket = BufReader::with_capacity(SOCKET_BUFFER_BYTES, self.network.connect(address).await?);
            let name = ServerName::IpAddress(std::net::Ipv4Addr::LOCALHOST.into());
            let mut stream = self.tls().connector.connect(name, socket).await?;
            stream.get_mut().1.set_buffer_limit(Some(SOCKET_BUFFER_BYTES));
            Ok(Box::new(stream) as Secured)
        })
        .await
    }

    pub(super) async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<Connection> {
        self.greet(async {
            Ok(Box::new(Accepted::handshake(self.tls().server.clone(), socket).await?) as Secured)
        })
        .await
    }

    async fn greet(&self, secured: impl Future<Output = io::Result<Secured>>) -> io::Result<Connection> {
        let greeting = async {
            let (reading, writing) = tokio::io::split(secured.await?);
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
