//! A connection's bytes, whether or not they travel in TLS.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, tcp};
use tokio_rustls::server::TlsStream;
use tracing::warn;

use crate::Protocol;
use crate::handshake::HANDSHAKE_RECORD;
use crate::listener::Accepted;
use crate::seats::Seat;

/// The two directions of TLS share their state. One task uses both, so the lock is never contended.
type Session = Mutex<TlsStream<TcpStream>>;

/// Without TLS, reads and writes go straight to the socket. With it, what is written may wait in a
/// buffer until the stream is flushed.
pub struct Stream {
    transport: Transport,
    _seat: Seat,
}

enum Transport {
    Plain(TcpStream, Option<Newcomer>),
    Tls(Box<Session>),
}

/// A client of a plain port whose first byte is yet to be seen.
struct Newcomer {
    address: SocketAddr,
    protocol: &'static Protocol,
}

/// The reading side of a [`Stream`].
pub struct ReadHalf<'a>(Reader<'a>);

enum Reader<'a> {
    Plain(tcp::ReadHalf<'a>, &'a mut Option<Newcomer>),
    Tls(&'a Session),
}

/// The writing side of a [`Stream`].
pub struct WriteHalf<'a>(Writer<'a>);

enum Writer<'a> {
    Plain(tcp::WriteHalf<'a>),
    Tls(&'a Session),
}

impl Stream {
    pub(crate) fn plain(accepted: Accepted, protocol: &'static Protocol) -> Self {
        let Accepted { socket, address, seat } = accepted;
        Self { transport: Transport::Plain(socket, Some(Newcomer { address, protocol })), _seat: seat }
    }

    pub(crate) fn tls(socket: TlsStream<TcpStream>, seat: Seat) -> Self {
        Self { transport: Transport::Tls(Box::new(Mutex::new(socket))), _seat: seat }
    }

    /// Both sides, for use by one task.
    #[inline]
    pub fn split(&mut self) -> (ReadHalf<'_>, WriteHalf<'_>) {
        match &mut self.transport {
            Transport::Plain(socket, newcomer) => {
                let (reader, writer) = socket.split();
                (ReadHalf(Reader::Plain(reader, newcomer)), WriteHalf(Writer::Plain(writer)))
            }
            Transport::Tls(session) => (ReadHalf(Reader::Tls(session)), WriteHalf(Writer::Tls(session))),
        }
    }
}

impl Drop for Stream {
    /// Takes leave if the socket has room for that. TLS libraries report a bare close as an error.
    fn drop(&mut self) {
        if let Transport::Tls(session) = &mut self.transport {
            let _ = Pin::new(session.get_mut()).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }
}

impl ReadHalf<'_> {
    /// Ready when a read may yield something, so that a silent connection needs no buffer.
    #[inline]
    pub fn poll_read_ready(&self, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &self.0 {
            Reader::Plain(socket, _) => socket.as_ref().poll_read_ready(task),
            Reader::Tls(session) => match session.lock().get_ref() {
                (socket, state) if state.wants_read() => socket.poll_read_ready(task),
                _ => Poll::Ready(Ok(())),
            },
        }
    }

    /// Whether the client has closed its side, though what it sent may still be unread.
    pub fn is_closed(&self) -> bool {
        let is_closed = |socket: &TcpStream| match pin!(socket.ready(Interest::READABLE))
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(Ok(readiness)) => readiness.is_read_closed(),
            Poll::Ready(Err(_)) => true,
            Poll::Pending => false,
        };
        match &self.0 {
            Reader::Plain(socket, _) => is_closed(socket.as_ref()),
            Reader::Tls(session) => is_closed(session.lock().get_ref().0),
        }
    }
}

impl Newcomer {
    #[cold]
    fn check(self, first_bytes: &[u8]) -> io::Result<()> {
        if first_bytes.first() != Some(&HANDSHAKE_RECORD) {
            return Ok(());
        }
        let cause = "the client began a TLS handshake on a plain port; turn TLS off in the client, or give \
                     the server --tls-cert and --tls-key";
        warn!(peer = %self.address, "closing a {} connection: {cause}", self.protocol.name);
        Err(io::Error::new(ErrorKind::InvalidData, cause))
    }
}

impl AsyncRead for ReadHalf<'_> {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(match &mut self.get_mut().0 {
            Reader::Plain(socket, None) => ready!(Pin::new(socket).poll_read(task, buffer)),
            Reader::Plain(socket, newcomer) => {
                let start = buffer.filled().len();
                ready!(Pin::new(socket).poll_read(task, buffer))?;
                let verdict =
                    newcomer.take().map_or(Ok(()), |client| client.check(&buffer.filled()[start..]));
                verdict.inspect_err(|_| buffer.set_filled(start))
            }
            Reader::Tls(session) => match ready!(Pin::new(&mut *session.lock()).poll_read(task, buffer)) {
                // Many clients close without taking leave. Every protocol here frames its own messages, so
                // one that is cut short is noticed anyway.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
                outcome => outcome,
            },
        })
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().split().0).poll_read(task, buffer)
    }
}

/// Implements `AsyncWrite` by handing each call to the socket or the session behind a `&mut Writer`.
macro_rules! write_through {
    ($type:ty, |$this:ident| $writer:expr) => {
        impl AsyncWrite for $type {
            write_through!(@call $this, $writer, poll_write(bytes: &[u8]) -> usize);
            write_through!(@call $this, $writer, poll_write_vectored(slices: &[IoSlice<'_>]) -> usize);
            write_through!(@call $this, $writer, poll_flush() -> ());
            write_through!(@call $this, $writer, poll_shutdown() -> ());

            fn is_write_vectored(&self) -> bool {
                true
            }
        }
    };
    (@call $this:ident, $writer:expr, $method:ident($($name:ident: $kind:ty)?) -> $output:ty) => {
        #[inline]
        fn $method(self: Pin<&mut Self>, task: &mut Context<'_> $(, $name: $kind)?) -> Poll<io::Result<$output>> {
            let $this = self.get_mut();
            match $writer {
                Writer::Plain(socket) => Pin::new(socket).$method(task $(, $name)?),
                Writer::Tls(session) => Pin::new(&mut *session.lock()).$method(task $(, $name)?),
            }
        }
    };
}

write_through!(WriteHalf<'_>, |half| &mut half.0);
write_through!(Stream, |stream| &mut stream.split().1.0);
