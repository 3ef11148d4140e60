//! Loopback between peers, with a way to hold back what one node receives.

use std::io;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use pheme_broker::cluster::{Network, Socket, TcpNetwork};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, duplex, split};
use tokio::sync::RwLock;

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct GatedNetwork {
    pub(super) tcp: TcpNetwork,
    /// Nothing arrives while this is locked for writing.
    pub(super) gate: Arc<RwLock<()>>,
}

impl GatedNetwork {
    fn gated(&self, socket: Box<dyn Socket>) -> Box<dyn Socket> {
        let (near, far) = duplex(BUFFER_BYTES);
        let gate = self.gate.clone();
        tokio::spawn(async move {
            let ((mut from_peer, mut to_peer), (mut from_node, mut to_node)) = (split(socket), split(far));
            let receive = async {
                let mut buffer = vec![0; BUFFER_BYTES];
                while let count @ 1.. = from_peer.read(&mut buffer).await? {
                    drop(gate.read().await);
                    to_node.write_all(&buffer[..count]).await?;
                }
                io::Result::Ok(())
            };
            tokio::select! {
                _ = receive => {}
                _ = copy(&mut from_node, &mut to_peer) => {}
            }
        });
        Box::new(near)
    }
}

impl Network for GatedNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async { Ok(self.gated(self.tcp.connect(address).await?)) }.boxed()
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        async { Ok(self.gated(self.tcp.accept().await?)) }.boxed()
    }
}
