//! Releasing one partition's messages as they fall due.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use pheme_cluster::{Term, Unavailable};
use pheme_delay::{Millis, due_at, is_due};
use pheme_storage::{Log, StorageError};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::command::{Change, Release};
use super::limits::{
    DUE_MAX_BYTES, HORIZON, LEAD, LOOK_INTERVAL, RELEASED_BATCH_BYTES, RETRY_DELAY, ROUND_BYTES,
    ROUND_MESSAGES, STAGED_MAX_BYTES,
};
use super::load::{Loaded, load};
use super::stage::{Charge, Stage};
use super::{Expiry, Held, HeldReply, Key, millis};
use crate::batch::{Builder, Compression};
use crate::broker::Core;
use crate::shard::{Action, ShardReply};
use crate::{Offset, Partition, ReadError, Topic};

/// Timers round up to their next millisecond, so they are set this much short.
const TIMER_SLACK: Duration = Duration::from_micros(999);

/// Runs until nothing is soon due, or this node no longer leads in `term`.
pub(super) async fn run(core: Arc<Core>, partition: Partition, term: Term, bell: Arc<Notify>) -> Partition {
    let Some(topic) = core.shards.of(partition).machine().topic(partition.topic_id()).cloned() else {
        return partition;
    };
    let mut releaser = Releaser {
        core: &core,
        topic,
        partition,
        term,
        stage: Stage::new(core.stage_budget.clone()),
        covered: Coverage { through: (Millis::MIN, Offset(0)), end: Offset(0) },
        reading: None,
        next_look: Instant::now(),
    };
    match releaser.run(&bell).await {
        Ok(()) | Err(ReadError::UnknownTopic | ReadError::Storage(StorageError::Closed)) => return partition,
        Err(ReadError::Storage(error)) => {
            tracing::error!(topic = ?releaser.topic.name, partition = partition.index(), %error, "cannot release delayed messages");
            core.cluster.note_read_failure(&error);
        }
        Err(_) if core.shards.of(partition).serving_term() != Some(term) => return partition,
        Err(_) => {}
    }
    drop(releaser);
    sleep(RETRY_DELAY).await;
    partition
}

/// The messages that have been read ahead: those up to one key that the log had when it ended at `end`.
#[derive(Clone, Copy)]
struct Coverage {
    through: Key,
    end: Offset,
}

type Read = (Vec<Loaded>, Coverage, Charge);

struct Reading {
    outcome: BoxFuture<'static, Result<Option<Read>, StorageError>>,
    max_bytes: usize,
}

struct Releaser<'a> {
    core: &'a Core,
    topic: Arc<Topic>,
    partition: Partition,
    term: Term,
    stage: Stage,
    covered: Coverage,
    reading: Option<Reading>,
    next_look: Instant,
}

