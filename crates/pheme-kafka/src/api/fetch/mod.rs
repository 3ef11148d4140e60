//! Fetch: reads partitions, and waits for records if there are too few.
//!
//! There are no fetch sessions. Every reply has session id 0, which tells a client to keep listing all
//! its partitions.

mod encode;

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchTopic;
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Fetched, Offset, Partition, ReadError, ReadLimit, TopicId};
use tokio::time::Instant;

use self::encode::{Hints, Records, TOPIC_IDS_SINCE};
use super::lookup::{self, Topics};
use super::nodes::Redirects;
use super::{Context, errors};
use crate::budget::Charge;
use crate::limits::{CROWDED_POLL_MAX, FETCH_MAX_BYTES, FETCH_SHRUNK_BYTES, UNCHARGED_MAX_BYTES};

/// kafka-python up to 2.0.2 fetches with version 4. It shows a control record as a message, and fails on a
/// reply whose batches are all empty.
const MARKERS_SINCE: i16 = 5;

/// Where to read one of the request's partitions, or why not.
type Source = Result<Cursor, ResponseError>;

#[derive(Clone, Copy)]
struct Cursor {
    partition: Partition,
    offset: Offset,
    max_bytes: usize,
}

/// One pass over the request's partitions.
struct Reading<'a> {
    partitions: Vec<Result<Fetched, ResponseError>>,
    bytes: usize,
    /// Whether waiting would not improve the reply: a partition failed, or has more than would fit.
    is_final: bool,
    charge: Charge<'a>,
}

impl Reading<'_> {
    fn push_error(&mut self, error: ResponseError) {
        self.partitions.push(Err(error));
        self.is_final = true;
    }
}

pub(super) async fn answer(context: Context<'_>, request: FetchRequest) -> Records<'_> {
    // Epochs 0 and -1 begin and end a session. Any other continues one.
    if !(-1..=0).contains(&request.session_epoch) {
        return Records::refused(ResponseError::FetchSessionIdNotFound);
    }
    let sources = locate(&context, &request.topics).await;
    let mut reading = read(&context, &sources, size(request.max_bytes)).await;
    if !reading.is_final && reading.bytes < size(request.min_bytes) && request.max_wait_ms > 0 {
        reading = long_poll(&context, &request, &sources, reading).await;
        withhold_denied(&context, &request.topics, &mut reading);
    }
    if context.version < MARKERS_SINCE {
        for outcome in reading.partitions.iter_mut().zip(&sources) {
            if let (Ok(fetched), Ok(cursor)) = outcome {
                fetched.hide_marker(cursor.offset);
            }
        }
    }
    let charge = (reading.bytes > UNCHARGED_MAX_BYTES).then_some(reading.charge);
    let hints = redirect(&context, &request.topics, &reading.partitions);
    Records { error: None, topics: request.topics, partitions: reading.partitions, hints, charge }
}

/// A permission may have gone while the request waited.
fn withhold_denied(context: &Context<'_>, topics: &[FetchTopic], reading: &mut Reading<'_>) {
    let mut outcomes = &mut reading.partitions[..];
    for asked in topics {
        let of_topic = outcomes.split_off_mut(..asked.partitions.len()).unwrap_or_default();
        let verdict = if context.version >= TOPIC_IDS_SINCE {
            let topic =
                context.broker.topic_by_id(TopicId(asked.topic_id)).ok_or(ResponseError::UnknownTopicId);
            topic.and_then(|topic| context.session.authorize(Action::Read, Resource::Topic(&topic.name)))
        } else {
            context.session.authorize(Action::Read, Resource::Topic(&asked.topic))
        };
        if let Err(error) = verdict {
            of_topic.iter_mut().filter(|outcome| outcome.is_ok()).for_each(|outcome| *outcome = Err(error));
        }
    }
}

fn redirect(
    context: &Context<'_>,
    topics: &[FetchTopic],
    outcomes: &[Result<Fetched, ResponseError>],
) -> Hints {
    let is_misdirected = |outcome: &Result<_, ResponseError>| {
        outcome.as_ref().is_err_and(|error| Redirects::are_due_for(error.code()))
    };
    if !outcomes.iter().any(is_misdirected) {
        return Hints::default();
    }
    let (broker, mut redirects) = (context.broker, Redirects::new(context.session));
    let partitions = topics.iter().flat_map(|asked| {
        let topic = broker.topic(&asked.topic).or_else(|| broker.topic_by_id(TopicId(asked.topic_id)));
        asked.partitions.iter().map(move |asked| topic.as_ref()?.partition(asked.partition))
    });
    let leaders = partitions.zip(outcomes).map(|(partition, outcome)| {
        redirects.add(&broker.leadership(partition.filter(|_| is_misdirected(outcome))?))
    });
    Hints { leaders: leaders.collect(), endpoints: redirects.endpoints }
}

fn size(bytes: i32) -> usize {
    usize::try_from(bytes).unwrap_or(0)
}

async fn locate(context: &Context<'_>, topics: &[FetchTopic]) -> Vec<Source> {
    let broker = context.broker;
    let known = Topics::new(context, Action::Read, ResponseError::NotLeaderOrFollower);
    let mut sources = Vec::with_capacity(topics.iter().map(|topic| topic.partitions.len()).sum());
    for asked in topics {
        let topic = if context.version >= TOPIC_IDS_SINCE {
            known.by_id(asked.topic_id).await
        } else {
            known.by_name(&asked.topic).await
        };
        sources.extend(asked.partitions.iter().map(|asked| {
            let (partition, _) =
                lookup::led_partition(broker, &topic, asked.partition, asked.current_leader_epoch)?;
            let max_bytes = size(asked.partition_max_bytes);
            Ok(Cursor { partition, offset: Offset(asked.fetch_offset), max_bytes })
        }));
    }
    sources
}

/// Reads what is there now. The more that other replies already hold, the less this one may take.
async fn read<'a>(context: &Context<'a>, sources: &[Source], max_bytes: usize) -> Reading<'a> {
    let budget = &context.session.node.fetches;
    let allowed_bytes = (budget.free_bytes() / 4).clamp(FETCH_SHRUNK_BYTES, FETCH_MAX_BYTES);
    let mut charge = budget.charge();
    if !charge.try_grow_to(allowed_bytes) {
        charge.grow_to(FETCH_SHRUNK_BYTES).await;
    }

    let mut room_bytes = max_bytes.min(charge.bytes());
    let mut reading =
        Reading { partitions: Vec::with_capacity(sources.len()), bytes: 0, is_final: false, charge };
    for source in sources {
        let cursor = match *source {
            Ok(cursor) => cursor,
            Err(error) => {
                reading.push_error(error);
                continue;
            }
        };
        // The first batch is exempt from the limits, or a large one would stop its consumer for good.
        let limit =
            ReadLimit { max_bytes: cursor.max_bytes.min(room_bytes), at_least_one: reading.bytes == 0 };
        match fetch(context, cursor, limit).await {
            Ok(fetched) => {
                let (bytes, has_more) = (records_bytes(&fetched), stops_short(&fetched, cursor, limit));
                // Trying to fill the last gap would cost a disk read for each remaining partition.
                let is_full = has_more && room_bytes < cursor.max_bytes;
                room_bytes = if is_full { 0 } else { room_bytes.saturating_sub(bytes) };
                reading.bytes += bytes;
                reading.is_final |= has_more;
                reading.partitions.push(Ok(fetched));
            }
            Err(error) => reading.push_error(errors::of_read(error)),
        }
    }
    reading.charge.set(reading.bytes);
    reading
}

