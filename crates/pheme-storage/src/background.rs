//! Running blocking work beside the async runtime, and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{oneshot, watch};

use crate::error::{During, Result, StorageError};

/// Where work that blocks on the disk runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoMode {
    /// On threads of its own.
    Threads,
    /// On the caller's runtime. With a disk in memory and a single-threaded runtime, a run then
    /// repeats exactly.
    Inline,
}

impl IoMode {
    /// Runs `work`, which may block.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Inline => work(),
            Self::Threads => match tokio::task::spawn_blocking(work).await {
                Ok(result) => result,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(_) => Err(StorageError::Closed),
            },
        }
    }

    /// Starts a loop that blocks between its awaits, and reports its failure to `status`. The
    /// receiver resolves once the loop has ended and dropped what it held.
    pub(crate) fn spawn(
        self,
        name: &'static str,
        status: Arc<Status>,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<oneshot::Receiver<()>> {
        let (running, ended) = oneshot::channel();
        let task = async move {
            let guard = StopOnDrop { status, name };
            if let Err(error) = work.await {
                guard.status.stop(error);
            }
            drop((guard, running));
        };
        match self {
            Self::Inline => drop(tokio::spawn(task)),
            Self::Threads => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
                let runtime = runtime.during("start", name)?;
                let thread = std::thread::Builder::new().name(name.into());
                thread.spawn(move || runtime.block_on(task)).during("start", name)?;
            }
        }
        Ok(ended)
    }
}

/// A worker that ends by a panic must not leave writers waiting for it.
struct StopOnDrop {
    status: Arc<Status>,
    name: &'static str,
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let source = Arc::new(std::io::Error::other("its thread has ended"));
        self.status.stop(StorageError::Io { action: "write", file: format!("the {}", self.name), source });
    }
}

/// Whether the store still takes writes. The first cause of a stop is kept and is final: after a
/// failed sync the kernel may have dropped the data, so a retry that succeeded would prove nothing.
#[derive(Default)]
pub(crate) struct Status {
    is_stopped: AtomicBool,
    cause: watch::Sender<Option<StorageError>>,
}

impl Status {
    pub(crate) fn stop(&self, error: StorageError) {
        self.cause.send_modify(|cause| {
            *cause = cause.take().or(Some(error));
            self.is_stopped.store(true, Ordering::Release);
        });
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !self.is_stopped.load(Ordering::Acquire) {
            return Ok(());
        }
        self.cause.borrow().clone().map_or(Ok(()), Err)
    }

    pub(crate) async fn stopped(&self) -> StorageError {
        let mut cause = self.cause.subscribe();
        let cause = cause.wait_for(Option::is_some).await;
        cause.ok().and_then(|cause| cause.clone()).unwrap_or(StorageError::Closed)
    }
}
