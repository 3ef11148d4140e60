//! When the journal commits, and on which thread.
//!
//! A commit starts once the runtime's ready tasks have all had their turn, so that what they append
//! shares its sync. It runs on the journal's own thread, unless it is small, the runtime has a single
//! thread, and the disk is so quick that waking another thread and being woken by it takes as long.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::writer::Writer;
use crate::error::Result;

const INLINE_COMMIT_MAX_BYTES: usize = 32 << 10;
/// The last commit gets its witness after one to two of these.
const WITNESS_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Driver {
    shared: Arc<Shared>,
    writer: Mutex<Writer>,
    wake_thread: Notify,
}

impl Driver {
    pub(super) fn new(shared: Arc<Shared>, writer: Writer) -> Arc<Self> {
        Arc::new(Self { shared, writer: Mutex::new(writer), wake_thread: Notify::new() })
    }

    /// The part that runs on the caller's runtime.
    pub(crate) async fn keep_starting(self: Arc<Self>) -> Result<()> {
        let mut stopped = pin!(self.shared.folder.status.stopped());
        // One thread takes tasks in the order they woke, so the other shards are already ahead of this one.
        let is_single_threaded = Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
        loop {
            tokio::select! {
                biased;
                cause = &mut stopped => return Err(cause),
                () = self.shared.queued.notified() => {}
            }
            if !(is_single_threaded && self.commit_inline()?) {
                tokio::task::yield_now().await;
                self.wake_thread.notify_one();
            }
        }
    }

    /// Returns whether it did.
    fn commit_inline(&self) -> Result<bool> {
        let is_small = self.shared.queue.lock().bytes <= INLINE_COMMIT_MAX_BYTES;
        // While a witness is due, the thread has its timer running and need not hear of this commit.
        let writer = self
            .writer
            .try_lock()
            .filter(|writer| is_small && writer.is_disk_quick() && writer.needs_witness);
        writer.map_or(Ok(false), |mut writer| writer.commit_queued().map(|()| true))
    }

    /// The part that runs on the journal's thread.
    pub(crate) async fn keep_writing(self: Arc<Self>) -> Result<()> {
        let mut stopped = pin!(self.shared.folder.status.stopped());
        let commit_delay = self.shared.folder.options.commit_delay;
        let mut witness_timer = pin!(sleep(WITNESS_INTERVAL));
        loop {
            let needs_witness = self.writer.lock().needs_witness;
            tokio::select! {
                biased;
                _ = &mut stopped => {}
                () = self.wake_thread.notified() => {}
                () = &mut witness_timer, if needs_witness => {
                    witness_timer.as_mut().reset(Instant::now() + WITNESS_INTERVAL);
                    if self.writer.lock().witness_if_idle().is_ok() {
                        continue;
                    }
                }
            }
            if !commit_delay.is_zero() {
                sleep(commit_delay).await;
            }
            self.writer.lock().commit_queued()?;
        }
    }
}
