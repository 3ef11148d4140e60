//! Requests that act once however often they are sent.
//!
//! A command carries its request's token. The group that applies it keeps the reply in the same step, so
//! after any crash or failover either both happened or neither did.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use pheme_delay::SortedSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::limits::{IDENTITY_REPLIES_MAX_BYTES, REPLIES_MAX_BYTES, REPLY_KEPT_FOR};
use crate::topic::{CatalogAction, CatalogReply};
use crate::{Broker, Timestamp, Unavailable};

/// Replies are kept, copied on write and forgotten a page at a time.
const PAGE_REPLIES: usize = 256;
const PAGE_SPAN_MS: i64 = 1000;
const OVERHEAD_BYTES: usize = size_of::<Kept>() + size_of::<(u64, u64)>();

/// Names one request of one client.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message, Serialize, Deserialize)]
pub struct Once {
    #[prost(fixed64, tag = 1)]
    token_high: u64,
    #[prost(fixed64, tag = 2)]
    token_low: u64,
    /// Says only whose allowance the reply uses. The token covers the identity too.
    #[prost(fixed32, tag = 3)]
    identity: u32,
    #[prost(fixed32, tag = 4)]
    request_checksum: u32,
}

/// Why a request with an idempotency key was not carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum OnceError {
    /// Give each request a key of its own.
    #[error("this idempotency key was used for a different request within the last two minutes")]
    Mismatch,
    /// Forgetting a reply early could let its request act twice, so new ones wait.
    #[error(
        "too many requests had an idempotency key in the last two minutes; slow down or send larger batches"
    )]
    Full,
}

impl Once {
    /// The request that `identity` calls `key` among those to `scope`. A repeat must have the same `request`.
    pub fn new(identity: &str, key: &[u8], scope: &[u8], request: &[u8]) -> Self {
        let [token_high, token_low] = digest(&[identity.as_bytes(), key, scope]);
        let checksum = crc_fast::crc32_iscsi;
        Self {
            token_high,
            token_low,
            identity: checksum(identity.as_bytes()),
            request_checksum: checksum(request),
        }
    }

    /// For one of several commands that a request makes.
    #[must_use]
    pub fn part(self, number: u64) -> Self {
        let token_low = self.token_low.rotate_left(1) ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { token_high: self.token_high.wrapping_add(number), token_low, ..self }
    }

    /// A number below `count` that is the same for every repeat.
    pub fn pick(self, count: u32) -> u32 {
        (self.token_high % u64::from(count)) as u32
    }
}

/// 128 bits that stand for these parts. Nobody can find other parts that give the same.
pub(crate) fn digest(parts: &[&[u8]]) -> [u64; 2] {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u32).to_le_bytes());
        context.update(part);
    }
    let digest = context.finish();
    let (words, _) = digest.as_ref().as_chunks();
    [u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])]
}

#[derive(Clone, Copy, prost::Message)]
struct Kept {
    #[prost(message, required, tag = 1)]
    once: Once,
    /// Where its reply ends among the page's.
    #[prost(uint32, tag = 2)]
    end: u32,
}

#[derive(Clone, prost::Message)]
struct Page {
    /// Replies are numbered in the order that they were kept.
    #[prost(uint64, tag = 1)]
    first_number: u64,
    #[prost(int64, tag = 2)]
    begun: i64,
    #[prost(message, repeated, tag = 3)]
    kept: Vec<Kept>,
    #[prost(bytes = "vec", tag = 4)]
    replies: Vec<u8>,
}

impl Page {
    fn get(&self, number: u64) -> (Once, &[u8]) {
        let index = (number - self.first_number) as usize;
        let start = index.checked_sub(1).map_or(0, |before| self.kept[before].end);
        (self.kept[index].once, &self.replies[start as usize..self.kept[index].end as usize])
    }

    fn is_old(&self, now: Timestamp) -> bool {
        Timestamp(self.begun + PAGE_SPAN_MS) <= now.minus(REPLY_KEPT_FOR)
    }

    fn numbers(&self) -> std::ops::Range<u64> {
        self.first_number..self.first_number + self.kept.len() as u64
    }
}