async fn fetch(context: &Context<'_>, cursor: Cursor, limit: ReadLimit) -> Result<Fetched, ReadError> {
    let from = |offset| context.broker.fetch_here(cursor.partition, offset, limit);
    let fetched = from(cursor.offset).await?;
    // kafka-python 2.0 does not move past a marker that ends at offset 0, and would ask for it without pause.
    let is_dead_end = context.version < MARKERS_SINCE
        && matches!(&fetched.batches[..], [only] if only.last_offset() == Offset(0) && only.is_marker());
    if is_dead_end { from(Offset(1)).await } else { Ok(fetched) }
}

fn stops_short(fetched: &Fetched, cursor: Cursor, limit: ReadLimit) -> bool {
    match fetched.batches.last() {
        Some(last) => last.last_offset().next() < fetched.bounds.end,
        None => !limit.at_least_one && cursor.offset < fetched.bounds.end,
    }
}

fn records_bytes(fetched: &Fetched) -> usize {
    fetched.batches.iter().map(|batch| batch.len()).sum()
}

/// Waits until `min_bytes` can be read, the time is up, a leader changes or the server stops.
///
/// It holds no records while it waits. It counts what arrives, and reads it all once there is enough.
async fn long_poll<'a>(
    context: &Context<'a>,
    request: &FetchRequest,
    sources: &[Source],
    mut reading: Reading<'a>,
) -> Reading<'a> {
    let session = context.session;
    let max_bytes = size(request.max_bytes);
    let max_wait = Duration::from_millis(request.max_wait_ms.unsigned_abs().into());
    let deadline =
        Instant::now() + if context.is_crowded { max_wait.min(CROWDED_POLL_MAX) } else { max_wait };
    let mut counted_bytes = 0;
    let mut tails = sources.to_vec();
    loop {
        counted_bytes += reading.bytes;
        let ends = move_to_ends(&mut tails, reading);
        let has_news = tokio::select! {
            biased;
            () = context.broker.wait_for_records_here(&ends) => true,
            () = session.sleep_until(deadline) => false,
            () = session.stop.cancelled() => false,
        };
        if !has_news {
            return read(context, sources, max_bytes).await;
        }
        reading = read(context, &tails, max_bytes).await;
        let is_enough = reading.is_final || counted_bytes + reading.bytes >= size(request.min_bytes);
        if is_enough && counted_bytes == 0 {
            return reading;
        }
        if is_enough || Instant::now() >= deadline {
            drop(reading);
            return read(context, sources, max_bytes).await;
        }
    }
}

/// Moves each cursor past what `reading` saw, and gives the places at which to wait.
fn move_to_ends(tails: &mut [Source], reading: Reading<'_>) -> Vec<(Partition, Offset)> {
    let moved = tails.iter_mut().zip(reading.partitions).filter_map(|(tail, fetched)| {
        let cursor = tail.as_mut().ok()?;
        cursor.offset = fetched.ok()?.bounds.end;
        Some((cursor.partition, cursor.offset))
    });
    moved.collect()
}
