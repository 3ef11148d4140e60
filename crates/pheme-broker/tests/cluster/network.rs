//! Peers' sockets on turmoil's network, with cuts that behave as they do under TCP.
//!
//! turmoil's own partitions drop segments and never send them again. Here what crosses a cut is held
//! back, the end of a stream included, and arrives late if the connection outlives the cut.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use pheme_broker::cluster::{Network, Socket};
use tokio::io::{AsyncRead, ReadBuf};
use turmoil::net::tcp::OwnedReadHalf;
use turmoil::net::{TcpListener, TcpStream};

pub(crate) const PEER_PORT: u16 = 7070;

/// What lies between the hosts: the directions in which nothing arrives, and meters. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Wires(Arc<Mutex<WireState>>);

#[derive(Default)]
struct WireState {
    directions: BTreeSet<(IpAddr, IpAddr)>,
    held: Vec<Waker>,
    received_bytes: BTreeMap<IpAddr, u64>,
}

impl Wires {
    pub(crate) fn cut(&self, from: IpAddr, to: IpAddr) {
        self.0.lock().directions.insert((from, to));
    }

    pub(crate) fn heal(&self) {
        let mut state = self.0.lock();
        state.directions.clear();
        state.held.drain(..).for_each(Waker::wake);
    }

    pub(crate) fn received_bytes(&self, host: IpAddr) -> u64 {
        self.0.lock().received_bytes.get(&host).copied().unwrap_or(0)
    }

    fn poll_open(&self, from: IpAddr, to: IpAddr, context: &Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if !state.directions.contains(&(from, to)) {
            return Poll::Ready(());
        }
        state.held.push(context.waker().clone());
        Poll::Pending
    }
}

pub(crate) struct SimulatedNetwork {
    listener: TcpListener,
    own: IpAddr,
    wires: Wires,
}

impl SimulatedNetwork {
    pub(crate) async fn bind(host: &str, wires: Wires) -> Self {
        let listener = TcpListener::bind(("0.0.0.0", PEER_PORT)).await.unwrap();
        Self { listener, own: turmoil::lookup(host), wires }
    }

    fn socket(&self, stream: TcpStream, peer: IpAddr) -> Box<dyn Socket> {
        let (half, writing) = stream.into_split();
        let reading = Reading { half, from: peer, to: self.own, wires: self.wires.clone() };
        Box::new(tokio::io::join(reading, writing))
    }
}

impl Network for SimulatedNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async move {
            let peer = turmoil::lookup(address.split_once(':').ok_or(io::ErrorKind::InvalidInput)?.0);
            for (from, to) in [(self.own, peer), (peer, self.own)] {
                poll_fn(|context| self.wires.poll_open(from, to, context)).await;
            }
            Ok(self.socket(TcpStream::connect(address).await?, peer))
        }
        .boxed()
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        async { self.listener.accept().await.map(|(stream, peer)| self.socket(stream, peer.ip())) }.boxed()
    }
}

struct Reading {
    half: OwnedReadHalf,
    from: IpAddr,
    to: IpAddr,
    wires: Wires,
}

impl AsyncRead for Reading {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.wires.poll_open(self.from, self.to, context));
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.half).poll_read(context, buffer))?;
        *self.wires.0.lock().received_bytes.entry(self.to).or_default() += (room - buffer.remaining()) as u64;
        Poll::Ready(Ok(()))
    }
}
