//! librdkafka's C calls for producing and consuming in bulk.
//!
//! The `rdkafka` crate's safe clients look up the topic for each record, hand over records and
//! acknowledgements one by one, and cannot return from a poll as soon as an acknowledgement comes.
//! With them, a benchmark measures the client.
//!
//! Safety rests on one invariant: the pointers in a [`Handle`] come from its own client, are not null,
//! and are destroyed only when it is dropped, before that client.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::{RDKafkaMessage, RDKafkaQueue, RDKafkaRespErr, RDKafkaTopic, RDKafkaType};
use rdkafka::{ClientConfig, bindings as sys};

/// A client, one topic of it, and the queue its results arrive on.
struct Handle {
    topic: *mut RDKafkaTopic,
    queue: *mut RDKafkaQueue,
    client: Client,
}

// SAFETY: librdkafka's objects may be used from any thread.
unsafe impl Send for Handle {}

impl Handle {
    fn new(config: &ClientConfig, kind: RDKafkaType, topic: &str) -> Result<Self> {
        #[cfg(target_env = "gnu")]
        keep_freed_memory();
        let native_config = config.create_native_config()?;
        // SAFETY: the configuration is alive, and no client has taken it yet.
        unsafe { sys::rd_kafka_conf_set_events(native_config.ptr(), sys::RD_KAFKA_EVENT_DR) };
        let client = Client::new(config, native_config, kind, DefaultClientContext)?;
        let topic = open_topic(&client, topic)?;
        // SAFETY: the client is alive. Neither call returns null.
        let queue = unsafe {
            match kind {
                RDKafkaType::RD_KAFKA_PRODUCER => sys::rd_kafka_queue_get_main(client.native_ptr()),
                RDKafkaType::RD_KAFKA_CONSUMER => sys::rd_kafka_queue_new(client.native_ptr()),
            }
        };
        Ok(Self { topic, queue, client })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the invariant. Fields, and so the client, are dropped after this.
        unsafe {
            sys::rd_kafka_queue_destroy(self.queue);
            sys::rd_kafka_topic_destroy(self.topic);
        }
    }
}

/// One batch, or no records at all if the event was of another kind.
pub(super) struct Acknowledged {
    pub(super) partition: u32,
    pub(super) records: u64,
}

pub(super) struct Producer(Handle);

impl Producer {
    pub(super) fn new(config: &ClientConfig, topic: &str) -> Result<Self> {
        Handle::new(config, RDKafkaType::RD_KAFKA_PRODUCER, topic).map(Self)
    }

    pub(super) fn client(&self) -> &Client {
        &self.0.client
    }

    /// Sends later records to `topic`, over the same connections.
    pub(super) fn switch_to(&mut self, topic: &str) -> Result<()> {
        let previous = std::mem::replace(&mut self.0.topic, open_topic(&self.0.client, topic)?);
        // SAFETY: the handle no longer holds it, and queued records hold references of their own.
        unsafe { sys::rd_kafka_topic_destroy(previous) };
        Ok(())
    }

    /// Queues a copy of `value`. Returns false if the client's queue is full.
    pub(super) fn try_send(&mut self, partition: u32, value: &[u8]) -> Result<bool> {
        // SAFETY: the invariant. With the copy flag, `value` is only read, and only during the call.
        let status = unsafe {
            sys::rd_kafka_produce(
                self.0.topic,
                partition.cast_signed(),
                sys::RD_KAFKA_MSG_F_COPY,
                value.as_ptr().cast_mut().cast(),
                value.len(),
                null_mut(),
                0,
                null_mut(),
            )
        };
        match (status != 0).then(last_error) {
            None => Ok(true),
            Some(RDKafkaErrorCode::QueueFull) => Ok(false),
            Some(code) => Err(self.failure(code)),
        }
    }

    /// Waits up to `timeout` for one event, and returns what it acknowledges.
    pub(super) fn poll(&mut self, timeout: Duration) -> Result<Option<Acknowledged>> {
        // SAFETY: the invariant. The event is not null, and neither it nor its first message, which it
        // owns, is used once it is destroyed.
        let (count, partition, error) = unsafe {
            let event = sys::rd_kafka_queue_poll(self.0.queue, timeout.as_millis() as c_int);
            if event.is_null() {
                return Ok(None);
            }
            let count = sys::rd_kafka_event_message_count(event);
            let partition =
                sys::rd_kafka_event_message_next(event).as_ref().map_or(0, |first| first.partition);
            let outcome = (count, partition, sys::rd_kafka_event_error(event));
            sys::rd_kafka_event_destroy(event);
            outcome
        };
        // Events without records are log lines and connection errors, which the client deals with.
        if count > 0 && error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(self.failure(error.into()));
        }
        Ok(Some(Acknowledged { partition: partition.cast_unsigned(), records: count as u64 }))
    }

    fn failure(&self, code: RDKafkaErrorCode) -> anyhow::Error {
        let cause = self.client().fatal_error().map_or_else(|| code.to_string(), |(_, reason)| reason);
        anyhow::anyhow!("a record was not delivered: {cause}")
    }
}

