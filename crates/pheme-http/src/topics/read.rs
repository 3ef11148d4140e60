//! Reading one page, and finding where a read starts.

use std::sync::Arc;

use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Broker, Offset, Partition, ReadError, Timestamp, Topic, Unavailable};
use pheme_client::api::reading::{Edge, Page, ReadQuery};

use super::cursor::{Cursor, Position};
use super::reader::Reader;
use crate::extract::{Path, Query};
use crate::limits::{
    CONCURRENT_QUESTIONS, PAGE_DEFAULT_MESSAGES, PAGE_MAX_BYTES, PAGE_MAX_MESSAGES, READ_MAX_PARTITIONS,
};
use crate::login::Caller;
use crate::long_poll::LongPoll;
use crate::problem::Problem;
use crate::reply::json_with_capacity;

/// Read a page of messages
///
/// Give at most one of `from`, `offset`, `time` and `cursor`. With none, it starts at the earliest.
#[utoipa::path(
    get,
    path = "/v1/topics/{topic}/messages",
    params(ReadQuery),
    responses((status = OK, description = "What there is, or nothing once `wait_ms` is over", body = Page))
)]
pub(super) async fn read(
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<ReadQuery>,
) -> Result<Response, Problem> {
    let poll = LongPoll::new(&caller, query.wait_ms)?;
    let mut reader = open(caller.clone(), &topic, &query, Edge::Earliest, PAGE_MAX_BYTES).await?;
    let found = reader.next(&poll).await?;
    if found.is_stuck() {
        return Err(Unavailable.into());
    }
    Ok(json_with_capacity(&reader.page(&found, &reader.cursor()), found.json_bytes()))
}

/// A reader of what `query` asks for, which starts at `default` if that says nothing else.
pub(super) async fn open(
    caller: Caller,
    name: &str,
    query: &ReadQuery,
    default: Edge,
    max_bytes: usize,
) -> Result<Reader, Problem> {
    caller.check(Action::Read, Resource::Topic(name))?;
    let max_messages = query.limit.unwrap_or(PAGE_DEFAULT_MESSAGES);
    if !(1..=PAGE_MAX_MESSAGES).contains(&max_messages) {
        return Err(Problem::invalid(format!("limit must be from 1 to {PAGE_MAX_MESSAGES}")));
    }
    let starts = [query.from.is_some(), query.offset.is_some(), query.time.is_some(), query.cursor.is_some()];
    let start_count = starts.into_iter().filter(|&is_given| is_given).count();
    if start_count > 1 {
        return Err(Problem::invalid("give only one of from, offset, time and cursor"));
    }
    let edge = query.from.or((start_count == 0).then_some(default));
    let (topic, positions) = match &query.cursor {
        Some(cursor) => resume(&caller.broker, name, cursor, query).await?,
        None => begin(&caller.broker, name, edge, query).await?,
    };
    let take = pheme_broker::Take { max_messages: max_messages as usize, max_bytes };
    Ok(Reader::new(caller, topic, positions, take, edge == Some(Edge::Earliest)))
}

type Start = (Arc<Topic>, Vec<Position>);

async fn resume(broker: &Broker, name: &str, cursor: &str, query: &ReadQuery) -> Result<Start, Problem> {
    let cursor = Cursor::parse(cursor)?;
    // The cursor may come from a node that has heard of a newer topic with this name.
    if broker.topic_by_id(cursor.topic).is_none() {
        super::catch_up(broker).await?;
    }
    let topic = super::find(broker, name).await?;
    let positions = cursor.positions(&topic)?;
    check_count(positions.len())?;
    if query.partition.is_some() && !chosen(&topic, query)?.iter().eq(positions.iter().map(|(it, _)| it)) {
        return Err(Problem::invalid("the cursor is of other partitions; leave partition out"));
    }
    Ok((topic, positions))
}

async fn begin(broker: &Broker, name: &str, edge: Option<Edge>, query: &ReadQuery) -> Result<Start, Problem> {
    let topic = super::find(broker, name).await?;
    let partitions = chosen(&topic, query)?;
    let positions = match (query.offset, &partitions[..]) {
        (Some(offset), &[partition]) => vec![(partition, Offset(offset))],
        (Some(_), _) => {
            return Err(Problem::invalid("an offset is of one partition; say which with partition"));
        }
        (None, _) => {
            let positions =
                stream::iter(partitions).map(|partition| locate(broker, partition, edge, query.time));
            positions.buffered(CONCURRENT_QUESTIONS).try_collect().await?
        }
    };
    Ok((topic, positions))
}

async fn locate(
    broker: &Broker,
    partition: Partition,
    edge: Option<Edge>,
    time: Option<i64>,
) -> Result<Position, ReadError> {
    // The end is taken first, so that a message that arrives during the search is not passed over.
    let bounds = broker.bounds_at_leader(partition).await?;
    let offset = match time {
        Some(time) => broker.offset_for_time(partition, Timestamp(time)).await?.map(|found| found.offset),
        None => (edge == Some(Edge::Earliest)).then_some(bounds.start),
    };
    Ok((partition, offset.unwrap_or(bounds.end)))
}

/// The partitions that the query names, in order.
fn chosen(topic: &Topic, query: &ReadQuery) -> Result<Vec<Partition>, Problem> {
    let Some(list) = &query.partition else {
        check_count(topic.partition_count() as usize)?;
        return Ok(topic.partitions().collect());
    };
    let named = list.split(',').map(|number| match number.parse() {
        Ok(index) => super::partition(topic, index),
        Err(_) => Err(Problem::invalid("partition must be a number, or several with commas between")),
    });
    let mut partitions = named.collect::<Result<Vec<_>, _>>()?;
    partitions.sort_by_key(|partition| partition.index());
    partitions.dedup();
    check_count(partitions.len()).map(|()| partitions)
}

fn check_count(partitions: usize) -> Result<(), Problem> {
    match partitions <= READ_MAX_PARTITIONS {
        true => Ok(()),
        false => Err(Problem::invalid(format!(
            "one request reads at most {READ_MAX_PARTITIONS} partitions; name some with partition"
        ))),
    }
}
