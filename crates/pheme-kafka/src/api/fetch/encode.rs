//! Writes a fetch response around the stored batches.
//!
//! `kafka_protocol` wants each partition's records in one buffer and then copies that again. This is the
//! one response written here instead, so that a large batch goes from the cache to the socket as it is.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::fetch_request::FetchTopic;
use pheme_broker::{Fetched, StoredBatch};

use super::records_bytes;
use crate::api::errors;
use crate::api::reply::{Envelope, IntoReply, Reply};
use crate::budget::Charge;
use crate::connection::Address;
use crate::fault::Fault;
use crate::limits::COPIED_BATCH_MAX_BYTES;

const LOG_START_SINCE: i16 = 5;
const STORAGE_ERRORS_SINCE: i16 = 6;
const SESSIONS_SINCE: i16 = 7;
const READ_REPLICA_SINCE: i16 = 11;
const FLEXIBLE_SINCE: i16 = 12;
pub(super) const TOPIC_IDS_SINCE: i16 = 13;
const ENDPOINTS_SINCE: i16 = 16;

const CURRENT_LEADER_TAG: u8 = 1;
const ENDPOINTS_TAG: u8 = 0;

/// More than the fields of the response, of a topic or of a partition take in any version.
const FIELDS_MAX_BYTES: usize = 48;
/// The part of a stored batch that is always copied, since it is made up as the batch is read.
const BATCH_PREFIX_BYTES: usize = 16;

/// A fetch response before it is encoded.
pub(in crate::api) struct Records<'a> {
    pub(super) error: Option<ResponseError>,
    /// As they were asked for.
    pub(super) topics: Vec<FetchTopic>,
    /// An item for each partition of `topics`, in order.
    pub(super) partitions: Vec<Result<Fetched, ResponseError>>,
    pub(super) hints: Hints,
    pub(super) charge: Option<Charge<'a>>,
}

/// Where the leaders of misdirected partitions are.
#[derive(Default)]
pub(super) struct Hints {
    /// Empty, or an item for each partition: its leader's id and epoch.
    pub(super) leaders: Vec<Option<(BrokerId, i32)>>,
    pub(super) endpoints: BTreeMap<BrokerId, Address>,
}

impl Records<'_> {
    pub(super) fn refused(error: ResponseError) -> Self {
        Self {
            error: Some(error),
            topics: Vec::new(),
            partitions: Vec::new(),
            hints: Hints::default(),
            charge: None,
        }
    }

    fn copied_max_bytes(&self) -> usize {
        let fields = FIELDS_MAX_BYTES * (1 + self.topics.len() + self.partitions.len());
        let names: usize = self.topics.iter().map(|topic| topic.topic.len()).sum();
        let batches = self.partitions.iter().flatten().flat_map(|fetched| &fetched.batches);
        let copied = batches.map(|batch| if is_copied(batch) { batch.len() } else { BATCH_PREFIX_BYTES });
        fields + names + copied.sum::<usize>()
    }
}

fn is_copied(batch: &StoredBatch) -> bool {
    batch.len() <= COPIED_BATCH_MAX_BYTES
}

impl<'a> IntoReply<'a> for Records<'a> {
    fn into_reply(self, envelope: Envelope) -> Result<Reply<'a>, Fault> {
        let version = envelope.version;
        let frame = envelope.begin(version >= FLEXIBLE_SINCE, self.copied_max_bytes());
        let mut writer = Writer { version, frame, insertions: Vec::new() };

        writer.frame.put_i32(0); // Throttle time.
        if version >= SESSIONS_SINCE {
            writer.frame.put_i16(self.error.map_or(0, |error| error.code()));
            writer.frame.put_i32(0); // Session id.
        }
        writer.put_length(self.topics.len());
        let (mut partitions, mut leaders) = (self.partitions.iter(), self.hints.leaders.into_iter());
        for topic in &self.topics {
            writer.put_topic(topic);
            writer.put_length(topic.partitions.len());
            for (asked, fetched) in topic.partitions.iter().zip(&mut partitions) {
                writer.put_partition(asked.partition, fetched);
                writer.end_partition(leaders.next().flatten());
            }
            writer.end_structure();
        }
        writer.end_response(&self.hints.endpoints);
        Ok(Reply { charge: self.charge, ..Reply::finish(writer.frame, writer.insertions) })
    }
}