#[derive(prost::Message)]
pub(crate) struct SavedReplies {
    #[prost(message, repeated, tag = 1)]
    pages: Vec<Page>,
}

/// The part of a group's state that holds its recent replies.
#[derive(Default)]
pub(crate) struct Replies {
    pages: VecDeque<Arc<Page>>,
    /// The first half of each token, and the number of its reply.
    index: SortedSet<(u64, u64)>,
    bytes: usize,
    bytes_by_identity: BTreeMap<u32, usize>,
}

impl Replies {
    /// Runs `act` on `machine`, unless it was run for `once` already. Either way, gives its reply.
    pub(crate) fn guard<M, R: Serialize + DeserializeOwned>(
        machine: &mut M,
        replies: impl Fn(&mut M) -> &mut Self,
        once: Option<Once>,
        now: Timestamp,
        act: impl FnOnce(&mut M) -> R,
    ) -> Result<R, OnceError> {
        replies(machine).forget_old(now);
        let Some(once) = once else { return Ok(act(machine)) };
        if let Some(first) = replies(machine).find(once, now) {
            return first;
        }
        replies(machine).check_room(once, REPLIES_MAX_BYTES, IDENTITY_REPLIES_MAX_BYTES)?;
        let reply = act(machine);
        replies(machine).keep(once, now, &reply);
        Ok(reply)
    }

    pub(crate) fn find<R: DeserializeOwned>(
        &self,
        once: Once,
        now: Timestamp,
    ) -> Option<Result<R, OnceError>> {
        let alike =
            self.index.iter_from(&(once.token_high, 0)).take_while(|found| found.0 == once.token_high);
        let get = |number| {
            let page = &self.pages[self.pages.partition_point(|page| page.first_number <= number) - 1];
            (!page.is_old(now)).then(|| page.get(number))
        };
        let (first, reply) =
            alike.filter_map(|found| get(found.1)).find(|(first, _)| first.token_low == once.token_low)?;
        Some(postcard::from_bytes(reply).ok().filter(|_| first == once).ok_or(OnceError::Mismatch))
    }

    fn check_room(&self, once: Once, max_bytes: usize, identity_max_bytes: usize) -> Result<(), OnceError> {
        let own_bytes = self.bytes_by_identity.get(&once.identity).copied().unwrap_or(0);
        if self.bytes < max_bytes && own_bytes < identity_max_bytes { Ok(()) } else { Err(OnceError::Full) }
    }

    fn keep(&mut self, once: Once, now: Timestamp, reply: &impl Serialize) {
        let number = self.pages.back().map_or(0, |page| page.numbers().end);
        let is_open = |page: &Arc<Page>| page.kept.len() < PAGE_REPLIES && now.0 < page.begun + PAGE_SPAN_MS;
        if !self.pages.back().is_some_and(is_open) {
            self.pages.push_back(Arc::new(Page { first_number: number, begun: now.0, ..Page::default() }));
        }
        let page = Arc::make_mut(self.pages.back_mut().expect("a page is open"));
        let start = page.replies.len();
        postcard::to_io(reply, &mut page.replies).expect("replies can be encoded");
        page.kept.push(Kept { once, end: page.replies.len() as u32 });
        let reply_bytes = page.replies.len() - start;
        self.count_in(once, number, reply_bytes);
    }

    fn count_in(&mut self, once: Once, number: u64, reply_bytes: usize) {
        self.index.insert((once.token_high, number));
        self.bytes += OVERHEAD_BYTES + reply_bytes;
        *self.bytes_by_identity.entry(once.identity).or_default() += OVERHEAD_BYTES + reply_bytes;
    }

    fn forget_old(&mut self, now: Timestamp) {
        // A page at a time, so that no one command pays for a burst that a silence followed.
        if let Some(page) = self.pages.pop_front_if(|page| page.is_old(now)) {
            for number in page.numbers() {
                let (once, reply) = page.get(number);
                self.index.remove(&(once.token_high, number));
                self.bytes -= OVERHEAD_BYTES + reply.len();
                let own_bytes = self.bytes_by_identity.entry(once.identity).or_default();
                *own_bytes -= OVERHEAD_BYTES + reply.len();
                if *own_bytes == 0 {
                    self.bytes_by_identity.remove(&once.identity);
                }
            }
        }
    }