pub(super) enum Fetched<'a> {
    Record {
        partition: u32,
        value: &'a [u8],
    },
    /// Comes only with `enable.partition.eof`.
    End {
        partition: u32,
        offset: u64,
    },
}

/// Reads partitions directly, with no consumer group.
pub(super) struct Consumer {
    handle: Handle,
    started_partitions: i32,
    /// Room for one batch. It holds no live message between calls.
    batch: Vec<*mut RDKafkaMessage>,
}

impl Consumer {
    pub(super) fn new(config: &ClientConfig, topic: &str, batch_records: usize) -> Result<Self> {
        let handle = Handle::new(config, RDKafkaType::RD_KAFKA_CONSUMER, topic)?;
        Ok(Self { handle, started_partitions: 0, batch: vec![null_mut(); batch_records] })
    }

    /// Starts again, reading partitions 0, 1 and so on from the given offsets.
    pub(super) fn start(&mut self, offsets: impl IntoIterator<Item = u64>) -> Result<()> {
        self.stop();
        let Handle { topic, queue, .. } = self.handle;
        for offset in offsets {
            // SAFETY: the invariant.
            let status = unsafe {
                sys::rd_kafka_consume_start_queue(topic, self.started_partitions, offset.cast_signed(), queue)
            };
            ensure!(status == 0, "cannot read partition {}: {}", self.started_partitions, last_error());
            self.started_partitions += 1;
        }
        Ok(())
    }

    /// Waits until a batch is full or `timeout` has passed, visits what came, and returns how much did.
    pub(super) fn poll(
        &mut self,
        timeout: Duration,
        mut visit: impl FnMut(Fetched) -> Result<()>,
    ) -> Result<usize> {
        let (room, timeout_ms) = (self.batch.len(), timeout.as_millis() as c_int);
        // SAFETY: the invariant, and `batch` has `room` elements.
        let count = unsafe {
            sys::rd_kafka_consume_batch_queue(self.handle.queue, timeout_ms, self.batch.as_mut_ptr(), room)
        };
        let Ok(count) = usize::try_from(count) else { bail!("cannot read: {}", last_error()) };
        let mut outcome = Ok(count);
        for &message in &self.batch[..count] {
            // SAFETY: the call gave us these messages. Each is destroyed once, and `visit` cannot keep its bytes.
            unsafe {
                outcome = outcome.and_then(|count| visit(interpret(&*message)?).map(|()| count));
                sys::rd_kafka_message_destroy(message);
            }
        }
        outcome
    }

    pub(super) fn stop(&mut self) {
        for partition in 0..std::mem::take(&mut self.started_partitions) {
            // SAFETY: the invariant, and the partition was started.
            unsafe { sys::rd_kafka_consume_stop(self.handle.topic, partition) };
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.stop();
    }
}

/// # Safety
/// `message` must come from librdkafka and not have been destroyed.
unsafe fn interpret(message: &RDKafkaMessage) -> Result<Fetched<'_>> {
    let partition = message.partition.cast_unsigned();
    match message.err {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR if message.payload.is_null() => {
            Ok(Fetched::Record { partition, value: &[] })
        }
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {
            // SAFETY: the payload has `len` bytes and lives as long as the message.
            let value = unsafe { std::slice::from_raw_parts(message.payload.cast(), message.len) };
            Ok(Fetched::Record { partition, value })
        }
        RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF => {
            Ok(Fetched::End { partition, offset: message.offset.cast_unsigned() })
        }
        _ => {
            // SAFETY: a message with an error has a terminated description, which lives as long as it does.
            let reason = unsafe { CStr::from_ptr(sys::rd_kafka_message_errstr(message)) };
            bail!("cannot read partition {partition}: {}", reason.to_string_lossy())
        }
    }
}

/// librdkafka allocates a buffer for each response. By default glibc gives such large blocks back to
/// the kernel and faults them in again, which costs a reader a fifth of its rate.
#[cfg(target_env = "gnu")]
fn keep_freed_memory() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TOP_PAD, M_TRIM_THRESHOLD, mallopt};

    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: these set thresholds of the allocator, under its lock, and touch no allocation.
    ONCE.call_once(|| unsafe {
        mallopt(M_MMAP_THRESHOLD, 32 << 20);
        mallopt(M_TOP_PAD, 64 << 20);
        mallopt(M_TRIM_THRESHOLD, c_int::MAX);
    });
}

fn open_topic(client: &Client, name: &str) -> Result<*mut RDKafkaTopic> {
    let terminated = CString::new(name)?;
    // SAFETY: the client is alive, and the name is copied.
    let topic = unsafe { sys::rd_kafka_topic_new(client.native_ptr(), terminated.as_ptr(), null_mut()) };
    ensure!(!topic.is_null(), "cannot open topic {name:?}: {}", last_error());
    Ok(topic)
}

fn last_error() -> RDKafkaErrorCode {
    // SAFETY: it only reads a thread-local variable.
    unsafe { sys::rd_kafka_last_error() }.into()
}