impl Releaser<'_> {
    async fn run(&mut self, bell: &Notify) -> Result<(), ReadError> {
        let mut is_idle = false;
        loop {
            if let Some(outcome) =
                self.reading.as_mut().and_then(|reading| (&mut reading.outcome).now_or_never())
            {
                self.stage_read(outcome?);
            }
            let now = millis(self.core.options.clock.now());
            let (first, due, released) = self.with_held(|held| {
                let due = held.due.iter().take_while(|key| is_due(key.0, now)).take(ROUND_MESSAGES);
                (held.due.first(), due.collect::<Vec<_>>(), held.counts.released)
            })?;
            self.stage.discard_before(first.unwrap_or((Millis::MAX, Offset(0))));
            let first = first.filter(|first| is_due(first.0, due_at(now, HORIZON)));
            // It stays for one more wait, so that short delays do not start a task each.
            if std::mem::replace(&mut is_idle, first.is_none()) && is_idle {
                return Ok(());
            }
            if first.is_some() {
                self.read_ahead(now)?;
            }
            self.stage.charge(self.reading.as_ref().map_or(0, |reading| reading.max_bytes));
            if !due.is_empty() {
                self.release(&due, released).await?;
                continue;
            }
            let wait = first.map_or(LOOK_INTERVAL, |first| first.0.since(now).saturating_sub(TIMER_SLACK));
            tokio::select! {
                biased;
                () = bell.notified() => {}
                () = sleep(wait.min(LOOK_INTERVAL)) => {}
            }
        }
    }

    fn with_held<T>(&self, read: impl FnOnce(&Held) -> T) -> Result<T, ReadError> {
        let shard = self.core.shards.of(self.partition);
        let machine = shard.machine();
        shard.serving_term().filter(|&term| term == self.term).ok_or(Unavailable)?;
        machine.held(self.partition).map(read).ok_or(ReadError::UnknownTopic)
    }

    /// Starts to read the bodies that will be needed next, if that is due and there is room.
    fn read_ahead(&mut self, now: Millis) -> Result<(), ReadError> {
        let before = self.covered;
        let ahead_bytes = self.stage.room_ahead().filter(|_| is_due(before.through.0, due_at(now, LEAD)));
        if self.reading.is_some() || !(ahead_bytes.is_some() || Instant::now() >= self.next_look) {
            return Ok(());
        }
        self.next_look = Instant::now() + LOOK_INTERVAL;
        let (goes_further, max_bytes) =
            (ahead_bytes.is_some(), ahead_bytes.unwrap_or_else(|| self.stage.room_for_news()));
        let has_news = |held: &Held| goes_further || Offset(held.counts.end) > before.end;
        let view = |held: &Held| {
            has_news(held).then(|| (held.log.clone(), held.due.clone(), Offset(held.counts.end)))
        };
        let Some((log, index, end)) = self.with_held(view)? else { return Ok(()) };
        let through = if goes_further { (due_at(now, HORIZON), Offset(i64::MAX)) } else { before.through };
        let (timing, budget) = (self.topic.config.timing, self.core.stage_budget.clone());
        let read = move |log: &Log| {
            let count_max = max_bytes / (2 * size_of::<Loaded>());
            let is_new = |&key: &Key| key > before.through || key.1 >= before.end;
            let wanted: Vec<_> =
                index.iter().take_while(|&key| key <= through).filter(is_new).take(count_max).collect();
            drop(index);
            let read = budget.read(STAGED_MAX_BYTES + max_bytes, || load(log, &wanted, max_bytes, timing))?;
            Ok(read.map(|(run, count, charge)| {
                let is_whole = count == wanted.len() && count < count_max;
                (run, Coverage { through: if is_whole { through } else { wanted[count - 1] }, end }, charge)
            }))
        };
        let outcome = tokio::spawn(async move { log.on_disk(read).await });
        let outcome = outcome.map(|joined| joined.unwrap_or(Err(StorageError::Closed))).boxed();
        self.reading = Some(Reading { outcome, max_bytes });
        Ok(())
    }

    fn stage_read(&mut self, read: Option<Read>) {
        self.reading = None;
        if let Some((run, covered, _charge)) = read {
            if std::mem::replace(&mut self.covered, covered).through > covered.through {
                self.stage.discard_after(covered.through);
            }
            self.stage.add(run);
            self.stage.charge(0);
        }
    }

    /// Releases the first of `due`, or if its body is not staged, gets that.
    async fn release(&mut self, due: &[Key], released: u64) -> Result<(), ReadError> {
        let shard = self.core.shards.of(self.partition);
        // A release writes the message again, so on a full disk it waits as writers do.
        if !self.core.has_room(shard) {
            sleep(RETRY_DELAY).await;
            return Ok(());
        }
        let (mut round, mut bytes) = (Vec::with_capacity(due.len()), 0);
        while bytes < ROUND_BYTES
            && let Some(loaded) = due.get(round.len()).and_then(|&key| self.stage.take(key))
        {
            bytes += loaded.content.len();
            round.push(loaded);
        }
        if round.is_empty() {
            return self.fetch_first(due).await;
        }
        let (partition, max_bytes) =
            (self.partition, self.topic.config.max_batch_bytes.min(RELEASED_BATCH_BYTES));
        let is_compressed = round.iter().any(|loaded| loaded.compression != Compression::None);
        let build = move || (batches(&round, partition, released, max_bytes), round);
        let (batches, round) = if is_compressed { self.core.elsewhere(build).await? } else { build() };

        let mut budget = Some(self.core.wait_for_room(bytes).await?);
        let propose = |(release, batch): (Release, Bytes)| {
            shard.propose_with(
                &Action::from(Change::Release(release)).into(),
                batch,
                budget.take(),
                Some(self.term),
            )
        };
        let replies: Vec<_> = batches.into_iter().map(propose).collect();
        match join_all(replies).await.pop().unwrap_or(Err(Unavailable))? {
            ShardReply::HeldChanged(HeldReply::Released) => {}
            _ => self.stage.add(round),
        }
        Ok(())
    }

    async fn fetch_first(&mut self, due: &[Key]) -> Result<(), ReadError> {
        let first = due[0];
        let is_read_ahead = first > self.covered.through;
        if let Some(reading) = self.reading.as_mut().filter(|_| is_read_ahead) {
            let read = (&mut reading.outcome).await?;
            self.stage_read(read);
            return Ok(());
        }
        // It came, or was moved, since the last read ahead, or there was no room for one.
        let is_missing = |key: &Key| *key > self.covered.through || key.1 >= self.covered.end;
        // If one was moved, others may have been too, and nothing tells which.
        let wanted: Vec<_> =
            due.iter().copied().filter(|key| is_missing(key) || !is_missing(&first)).collect();
        let (log, timing) = (self.with_held(|held| held.log.clone())?, self.topic.config.timing);
        let budget = self.core.stage_budget.clone();
        let read = move |log: &Log| {
            budget.read(STAGED_MAX_BYTES + DUE_MAX_BYTES, || load(log, &wanted, ROUND_BYTES, timing))
        };
        let Some((run, _, _charge)) = log.on_disk(read).await? else {
            sleep(LOOK_INTERVAL / 25).await;
            return Ok(());
        };
        if run.first().is_none_or(|loaded| loaded.entry.key() != first)
            && self.with_held(|held| held.due.contains(first.0, first.1))?
        {
            return Err(StorageError::damaged(
                format!("the held message at offset {}", first.1),
                "it is missing",
            )
            .into());
        }
        self.stage.add(run);
        self.stage.charge(0);
        Ok(())
    }
}