struct Writer {
    version: i16,
    frame: Vec<u8>,
    insertions: Vec<(usize, Bytes)>,
}

impl Writer {
    fn put_topic(&mut self, topic: &FetchTopic) {
        if self.version >= TOPIC_IDS_SINCE {
            return self.frame.put_slice(topic.topic_id.as_bytes());
        }
        if self.version >= FLEXIBLE_SINCE {
            self.put_length(topic.topic.len());
        } else {
            self.frame.put_i16(topic.topic.len() as i16);
        }
        self.frame.put_slice(topic.topic.as_bytes());
    }

    fn put_partition(&mut self, index: i32, fetched: &Result<Fetched, ResponseError>) {
        let (error_code, start, end) = match fetched {
            Ok(fetched) => (0, fetched.bounds.start.0, fetched.bounds.end.0),
            Err(error) => (errors::for_client(*error, self.version >= STORAGE_ERRORS_SINCE), -1, -1),
        };
        self.frame.put_i32(index);
        self.frame.put_i16(error_code);
        self.frame.put_i64(end); // High watermark.
        self.frame.put_i64(end); // Last stable offset: there are no open transactions.
        if self.version >= LOG_START_SINCE {
            self.frame.put_i64(start);
        }
        self.put_length(0); // Aborted transactions.
        if self.version >= READ_REPLICA_SINCE {
            self.frame.put_i32(-1);
        }
        self.put_length(fetched.as_ref().map_or(0, records_bytes));
        for batch in fetched.iter().flat_map(|fetched| &fetched.batches) {
            let (prefix, rest) = batch.parts();
            self.frame.put_slice(&prefix);
            if is_copied(batch) {
                self.frame.put_slice(&rest);
            } else {
                self.insertions.push((self.frame.len(), rest));
            }
        }
    }

    fn end_partition(&mut self, leader: Option<(BrokerId, i32)>) {
        match leader.filter(|_| self.version >= FLEXIBLE_SINCE) {
            None => self.end_structure(),
            Some((id, epoch)) => self.end_with_field(CURRENT_LEADER_TAG, |field| {
                field.frame.put_i32(id.0);
                field.frame.put_i32(epoch);
                field.end_structure();
            }),
        }
    }

    fn end_response(&mut self, endpoints: &BTreeMap<BrokerId, Address>) {
        if endpoints.is_empty() || self.version < ENDPOINTS_SINCE {
            return self.end_structure();
        }
        self.end_with_field(ENDPOINTS_TAG, |field| {
            field.put_length(endpoints.len());
            for (id, address) in endpoints {
                field.frame.put_i32(id.0);
                field.put_length(address.host.len());
                field.frame.put_slice(address.host.as_bytes());
                field.frame.put_i32(address.port);
                field.frame.put_u8(0); // No rack.
                field.end_structure();
            }
        });
    }

    /// Ends a structure with one tagged field.
    fn end_with_field(&mut self, tag: u8, write: impl FnOnce(&mut Self)) {
        let mut field = Self { version: self.version, frame: Vec::new(), insertions: Vec::new() };
        write(&mut field);
        self.frame.put_slice(&[1, tag]);
        self.put_varint(field.frame.len());
        self.frame.put_slice(&field.frame);
    }

    /// Of an array or of bytes. In flexible versions it is a varint of one more, since 0 means null.
    fn put_length(&mut self, length: usize) {
        if self.version < FLEXIBLE_SINCE {
            return self.frame.put_i32(length as i32);
        }
        self.put_varint(length + 1);
    }

    fn put_varint(&mut self, mut rest: usize) {
        while rest >= 0x80 {
            self.frame.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.frame.put_u8(rest as u8);
    }

    /// Says that there are no tagged fields.
    fn end_structure(&mut self) {
        if self.version >= FLEXIBLE_SINCE {
            self.frame.put_u8(0);
        }
    }
}
