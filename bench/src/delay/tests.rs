//! The workloads and their checks, against a real Redis and librdkafka's mock broker.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Headers;
use rdkafka::mocking::MockCluster;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::redis::call;
use super::rows::start_redis;
use super::{InProcess, Shape, Workload, kafka};
use crate::command_line;
use crate::http::Target;
use crate::limits::{PATIENCE, POLL_INTERVAL};
use crate::measure::Figures;
use crate::note::{Fault, Note};
use crate::server::Installation;
use crate::socket::{Connection, framing};

/// Runs a workload on a new Redis, on whose sorted set `meddling`, a Lua script, is run all the while.
fn run_with(line: &str, meddling: &str) -> Result<Figures> {
    let installation = Installation::new(Path::new("redis-server"), Path::new("/var/tmp")).unwrap();
    let (server, redis) = start_redis(&installation).unwrap();
    let (workload, is_over) = (command_line::parse::<Workload>(line).unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                call(&server.address, &["EVAL", &format!("{meddling} return 0"), "1", "bench"]).unwrap();
                std::thread::sleep(POLL_INTERVAL);
            }
        });
        let outcome = workload.run(&redis, &Target::of(&server, &server.address));
        is_over.store(true, Ordering::Relaxed);
        outcome
    })
}

fn figure(line: &str, name: &str) -> f64 {
    run_with(line, "").unwrap().iter().find(|figure| figure.0 == name).unwrap().1
}

#[test]
fn schedule_sends_its_count_whatever_the_batch() {
    assert_eq!(figure("schedule --count 1000 --batch 64 --ids", "messages"), 1000.0);
}

#[test]
fn hold_sees_the_bodies_in_the_server_s_memory() {
    let bytes = figure("hold --count 5000 --body-bytes 4000", "memory_per_message_bytes");
    assert!((4000.0..16_000.0).contains(&bytes), "{bytes}");
}

#[test]
fn due_lasts_until_the_last_message_is_due() {
    assert!(figure("due --count 3000 --within-ms 200", "elapsed_ms") > 190.0);
}

#[test]
fn lateness_is_counted_from_the_due_time() {
    assert!(figure("lateness --count 300 --held 1000 --delay-ms 2000", "latency_p50_ms") < 2000.0);
}

#[test]
fn a_held_message_that_is_lost_fails_the_run() {
    let error = run_with("schedule --count 100", "redis.call('ZPOPMIN', KEYS[1])").unwrap_err();
    assert!(error.to_string().contains("should be"), "{error}");
}

#[test]
fn a_message_that_comes_early_fails_the_run() {
    let hurry = "for _, body in ipairs(redis.call('ZRANGE', KEYS[1], 0, 0)) do redis.call('ZADD', KEYS[1], 0, body) end";
    let error = run_with("due --count 30 --lead-ms 60000", hurry).unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(Fault::Early { .. })), "{error}");
}

#[test]
fn both_queues_in_process_pass_their_check() {
    for yardstick in [false, true] {
        InProcess { queued: 1000, count: 10_000, threads: 2, random: true, yardstick }.run().unwrap();
    }
}

#[test]
fn librdkafka_reads_what_the_bare_client_produces() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("test", 2, 1).unwrap();
    let notes = [0, 1].map(|number| Note { number, due_ms: 1_800_000_000_000 + number });
    let mut request = Vec::new();
    kafka::write_produce("test", 1, &notes, Shape { body_bytes: 200, has_id: true }, &mut request);
    let mut connection = Connection::open(&cluster.bootstrap_servers(), framing::kafka).unwrap();
    let not_held = kafka::check_held("test", connection.call(&request).unwrap()).unwrap_err();
    assert!(not_held.to_string().contains("given offsets"), "{not_held}");

    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", cluster.bootstrap_servers())
        .set("group.id", "test")
        .set("check.crcs", "true");
    let (consumer, mut start): (BaseConsumer, _) = (config.create().unwrap(), TopicPartitionList::new());
    start.add_partition_offset("test", 1, Offset::Beginning).unwrap();
    consumer.assign(&start).unwrap();
    for note in notes {
        let [mut body, mut due, mut id] = [const { Vec::new() }; 3];
        note.write_body(200, &mut body);
        note.write_due(&mut due);
        note.write_id(&mut id);
        let message = consumer.poll(PATIENCE).unwrap().unwrap();
        assert_eq!(message.payload(), Some(&body[..]));
        let headers = message.headers().unwrap().iter().map(|header| (header.key, header.value.unwrap()));
        assert!(headers.eq([("pheme-deliver-at", &due[..]), ("pheme-id", &id[..])]));
    }
}
