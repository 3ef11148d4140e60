//! A lease call, on any node: finding the shards that have work, and waiting until one has.
//!
//! Looking and waiting change nothing, so all shards are asked at once and the slow ones are dropped. Only a
//! shard that has just answered is asked to lease, and that answer is always awaited.

use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::draw::{self, Outlook, Want};
use super::error::require;
use super::leader::{Question, Spot, at_leader};
use super::limits::{
    ANNOUNCEMENT_WAIT, ASK_AGAIN_AFTER, CALL_MAX_BYTES, CALL_MAX_MESSAGES, KEYED_STRAGGLER_WAIT,
    LAST_STRAGGLER_WAIT, SKIPPING_MAX, STRAGGLER_WAIT, WAIT_MAX,
};
use super::settings::check_lease;
use super::{Change, QueueError, Receipt, Verdict, WorkQueue};
use crate::{Message, Once, Timestamp, Unavailable};

/// What a worker asks for.
#[derive(Clone, Debug)]
pub struct LeaseRequest {
    /// The most messages.
    pub max_messages: usize,
    /// No message is added past this size, which is divided among the shards that give any.
    pub max_bytes: usize,
    /// How long the worker has them, if not the queue's own time.
    pub lease_ms: Option<u64>,
    /// How long to wait for a first message.
    pub wait: Duration,
    /// The settings to make the queue with, if there is none. Without them that is an error.
    pub create: Option<Change>,
}

impl Default for LeaseRequest {
    fn default() -> Self {
        let create = Some(Change::default());
        Self { max_messages: 1, max_bytes: 1 << 20, lease_ms: None, wait: Duration::ZERO, create }
    }
}

impl LeaseRequest {
    /// Says whether its values are within their limits.
    pub fn check(&self) -> Result<(), QueueError> {
        let (messages, bytes) = (1..=CALL_MAX_MESSAGES, 1..=CALL_MAX_BYTES);
        require(
            messages.contains(&self.max_messages),
            format_args!("the limit is from 1 to {CALL_MAX_MESSAGES} messages"),
        )?;
        require(bytes.contains(&self.max_bytes), format_args!("max_bytes is from 1 to {CALL_MAX_BYTES}"))?;
        require(self.wait <= WAIT_MAX, format_args!("wait_ms is at most {}", WAIT_MAX.as_millis()))?;
        check_lease(self.lease_ms)
    }
}

/// A message that a worker has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leased {
    /// The message.
    pub message: Message,
    /// What settles it. It also names the partition.
    pub receipt: Receipt,
    /// How often it has been leased, this time included.
    pub attempt: u32,
    /// When the lease lapses.
    pub until: Timestamp,
    /// How long it is in all.
    pub lease_ms: u64,
}

/// What each shard said, in the order of the spots. One that was too slow is unavailable.
type Survey = Vec<Result<Outlook, QueueError>>;

impl WorkQueue {
    /// Leases messages from any partitions: retries first, then new ones in order. It returns none if none
    /// became ready in time. A repeat with the same `once` gets the same messages and receipts.
    pub async fn lease(&self, request: &LeaseRequest, once: Option<Once>) -> Result<Vec<Leased>, QueueError> {
        self.lease_unless(request, once, std::future::pending()).await
    }

