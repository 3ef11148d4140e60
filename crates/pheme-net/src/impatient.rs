//! Gives up on a client that does not read.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

/// A stream whose writes fail once they have made no progress for a while, so that what was to be sent is
/// freed. It sets no timer until a write has to wait.
pub struct Impatient<Inner> {
    inner: Inner,
    patience: Duration,
    stall: Option<Pin<Box<Sleep>>>,
}

impl<Inner: Unpin> Impatient<Inner> {
    /// Lets a write stand still for `patience`.
    pub fn new(inner: Inner, patience: Duration) -> Self {
        Self { inner, patience, stall: None }
    }

    fn watch<T>(
        &mut self,
        task: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Inner>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let outcome @ Poll::Ready(_) = write(Pin::new(&mut self.inner), task) {
            self.stall = None;
            return outcome;
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(self.patience))).as_mut().poll(task));
        Poll::Ready(Err(io::Error::new(ErrorKind::TimedOut, "the client has stopped reading")))
    }
}

impl<Inner: AsyncRead + Unpin> AsyncRead for Impatient<Inner> {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().inner).poll_read(task, buffer)
    }
}

impl<Inner: AsyncWrite + Unpin> AsyncWrite for Impatient<Inner> {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().watch(task, |inner, task| inner.poll_write(task, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().watch(task, |inner, task| inner.poll_write_vectored(task, slices))
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().watch(task, Inner::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().watch(task, Inner::poll_shutdown)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_lasts_while_the_client_reads_and_fails_once_it_has_stopped() {
        let ((near, mut far), start) = (duplex(1), Instant::now());
        let mut stream = Impatient::new(near, Duration::from_secs(60));
        let read_slowly = async {
            for _ in 0..3 {
                sleep(Duration::from_secs(50)).await;
                far.read_u8().await.unwrap();
            }
        };
        let (written, ()) = tokio::join!(stream.write_all(&[0; 10]), read_slowly);
        assert_eq!((written.unwrap_err().kind(), start.elapsed().as_secs()), (ErrorKind::TimedOut, 210));
    }
}
