//! The seam between peers and the operating system's sockets.

use std::io;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// Silence after which TCP probes whether the peer's machine is still there.
const KEEPALIVE_TIME: Duration = Duration::from_secs(30);

/// A connected byte stream.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A node's listener for peers, and its way to reach theirs.
pub trait Network: Send + Sync + 'static {
    /// Connects to `HOST:PORT`.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;
    /// The next connection that somebody made to this node.
    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>>;
}

/// The real network.
#[derive(Debug)]
pub struct TcpNetwork(pub TcpListener);

fn prepare(socket: TcpStream) -> io::Result<Box<dyn Socket>> {
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME))?;
    Ok(Box::new(socket))
}

impl Network for TcpNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async move { prepare(TcpStream::connect(address).await?) }.boxed()
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        async { prepare(self.0.accept().await?.0) }.boxed()
    }
}