    /// As [`WorkQueue::lease`], but it waits no longer once `stop` has ended. If either call is dropped
    /// instead, what it leased is released, unless it has a `once` with which a repeat can claim that.
    pub async fn lease_unless(
        &self,
        request: &LeaseRequest,
        once: Option<Once>,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<Leased>, QueueError> {
        let mut stop = std::pin::pin!(stop);
        request.check()?;
        let deadline = Instant::now() + request.wait;
        let mut spots = self.spots();
        // No shard may always come first, or the others would wait for its backlog.
        let count = spots.len() as u32;
        let first = once.map_or_else(|| fastrand::u32(..count), |once| once.pick(count)) as usize;
        spots.rotate_left(first);
        let call = Call { queue: self, request, once, spots };
        let mut survey = call.survey(request.wait.is_zero()).await;
        if survey.contains(&Err(QueueError::UnknownQueue))
            && let Some(change) = &request.create
        {
            let making = self.make(change.clone());
            match survey.iter().any(Result::is_ok) {
                true => drop(timeout(ANNOUNCEMENT_WAIT, making).await),
                false => making.await?,
            }
            survey = call.survey(request.wait.is_zero()).await;
        }
        let mut failures = Vec::<(usize, QueueError)>::new();
        loop {
            if let Some(error) = lasting_error(&survey) {
                return Err(error);
            }
            if survey.contains(&Ok(Outlook::Remembered)) {
                return call.repeat(&survey).await;
            }
            failures.iter().for_each(|(index, error)| survey[*index] = Err(error.clone()));
            let mut shares = call.allot(&survey);
            if shares.is_empty() {
                if let Some((_, error)) = failures.pop() {
                    return Err(error);
                }
                let news = tokio::select! {
                    biased;
                    () = &mut stop => None,
                    news = call.wait(deadline) => news,
                };
                match news {
                    Some(share) => shares.extend(share),
                    None if survey.iter().any(Result::is_ok) => return Ok(Vec::new()),
                    None => return Err(Unavailable.into()),
                }
            }
            let mut leased = Vec::new();
            for (&(index, _), drawn) in shares.iter().zip(call.draw(&shares).await) {
                match drawn {
                    Ok(messages) if leased.is_empty() => leased = messages,
                    Ok(messages) => leased.extend(messages),
                    Err(error) => failures.push((index, error)),
                }
            }
            if !leased.is_empty() || (failures.is_empty() && Instant::now() > deadline + SKIPPING_MAX) {
                return Ok(leased);
            }
            survey = call.survey(Instant::now() >= deadline).await;
        }
    }

    /// Waits until a lease may have something to do. It changes nothing, so it can be dropped.
    pub async fn wait_for_work(&self) {
        let call = Call { queue: self, request: &LeaseRequest::default(), once: None, spots: self.spots() };
        while call.wait(Instant::now() + WAIT_MAX).await.flatten().is_none() {}
    }
}

/// An error that waiting will not mend. A shard may not have heard of a new queue yet, so that is one only if
/// none has.
fn lasting_error(survey: &Survey) -> Option<QueueError> {
    let is_known = survey.iter().any(Result::is_ok);
    let is_lasting = |error: &&QueueError| match error {
        QueueError::Unavailable(_) => false,
        QueueError::UnknownQueue => !is_known,
        _ => true,
    };
    survey.iter().filter_map(|outlook| outlook.as_ref().err()).find(is_lasting).cloned()
}

/// What each shard that was asked to lease answered.
type Drawn = Vec<Result<Vec<Leased>, QueueError>>;

/// Draws that are under way. If their caller goes, they are seen to their end and their messages released.
struct Drawing<'a> {
    queue: &'a WorkQueue,
    draws: Option<BoxFuture<'static, Drawn>>,
}

impl Drop for Drawing<'_> {
    fn drop(&mut self) {
        let Some((draws, runtime)) =
            self.draws.take().and_then(|draws| Some((draws, Handle::try_current().ok()?)))
        else {
            return;
        };
        let queue = self.queue.clone();
        runtime.spawn(async move {
            let receipts = draws.await.into_iter().flatten().flatten().map(|leased| leased.receipt).collect();
            // If this fails, they lapse.
            let _ = queue.settle(receipts, Verdict::Release, None).await;
        });
    }
}

struct Call<'a> {
    queue: &'a WorkQueue,
    request: &'a LeaseRequest,
    once: Option<Once>,
    spots: Vec<Spot>,
}

