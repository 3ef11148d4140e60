//! The suite's rows for delayed delivery.

use anyhow::Result;

use super::pheme::Pheme;
use super::redis::{self, Redis};
use super::scheduler::{Scheduler, in_an_hour};
use super::{InProcess, Shape, Store, Workload};
use crate::command_line;
use crate::http::Target;
use crate::measure::{Figures, milliseconds};
use crate::note::Note;
use crate::report::Comparison;
use crate::server::{Installation, Server, retry};
use crate::suite::{Row, Suite};

const MILLION: u64 = 1_000_000;
const PLAIN: Shape = Shape { body_bytes: 100, has_id: false };

/// A row of the library: its name, the items queued, whether their timestamps are random, and the threads.
macro_rules! queue_row {
    ($name:literal, $queued:literal, $random:literal, $threads:literal) => {
        Row {
            name: $name,
            about: concat!("add and get, ", $queued, " queued, random: ", $random, ", threads: ", $threads),
            run: |suite| against_heap(suite, $queued, $random, $threads),
        }
    };
}

pub(crate) const ROWS: &[Row] = &[
    Row {
        name: "schedule",
        about: "one delayed 100 B message a request, 16 connections",
        run: |suite| against_redis(suite, "schedule"),
    },
    Row {
        name: "schedule-batches",
        about: "64 delayed messages a request, over HTTP",
        run: |suite| batches(suite, false),
    },
    Row {
        name: "schedule-kafka",
        about: "64 delayed messages a request, over Kafka",
        run: |suite| batches(suite, true),
    },
    Row { name: "held", about: "memory with a million held", run: |suite| held(suite, MILLION, "") },
    Row { name: "held-ids", about: "the same, each with a UUID", run: |suite| held(suite, MILLION, "--ids") },
    Row {
        name: "held-large",
        about: "memory with a million held, of 1 KiB each",
        run: |suite| held(suite, MILLION, "--body-bytes 1024"),
    },
    Row {
        name: "due",
        about: "a million fall due within a second, and are taken in hundreds",
        run: |suite| against_redis(suite, &format!("due --count {}", suite.shrunk(MILLION))),
    },
    Row {
        name: "lateness",
        about: "from due time to a live reader, at 10,000 a second with a million held",
        run: |suite| {
            let (count, held) = (suite.shrunk(50_000), suite.shrunk(MILLION));
            against_redis(suite, &format!("lateness --count {count} --held {held}"))
        },
    },
    Row {
        name: "restart-held",
        about: "to the first scheduled message after SIGKILL, with a million held",
        run: |suite| suite.in_turn(|| restart_pheme(suite), "redis", || restart_redis(suite)),
    },
    queue_row!("queue-small", 100, false, 1),
    queue_row!("queue-small-random", 100, true, 1),
    queue_row!("queue-large", 1_000_000, false, 1),
    queue_row!("queue-large-random", 1_000_000, true, 1),
    queue_row!("queue-small-shared", 100, false, 2),
    queue_row!("queue-small-random-shared", 100, true, 2),
    queue_row!("queue-large-shared", 1_000_000, false, 2),
    queue_row!("queue-large-random-shared", 1_000_000, true, 2),
];

pub(crate) const LONG_ROWS: &[Row] = &[
    Row {
        name: "held-10m",
        about: "memory with ten million held",
        run: |suite| held(suite, 10 * MILLION, ""),
    },
    Row {
        name: "held-10m-ids",
        about: "memory with ten million held, each with a UUID",
        run: |suite| held(suite, 10 * MILLION, "--ids"),
    },
];

fn batches(suite: &Suite, is_over_kafka: bool) -> Result<Comparison> {
    // The count bounds the memory and disk space used, however fast the machine.
    let line = format!("schedule --batch 64 --seconds 3 --count {}", suite.shrunk(9 * MILLION));
    compare(suite, &command_line::parse(&line)?, is_over_kafka)
}

fn held(suite: &Suite, count: u64, flags: &str) -> Result<Comparison> {
    against_redis(suite, &format!("hold --count {} {flags}", suite.shrunk(count)))
}

fn against_redis(suite: &Suite, line: &str) -> Result<Comparison> {
    compare(suite, &command_line::parse(line)?, false)
}

fn compare(suite: &Suite, workload: &Workload, is_over_kafka: bool) -> Result<Comparison> {
    let on_pheme = |installation: &Installation| {
        let (server, target) = installation.start_with_http(&[])?;
        let kafka = is_over_kafka.then(|| server.address.clone());
        workload.run(&Pheme::new(&target, &target.create_topic()?, kafka), &target)
    };
    let on_redis = |installation: &Installation| {
        let (server, redis) = start_redis(installation)?;
        let figures = workload.run(&redis, &Target::of(&server, &server.address))?;
        kill_redis(server)?;
        Ok(figures)
    };
    suite.in_turn(|| suite.with_installation(on_pheme), "redis", || suite.with_redis(on_redis))
}

pub(super) fn start_redis(installation: &Installation) -> Result<(Server, Redis)> {
    let server = installation.start_redis()?;
    let redis = retry(|| Redis::new(&server.address, "bench"))?;
    Ok((server, redis))
}

/// Lets a rewrite of the log end first. Its process would outlive the server, and its work be lost to a restart.
fn kill_redis(server: Server) -> Result<()> {
    retry(|| redis::check_not_rewriting(&server.address))
}

fn restart_pheme(suite: &Suite) -> Result<Figures> {
    suite.with_installation(|installation| {
        let (server, target) = installation.start_with_http(&[])?;
        let topic = target.create_topic()?;
        let held = fill(suite, &Pheme::new(&target, &topic, None))?;
        drop(server);
        let (server, target) = installation.start_with_http(&[])?;
        time_first_message(&server, &Pheme::new(&target, &topic, None), held)
    })
}

fn restart_redis(suite: &Suite) -> Result<Figures> {
    suite.with_redis(|installation| {
        let (server, redis) = start_redis(installation)?;
        let held = fill(suite, &redis)?;
        kill_redis(server)?;
        let (server, redis) = start_redis(installation)?;
        time_first_message(&server, &redis, held)
    })
}

fn fill(suite: &Suite, store: &dyn Store) -> Result<u64> {
    let count = suite.shrunk(MILLION);
    Scheduler::connect(store, PLAIN, 16)?.hold(count)?;
    Ok(count)
}

fn time_first_message(server: &Server, store: &dyn Store, held: u64) -> Result<Figures> {
    let mut request = Vec::new();
    store.write_schedule(&[Note { number: held, due_ms: in_an_hour() }], PLAIN, &mut request);
    retry(|| store.check_scheduled(1, store.connect_to_schedule()?.call(&request)?))?;
    let acknowledged = server.started.elapsed();
    store.check_held(held + 1)?;
    Ok(vec![("first_acknowledgement_ms", milliseconds(acknowledged))])
}

fn against_heap(suite: &Suite, queued: u32, random: bool, threads: u32) -> Result<Comparison> {
    let work =
        InProcess { queued, count: suite.shrunk(3 * MILLION) as u32, threads, random, yardstick: false };
    suite.in_turn(|| work.run(), "heap", || InProcess { yardstick: true, ..work }.run())
}