/// A round's messages as commands and their batches. A batch is compressed as its first message's was.
fn batches(
    mut round: &[Loaded],
    partition: Partition,
    mut released: u64,
    max_bytes: usize,
) -> Vec<(Release, Bytes)> {
    /// The most that a record's length, attributes and deltas take.
    const FRAMING_BYTES: usize = 21;
    let mut batches = Vec::new();
    while let Some(first) = round.first() {
        let capacity = round
            .iter()
            .map(|loaded| loaded.content.len() + FRAMING_BYTES)
            .take(max_bytes / 64)
            .sum::<usize>();
        let mut builder = Builder::with_capacity(first.compression, capacity.min(max_bytes));
        let (mut entries, mut expiries) = (Vec::new(), Expiry::gather());
        while let Some((loaded, rest)) = round.split_first()
            && (entries.is_empty() || builder.bytes() + loaded.content.len() + FRAMING_BYTES <= max_bytes)
        {
            builder.push_content(loaded.timestamp, &loaded.content);
            entries.push(loaded.entry);
            expiries.add(loaded.expires);
            round = rest;
        }
        let after = released;
        released += entries.len() as u64;
        batches.push((
            Release { target: partition.into(), after, entries, expiry: expiries.finish() },
            builder.finish(),
        ));
    }
    batches
}