impl Call<'_> {
    fn once_at(&self, spot: &Spot) -> Option<Once> {
        self.once.map(|once| once.part(spot.first.shard().into()))
    }

    /// Asks every shard what it has. Before the call gives up, `is_last`, the slow ones get longer.
    async fn survey(&self, is_last: bool) -> Survey {
        let (core, max) = (self.queue.core(), self.request.max_messages);
        let look = async |index: usize| {
            let (spot, once) = (&self.spots[index], self.once_at(&self.spots[index]));
            let here = draw::look(core, spot, max, once);
            (index, at_leader(core, spot.first, here, || Question::Look(spot.clone(), max, once)).await)
        };
        let mut looks: FuturesUnordered<_> = (0..self.spots.len()).map(look).collect();
        let mut survey: Survey = vec![Err(Unavailable.into()); self.spots.len()];
        let mut until: Option<Instant> = None;
        while let Some((index, outlook)) = match until {
            Some(until) => timeout_at(until, looks.next()).await.unwrap_or(None),
            None => looks.next().await,
        } {
            let patience = match outlook {
                Err(_) => None,
                Ok(Outlook::Ready(0)) if is_last => Some(LAST_STRAGGLER_WAIT),
                Ok(_) if self.once.is_some() => Some(KEYED_STRAGGLER_WAIT),
                Ok(_) => Some(STRAGGLER_WAIT),
            };
            until = until.into_iter().chain(patience.map(|patience| Instant::now() + patience)).min();
            survey[index] = outlook;
        }
        survey
    }

    /// How many messages to ask of which shards.
    fn allot(&self, survey: &Survey) -> Vec<(usize, usize)> {
        let mut wanted = self.request.max_messages;
        let share = |(index, outlook): (usize, &Result<_, _>)| {
            let &Ok(Outlook::Ready(ready)) = outlook else { return None };
            let count = ready.min(wanted);
            wanted -= count;
            (count > 0).then_some((index, count))
        };
        survey.iter().enumerate().filter_map(share).collect()
    }

    /// Waits for a shard to have news, and gives its share if that is work. Gives `None` at the deadline.
    async fn wait(&self, deadline: Instant) -> Option<Option<(usize, usize)>> {
        if Instant::now() >= deadline {
            return None;
        }
        let (core, max) = (self.queue.core(), self.request.max_messages);
        let watch = async |index: usize| {
            let spot = &self.spots[index];
            let question = || Question::Watch(spot.clone(), max);
            let ready = at_leader(core, spot.first, draw::watch(core, spot, max), question).await;
            if ready.is_err() {
                sleep(ASK_AGAIN_AFTER).await;
            }
            ready.ok().filter(|&ready| ready > 0).map(|ready| (index, ready))
        };
        let mut watches: FuturesUnordered<_> = (0..self.spots.len()).map(watch).collect();
        timeout_at(deadline, watches.next()).await.ok()?
    }

    async fn draw(&self, shares: &[(usize, usize)]) -> Drawn {
        let total: usize = shares.iter().map(|(_, count)| count).sum();
        let draw = |&(index, max_messages): &(usize, usize)| {
            let (core, spot) = (self.queue.broker.core.clone(), self.spots[index].clone());
            let max_bytes =
                (self.request.max_bytes as u64 * max_messages as u64).div_ceil(total as u64) as usize;
            let want =
                Want { max_messages, max_bytes, lease_ms: self.request.lease_ms, once: self.once_at(&spot) };
            async move {
                let question = || Question::Draw(spot.clone(), want);
                at_leader(&core, spot.first, draw::draw(&core, &spot, want), question).await
            }
        };
        let draws = join_all(shares.iter().map(draw));
        if self.once.is_some() {
            return draws.await;
        }
        let mut drawing = Drawing { queue: self.queue, draws: None };
        let drawn = drawing.draws.insert(draws.boxed()).await;
        drawing.draws = None;
        drawn
    }

    /// The messages that this call got the first time.
    async fn repeat(&self, survey: &Survey) -> Result<Vec<Leased>, QueueError> {
        let remembering =
            survey.iter().enumerate().filter(|(_, outlook)| **outlook == Ok(Outlook::Remembered));
        let shares: Vec<_> = remembering.map(|(index, _)| (index, 1)).collect();
        Ok(self.draw(&shares).await.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }
}
