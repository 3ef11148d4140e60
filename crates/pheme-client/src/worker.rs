//! The loop that most users of a work queue want.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Fuse, FusedFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::sleep;

use crate::api::Code;
use crate::api::queues::{Extension, LeaseRequest, Leased, Leases, Return};
use crate::limits::{PAUSE_MAX, TAIL_WAIT_MS};
use crate::{Error, WorkQueue};

/// A lease is extended after this fraction of it, which leaves time to try again.
const EXTENSIONS_PER_LEASE: u32 = 3;
/// The most that the server leases in one call.
const LEASE_MAX_MESSAGES: usize = 10_000;

/// Why an attempt at a message failed. Anything that can be displayed converts into one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// For the message's history.
    pub reason: String,
    /// The pause before the next attempt, if not the queue's back-off.
    pub delay: Option<Duration>,
}

impl<T: std::fmt::Display> From<T> for Failure {
    fn from(reason: T) -> Self {
        Self { reason: reason.to_string(), delay: None }
    }
}

/// Leases messages as it has room for them, extends each while it is worked on, and then settles it.
///
/// ```no_run
/// # async fn example(client: pheme_client::Client) -> Result<(), pheme_client::Error> {
/// let worker = pheme_client::Worker { concurrency: 8, ..client.queue("emails", "default").worker() };
/// let print = async |leased: pheme_client::api::queues::Leased| {
///     println!("{}", str::from_utf8(&leased.message.value.unwrap_or_default())?);
///     Ok(())
/// };
/// worker.run(print, std::future::pending()).await
/// # }
/// ```
#[derive(Clone)]
pub struct Worker {
    /// Where its messages come from.
    pub queue: WorkQueue,
    /// The most messages that it has at one time.
    pub concurrency: usize,
    /// How long its leases are, if not the queue's own time.
    pub lease_ms: Option<u64>,
    /// Whether it ends once no message is ready and it has none.
    pub ends_when_idle: bool,
    /// Hears of the errors that it goes on after. A message that could not be settled is delivered again.
    pub on_error: fn(&Error),
}

impl WorkQueue {
    /// A worker that takes one message at a time until it is stopped.
    pub fn worker(&self) -> Worker {
        Worker {
            queue: self.clone(),
            concurrency: 1,
            lease_ms: None,
            ends_when_idle: false,
            on_error: |_| {},
        }
    }
}

impl Worker {
    /// Calls `handle` for each message, and acknowledges or returns it by the outcome. Once `stop` ends, or
    /// leasing fails for good, it finishes the messages that it has and returns. It outlasts an outage of any
    /// length, if its first lease was answered.
    ///
    /// The handlers run on this task. One that blocks keeps every lease from being extended.
    pub async fn run<F: Future<Output = Result<(), Failure>>>(
        &self,
        handle: impl Fn(Leased) -> F,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let (mut stop, mut leasing) = (pin!(stop), pin!(Fuse::terminated()));
        let mut jobs = FuturesUnordered::new();
        let (mut pause, mut has_been_answered, mut is_idle) = (Duration::ZERO, false, false);
        let outcome = loop {
            let room = self.concurrency.max(1) - jobs.len();
            if is_idle && jobs.is_empty() {
                break Ok(());
            }
            if leasing.is_terminated() && room > 0 && !is_idle {
                let waits = has_been_answered && !self.ends_when_idle;
                leasing.set(self.lease(room, waits, std::mem::take(&mut pause)).fuse());
            }
            tokio::select! {
                biased;
                () = &mut stop => break Ok(()),
                Some(()) = jobs.next() => is_idle = false,
                leases = &mut leasing => match leases {
                    Ok(Leases { messages, lease_ms, .. }) => {
                        (has_been_answered, is_idle) = (true, self.ends_when_idle && messages.is_empty());
                        let start = |leased: Leased| self.attend(leased.receipt.clone(), lease_ms, handle(leased));
                        jobs.extend(messages.into_iter().map(start));
                    }
                    Err(error) if (has_been_answered && error.is_transient()) || error.code() == Some(Code::LimitReached) => {
                        (self.on_error)(&error);
                        pause = PAUSE_MAX;
                    }
                    Err(error) => break Err(error),
                },
            }
        };
        leasing.set(Fuse::terminated());
        jobs.collect::<()>().await;
        outcome
    }

    async fn lease(&self, room: usize, waits: bool, pause: Duration) -> Result<Leases, Error> {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let (limit, wait_ms) = (Some(room.min(LEASE_MAX_MESSAGES) as u32), waits.then_some(TAIL_WAIT_MS));
        self.queue
            .lease(&LeaseRequest { limit, lease_ms: self.lease_ms, wait_ms, acknowledge: Vec::new() })
            .await
    }

    async fn attend(
        &self,
        receipt: String,
        lease_ms: Option<u64>,
        work: impl Future<Output = Result<(), Failure>>,
    ) {
        let extension = Extension { receipts: vec![receipt], lease_ms };
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            never = self.keep_extending(&extension) => match never {},
        };
        let receipts = extension.receipts;
        let settled = match outcome {
            Ok(()) => self.queue.acknowledge(receipts).await,
            Err(Failure { reason, delay }) => {
                let delay_ms = delay.map(|delay| delay.as_millis().try_into().unwrap_or(u64::MAX));
                self.queue.give_back(&Return { receipts, delay_ms, reason: Some(reason) }).await
            }
        };
        if let Err(error) = settled {
            (self.on_error)(&error);
        }
    }

    /// Work whose lease is lost is left to finish: cutting it short could do more harm than doing it twice.
    async fn keep_extending(&self, extension: &Extension) -> std::convert::Infallible {
        let interval = Duration::from_millis(extension.lease_ms.unwrap_or(u64::MAX)) / EXTENSIONS_PER_LEASE;
        loop {
            sleep(interval).await;
            match self.queue.extend(extension).await {
                Ok(_) => {}
                Err(error) if error.code() == Some(Code::LeaseLost) => return std::future::pending().await,
                Err(error) => (self.on_error)(&error),
            }
        }
    }
}
