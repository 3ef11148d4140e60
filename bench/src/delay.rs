//! Delayed delivery: the same workloads on Pheme and on a Redis sorted set.

mod in_process;
mod kafka;
mod pheme;
mod redis;
mod rows;
mod scheduler;
#[cfg(test)]
mod tests;
mod workload;

use anyhow::Result;
use clap::Args;

pub(crate) use self::in_process::InProcess;
use self::pheme::Pheme;
use self::redis::Redis;
pub(crate) use self::rows::{LONG_ROWS, ROWS};
pub(crate) use self::workload::Workload;
use crate::http;
use crate::measure::Figures;
use crate::note::Note;
use crate::socket::Connection;

#[derive(Args)]
// The flattened struct has the same name, which clap would give to both groups.
#[group(skip)]
pub(crate) struct Target {
    #[command(flatten)]
    server: http::Target,
    /// Schedule through this Kafka listener of the same node, which must lead every partition.
    #[arg(long, global = true, value_name = "HOST:PORT")]
    kafka: Option<String>,
    /// The address is that of a Redis server.
    #[arg(long, global = true, conflicts_with_all = ["kafka", "partitions"])]
    redis: bool,
}

impl Target {
    pub(crate) fn run(&self, workload: &Workload) -> Result<Figures> {
        let server = &self.server;
        if self.redis {
            Redis::with_keys(&server.address, |redis| workload.run(redis, server))
        } else {
            server.with_topic(|topic| workload.run(&Pheme::new(server, topic, self.kafka.clone()), server))
        }
    }
}

/// What goes with each note when it is scheduled.
#[derive(Clone, Copy)]
struct Shape {
    body_bytes: usize,
    /// Whether it has a UUID by which it could be cancelled.
    has_id: bool,
}

/// Is given the body of each message that is delivered.
type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A place where messages wait, as the requests that work it and the meaning of their replies.
trait Store: Sync {
    fn connect_to_schedule(&self) -> Result<Connection>;

    fn write_schedule(&self, notes: &[Note], shape: Shape, request: &mut Vec<u8>);

    /// Checks that all `count` notes of a request were taken in, and are held.
    fn check_scheduled(&self, count: u64, reply: &[u8]) -> Result<()>;

    fn connect_to_take(&self) -> Result<Connection>;

    /// Asks for up to `most` messages that are due, and acknowledges those in `finished`, an earlier reply.
    fn write_take(&self, most: u32, finished: &[u8], request: &mut Vec<u8>);

    /// Only acknowledges. It writes nothing if there is no need.
    fn write_acknowledge(&self, finished: &[u8], request: &mut Vec<u8>);

    /// Checks the reply to either of those, and visits what it brought.
    fn read_taken(&self, reply: &[u8], visit: Visit) -> Result<()>;

    /// Starts to follow what falls due from now on.
    fn follow(&self) -> Result<Box<dyn Tail + '_>>;

    /// Checks that exactly `count` messages are held.
    fn check_held(&self, count: u64) -> Result<()>;
}

trait Tail {
    /// Waits a little, or until something comes, and visits what has.
    fn receive(&mut self, visit: Visit) -> Result<()>;
}
