//! A delay queue as teams build it on Redis: a sorted set scored by due time, and a Lua script that pops.
//!
//! The body is the member, which is the least that Redis can store. A message that can be cancelled by id has
//! the id as its member, and its body in a hash.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Shape, Store, Tail, Visit};
use crate::note::{ID_BYTES, Note, TIME_DIGITS, read_digits, wall_ms, wall_time};
use crate::socket::{Connection, framing};

/// Removing by rank spares Redis a search for each member, and its log their bodies.
const POP: &str = "
local due = redis.call('ZRANGE', KEYS[1], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[2])
if #due > 0 then redis.call('ZREMRANGEBYRANK', KEYS[1], 0, #due - 1) end
return due";

/// Takes all the scores and ids, and then all the ids and bodies.
const ADD_WITH_IDS: &str = "
redis.call('HSET', KEYS[2], unpack(ARGV, #ARGV / 2 + 1))
return redis.call('ZADD', KEYS[1], unpack(ARGV, 1, #ARGV / 2))";

/// The most that one poll of a tail takes.
const POLL_MESSAGES: u32 = 1000;

pub(super) struct Redis {
    address: String,
    set: String,
    hash: String,
    pop: String,
    add_with_ids: String,
}

impl Redis {
    /// Lends `work` keys of its own, and removes them afterwards.
    pub(super) fn with_keys<T>(address: &str, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let redis = Self::new(address, &format!("bench-{:016x}", fastrand::u64(..)))?;
        let outcome = work(&redis);
        if call(address, &["UNLINK", &redis.set, &redis.hash]).is_err() {
            eprintln!("warning: key {:?} could not be removed", redis.set);
        }
        outcome
    }

    pub(super) fn new(address: &str, key: &str) -> Result<Self> {
        Ok(Self {
            address: address.to_owned(),
            set: key.to_owned(),
            hash: format!("{key}:bodies"),
            pop: call(address, &["SCRIPT", "LOAD", POP])?,
            add_with_ids: call(address, &["SCRIPT", "LOAD", ADD_WITH_IDS])?,
        })
    }
}

/// Fails while a child of the server rewrites its log.
pub(super) fn check_not_rewriting(address: &str) -> Result<()> {
    ensure!(
        call(address, &["INFO", "persistence"])?.contains("aof_rewrite_in_progress:0"),
        "Redis is rewriting"
    );
    Ok(())
}

impl Store for Redis {
    fn connect_to_schedule(&self) -> Result<Connection> {
        Connection::open(&self.address, framing::redis)
    }

    fn write_schedule(&self, notes: &[Note], shape: Shape, request: &mut Vec<u8>) {
        let [due, id, body] = [TIME_DIGITS, ID_BYTES, shape.body_bytes].map(Bulk::of);
        if shape.has_id {
            write_command(
                &["EVALSHA", &self.add_with_ids, "2", &self.set, &self.hash],
                4 * notes.len(),
                request,
            );
            for note in notes {
                due.write(request, |out| note.write_due(out));
                id.write(request, |out| note.write_id(out));
            }
        } else {
            write_command(&["ZADD", &self.set], 2 * notes.len(), request);
        }
        for note in notes {
            if shape.has_id {
                id.write(request, |out| note.write_id(out));
            } else {
                due.write(request, |out| note.write_due(out));
            }
            body.write(request, |out| note.write_body(shape.body_bytes, out));
        }
    }

    fn check_scheduled(&self, count: u64, reply: &[u8]) -> Result<()> {
        ensure!(read_digits(reply) == Some(count), "Redis did not add all {count} messages of a request");
        Ok(())
    }

    fn connect_to_take(&self) -> Result<Connection> {
        self.connect_to_schedule()
    }

    fn write_take(&self, most: u32, _: &[u8], request: &mut Vec<u8>) {
        let (now, most) = (wall_ms().to_string(), most.to_string());
        write_command(&["EVALSHA", &self.pop, "1", &self.set, &now, &most], 0, request);
    }

    /// What is popped is gone already.
    fn write_acknowledge(&self, _: &[u8], _: &mut Vec<u8>) {}

    fn read_taken(&self, mut reply: &[u8], visit: Visit) -> Result<()> {
        while let Some(element) = framing::redis(reply)? {
            visit(&reply[element.content])?;
            reply = &reply[element.bytes..];
        }
        Ok(())
    }

    fn follow(&self) -> Result<Box<dyn Tail + '_>> {
        Ok(Box::new(Poller { redis: self, connection: self.connect_to_take()?, request: Vec::new() }))
    }

    fn check_held(&self, count: u64) -> Result<()> {
        let held: u64 = call(&self.address, &["ZCARD", &self.set])?.parse()?;
        ensure!(held == count, "{held} messages are held where {count} should be");
        Ok(())
    }
}

/// Redis cannot wait for a score, so this asks as each millisecond begins, the moment that more is due.
struct Poller<'a> {
    redis: &'a Redis,
    connection: Connection,
    request: Vec<u8>,
}

impl Tail for Poller<'_> {
    fn receive(&mut self, visit: Visit) -> Result<()> {
        std::thread::sleep(Duration::from_nanos((1_000_000 - wall_time().subsec_nanos() % 1_000_000).into()));
        self.request.clear();
        self.redis.write_take(POLL_MESSAGES, &[], &mut self.request);
        self.redis.read_taken(self.connection.call(&self.request)?, visit)
    }
}

/// One command on a connection of its own, outside any measurement.
pub(super) fn call(address: &str, words: &[&str]) -> Result<String> {
    let mut request = Vec::new();
    write_command(words, 0, &mut request);
    let mut connection = Connection::open(address, framing::redis)?;
    Ok(str::from_utf8(connection.call(&request).context(words[0].to_owned())?)?.to_owned())
}

/// Writes a command's first `words`, which `more` will follow.
fn write_command(words: &[&str], more: usize, out: &mut Vec<u8>) {
    write!(out, "*{}\r\n", words.len() + more).expect("a vector takes any write");
    for word in words {
        Bulk::of(word.len()).write(out, |out| out.extend_from_slice(word.as_bytes()));
    }
}

/// The start of a string of a known length, made once for all the messages of a request.
struct Bulk {
    head: [u8; 16],
    head_bytes: usize,
}

impl Bulk {
    fn of(length: usize) -> Self {
        let mut head = std::io::Cursor::new([0; 16]);
        write!(head, "${length}\r\n").expect("no string has a length of 14 digits");
        Self { head_bytes: head.position() as usize, head: head.into_inner() }
    }

    fn write(&self, out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
        out.extend_from_slice(&self.head[..self.head_bytes]);
        content(out);
        out.extend_from_slice(b"\r\n");
    }
}
