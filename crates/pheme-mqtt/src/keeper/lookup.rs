//! Reading retained messages and backlogs for connections on any node.

use std::ops::Bound;

use pheme_broker::{Message, Offset, ReadError, Take, Unavailable};

use super::scan::scan_retained;
use crate::hub::{BacklogPage, Hub, RetainedPage};
use crate::limits::{CHUNK_BYTES, CHUNK_MESSAGES};
use crate::state::{Mark, Source, State, marked};
use crate::trie::{self, Trie};

/// A page looks at no more retained names than this, since commands wait meanwhile.
const PAGE_NAMES: usize = 16_384;

pub(crate) async fn retained(
    hub: &Hub,
    filter: &str,
    marks: &[Mark],
    after: Option<String>,
) -> Result<RetainedPage, ReadError> {
    for mark in marks.iter().filter(|_| after.is_none()) {
        let mapping = hub.mapping();
        // A source that this node has yet to hear of may hold retained messages.
        if let Some(mapped) = mapping.partitions.get(&mark.source) {
            scan_retained(hub, mapped, Offset(mark.offset)).await.map_err(|_| Unavailable)?;
        } else {
            hub.broker.cluster().catch_up().await?;
            hub.refresh();
            hub.mapping().partitions.get(&mark.source).map_or(Ok(()), |_| Err(Unavailable))?;
        }
    }
    let (mut found, next) =
        hub.layer.read(|state| matching_retained(state, hub, filter, marks, after.as_deref()))?;
    found.sort_unstable();
    let stored = hub.layer.stored(found.iter().map(|&(offset, _)| offset).collect(), usize::MAX).await?;
    let messages =
        found.into_iter().zip(stored).filter_map(|((_, source), message)| Some((source, message?)));
    Ok(RetainedPage { messages: messages.collect(), next })
}

fn matching_retained(
    state: &State,
    hub: &Hub,
    filter: &str,
    marks: &[Mark],
    after: Option<&str>,
) -> (Vec<(Offset, Source)>, Option<String>) {
    let prefix = trie::literal_prefix(filter);
    let start = after.map_or(Bound::Included(prefix), Bound::Excluded);
    let end = if prefix == filter { Bound::Included(prefix) } else { Bound::Unbounded };
    let mut candidates = state
        .retained
        .range::<str, _>((start, end))
        .take_while(|(name, _)| name.starts_with(prefix))
        .peekable();
    let (mut found, mut bytes) = (Vec::new(), 0);
    if candidates.peek().is_none() {
        return (found, None);
    }
    let (mut matcher, now) = (Trie::default(), hub.now());
    matcher.insert(filter, (), ());
    for (seen, (name, retained)) in candidates.enumerate() {
        // One that came after the subscription began is delivered as any message is.
        let is_earlier =
            marked(marks, retained.origin.source).is_none_or(|start| retained.origin.offset < start.0);
        if is_earlier && !retained.is_expired(now) && matcher.matches(name.as_bytes()) {
            found.push((Offset(retained.stored), retained.origin.source));
            bytes += retained.bytes as usize;
        }
        if prefix != filter && (seen >= PAGE_NAMES || found.len() >= CHUNK_MESSAGES || bytes >= CHUNK_BYTES) {
            return (found, Some(name.to_string()));
        }
    }
    (found, None)
}

pub(crate) async fn backlog(
    hub: &Hub,
    session: &str,
    source: Source,
    from: Offset,
) -> Result<BacklogPage, ReadError> {
    let (entries, copied) = hub.layer.read(|state| {
        let mut bytes = 0;
        let owed = state.session(session).into_iter().flat_map(|session| session.backlog.from(source, from));
        let has_room = |owed: &(_, _, u32)| {
            let before = bytes;
            bytes += owed.2 as usize;
            before < CHUNK_BYTES
        };
        let entries: Vec<_> = owed.take(CHUNK_MESSAGES).take_while(has_room).collect();
        (entries, state.cursors.get(&source).map_or(0, |cursor| cursor.copied))
    })?;
    let Some(&(last, ..)) = entries.last() else {
        return Ok(BacklogPage { messages: Vec::new(), next: from.max(Offset(copied)), is_last: true });
    };
    let stored = hub.layer.stored(entries.iter().map(|owed| owed.1).collect(), usize::MAX).await?;
    let as_in_source = |(owed, message): (&(Offset, _, _), Option<Message>)| {
        let mut message = message?;
        message.offset = owed.0;
        Some(message)
    };
    Ok(BacklogPage {
        messages: entries.iter().zip(stored).filter_map(as_in_source).collect(),
        next: last.next(),
        is_last: false,
    })
}

pub(crate) async fn bodies(
    hub: &Hub,
    session: &str,
    places: Vec<(Option<Source>, Offset)>,
) -> Result<Vec<Option<Message>>, ReadError> {
    let (mut found, mut bytes) = (Vec::new(), 0);
    for (source, offset) in places {
        if bytes >= CHUNK_BYTES {
            break;
        }
        // The source comes first: by the time that a message has left it, it is in the backlog.
        let mut message = match source {
            Some(source) => from_source(hub, source, offset).await?,
            None => None,
        };
        if message.is_none() {
            let in_backlog = |state: &State| {
                state.session(session)?.backlog.from(source?, offset).next().filter(|owed| owed.0 == offset)
            };
            let stored =
                if source.is_none() { Some(offset) } else { hub.layer.read(in_backlog)?.map(|owed| owed.1) };
            message = hub.layer.stored(Vec::from_iter(stored), usize::MAX).await?.pop().flatten();
        }
        bytes += message.as_ref().map_or(0, Message::bytes);
        found.push(message);
    }
    Ok(found)
}

async fn from_source(hub: &Hub, source: Source, offset: Offset) -> Result<Option<Message>, ReadError> {
    let Some(partition) =
        hub.broker.topic_by_id(source.topic_id()).and_then(|topic| topic.partition(source.index))
    else {
        return Ok(None);
    };
    match hub.broker.read(partition, offset, Take { max_messages: 1, max_bytes: 1 }).await {
        Ok(mut page) => Ok(page.messages.pop().filter(|message| message.offset == offset)),
        Err(ReadError::OutOfRange(_) | ReadError::UnknownTopic) => Ok(None),
        Err(error) => Err(error),
    }
}