    pub(crate) fn freeze(&self) -> impl FnOnce() -> SavedReplies + use<> {
        let pages = self.pages.clone();
        || SavedReplies { pages: pages.into_iter().map(Arc::unwrap_or_clone).collect() }
    }

    pub(crate) fn restore(saved: SavedReplies) -> Self {
        let mut replies = Self::default();
        for page in saved.pages {
            for number in page.numbers() {
                let (once, reply) = page.get(number);
                replies.count_in(once, number, reply.len());
            }
            replies.pages.push_back(Arc::new(page));
        }
        replies
    }
}

/// For requests that are not one command, and that do no harm if they are carried out again.
impl Broker {
    /// Keeps a request's reply, unless one is kept already.
    pub async fn remember(&self, once: Once, reply: Bytes) -> Result<(), Unavailable> {
        self.core.change_catalog(CatalogAction::Echo(reply), Some(once)).await.map(drop)
    }

    /// What [`Broker::remember`] was given for this request, as far as this node has heard.
    pub fn recall(&self, once: Once) -> Result<Option<Bytes>, OnceError> {
        match self.core.catalog.machine().replies.find(once, self.core.options.clock.now()) {
            Some(Ok(CatalogReply::Echoed(reply))) => Ok(Some(reply)),
            Some(_) => Err(OnceError::Mismatch),
            None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    /// Its reply is how often it has acted.
    #[derive(Default)]
    struct Counter(u32, Replies);

    impl Counter {
        fn send(&mut self, once: Once, second: i64) -> Result<u32, OnceError> {
            let act = |counter: &mut Self| {
                counter.0 += 1;
                counter.0
            };
            Replies::guard(self, |counter| &mut counter.1, Some(once), Timestamp(second * 1000), act)
        }
    }

    fn once(identity: &str, key: u32) -> Once {
        Once::new(identity, &key.to_le_bytes(), b"scope", b"request")
    }

    #[test]
    fn a_repeat_gets_the_first_reply_for_two_minutes_and_then_its_memory_goes() {
        let mut counter = Counter::default();
        (0..1000).for_each(|key| assert_eq!(counter.send(once("a", key), 0), Ok(key + 1)));
        counter.1 = Replies::restore(SavedReplies::decode(&*counter.1.freeze()().encode_to_vec()).unwrap());

        (0..1000).for_each(|key| assert_eq!(counter.send(once("a", key), 120), Ok(key + 1)));
        (0..4).for_each(|_| assert_eq!(counter.send(once("a", 999), 121), Ok(1001)));
        assert_eq!((counter.1.index.len(), counter.1.bytes), (1, OVERHEAD_BYTES + 2));
    }

    #[test]
    fn the_same_key_is_another_request_for_another_identity_scope_or_part() {
        let mut counter = Counter::default();
        let first = Once::new("a", b"key", b"scope", b"");
        let others = [Once::new("b", b"key", b"scope", b""), Once::new("a", b"keys", b"cope", b"")];
        let all = [first, first.part(0), first.part(1), first.part(1).part(0)].into_iter().chain(others);

        all.zip(1..).for_each(|(once, count)| assert_eq!(counter.send(once, 0), Ok(count)));
        assert_eq!(counter.send(Once::new("a", b"key", b"scope", b"changed"), 0), Err(OnceError::Mismatch));
    }

    #[test]
    fn an_identity_that_has_used_its_allowance_leaves_room_for_others() {
        let mut counter = Counter::default();
        (0..10).for_each(|key| assert!(counter.send(once("greedy", key), 0).is_ok()));
        let used_bytes = counter.1.bytes;

        assert_eq!(
            counter.1.check_room(once("greedy", 10), 2 * used_bytes, used_bytes),
            Err(OnceError::Full)
        );
        assert_eq!(counter.1.check_room(once("other", 0), 2 * used_bytes, used_bytes), Ok(()));
        assert_eq!(counter.1.check_room(once("other", 0), used_bytes, used_bytes), Err(OnceError::Full));
    }
}
