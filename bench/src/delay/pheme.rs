//! Delayed messages on a topic of Pheme's: scheduled over HTTP or Kafka, and leased or tailed over HTTP.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use memchr::memmem::{self, Finder};

use super::{Shape, Store, Tail, Visit, kafka};
use crate::http::{Field, Route, Target, Topic, VALUE, write_body};
use crate::note::Note;
use crate::socket::{Connection, framing};

/// How long a lease waits for a message. It bounds how long idle workers take to notice that a run is over.
const LEASE_WAIT_MS: u32 = 10;

pub(super) struct Pheme {
    server: Target,
    topic: Topic,
    kafka_address: Option<String>,
    /// Kafka requests so far, which go to the partitions in turn.
    produced: AtomicU64,
    publish: Route,
    publish_batch: Route,
    lease: Route,
    acknowledge: Route,
    held_until: Finder<'static>,
    receipt: Field,
}

impl Pheme {
    pub(super) fn new(server: &Target, topic: &Topic, kafka_address: Option<String>) -> Self {
        let post = |rest| server.route("POST", &format!("{}/{rest}", topic.path));
        Self {
            server: server.clone(),
            topic: topic.clone(),
            kafka_address,
            produced: AtomicU64::new(0),
            publish: post("messages"),
            publish_batch: post("batches"),
            lease: post("queues/bench/lease"),
            acknowledge: post("queues/bench/acknowledge"),
            held_until: Finder::new(b"\"deliver_at\""),
            receipt: Field::new("receipt"),
        }
    }

    fn write_one(&self, note: Note, shape: Shape, out: &mut Vec<u8>) {
        self.publish.write_start(out);
        out.extend_from_slice(b"pheme-deliver-at: ");
        note.write_due(out);
        if shape.has_id {
            out.extend_from_slice(b"\r\npheme-id: ");
            note.write_id(out);
        }
        out.extend_from_slice(b"\r\n");
        write_body(out, |out| note.write_body(shape.body_bytes, out));
    }

    fn write_batch(&self, notes: &[Note], shape: Shape, request: &mut Vec<u8>) {
        self.publish_batch.write_json(request, |out| {
            out.extend_from_slice(b"{\"messages\":");
            write_array(notes, out, |note, out| {
                out.extend_from_slice(b"{\"deliver_at\":");
                note.write_due(out);
                if shape.has_id {
                    out.extend_from_slice(b",\"id\":\"");
                    note.write_id(out);
                    out.push(b'"');
                }
                out.extend_from_slice(b",\"value\":\"");
                note.write_body(shape.body_bytes, out);
                out.extend_from_slice(b"\"}");
            });
            out.push(b'}');
        });
    }

    fn write_receipts(&self, leases: &[u8], out: &mut Vec<u8>) {
        write_array(self.receipt.each(leases), out, |receipt, out| {
            [b"\"", receipt, b"\""].into_iter().for_each(|part| out.extend_from_slice(part));
        });
    }
}

impl Store for Pheme {
    fn connect_to_schedule(&self) -> Result<Connection> {
        match &self.kafka_address {
            Some(address) => Connection::open(address, framing::kafka),
            None => self.server.connect(),
        }
    }

    fn write_schedule(&self, notes: &[Note], shape: Shape, request: &mut Vec<u8>) {
        match (&self.kafka_address, notes) {
            (Some(_), _) => {
                let partition = self.produced.fetch_add(1, Ordering::Relaxed) % self.topic.partitions;
                kafka::write_produce(&self.topic.name, partition as u32, notes, shape, request);
            }
            (None, &[note]) => self.write_one(note, shape, request),
            (None, _) => self.write_batch(notes, shape, request),
        }
    }

    fn check_scheduled(&self, count: u64, reply: &[u8]) -> Result<()> {
        if self.kafka_address.is_some() {
            return kafka::check_held(&self.topic.name, reply);
        }
        let held = self.held_until.find_iter(reply).count() as u64;
        ensure!(held == count, "the server holds {held} of a request's {count} messages");
        Ok(())
    }

    fn connect_to_take(&self) -> Result<Connection> {
        self.server.connect()
    }

    fn write_take(&self, most: u32, finished: &[u8], request: &mut Vec<u8>) {
        self.lease.write_json(request, |out| {
            out.extend(format!("{{\"limit\":{most},\"wait_ms\":{LEASE_WAIT_MS},\"acknowledge\":").bytes());
            self.write_receipts(finished, out);
            out.push(b'}');
        });
    }

    fn write_acknowledge(&self, finished: &[u8], request: &mut Vec<u8>) {
        if self.receipt.each(finished).next().is_some() {
            self.acknowledge.write_json(request, |out| {
                out.extend_from_slice(b"{\"receipts\":");
                self.write_receipts(finished, out);
                out.push(b'}');
            });
        }
    }

    fn read_taken(&self, reply: &[u8], visit: Visit) -> Result<()> {
        ensure!(memmem::rfind(reply, b"\"lost\":[]").is_some(), "leases ended before they were acknowledged");
        VALUE.each(reply).try_for_each(visit)
    }

    fn follow(&self) -> Result<Box<dyn Tail + '_>> {
        let (mut connection, mut request) = (self.server.connect()?, Vec::new());
        self.server.route("GET", &format!("{}/tail", self.topic.path)).write_bare(&mut request);
        connection.call(&request)?;
        connection.framing = framing::http_chunk;
        Ok(Box::new(Events(connection)))
    }

    fn check_held(&self, count: u64) -> Result<()> {
        let held = &self.server.call("GET", &format!("{}/schedule", self.topic.path), None)?["held"];
        ensure!(*held == count, "{held} messages are held where {count} should be");
        Ok(())
    }
}

/// Server-sent events, each of which Pheme sends as one chunk.
struct Events(Connection);

impl Tail for Events {
    fn receive(&mut self, visit: Visit) -> Result<()> {
        let event = self.0.receive()?;
        ensure!(
            !event.starts_with(b"event: problem"),
            "the tail ended: {:?}",
            String::from_utf8_lossy(event)
        );
        VALUE.each(event).try_for_each(visit)
    }
}

fn write_array<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(b'[');
    for item in items {
        write(item, out);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}
