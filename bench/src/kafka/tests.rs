//! The workloads and their checks, against a mock broker in this process.

use std::time::Duration;

use anyhow::Result;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::reader::Reader;
use super::target::Verify;
use super::topic::Admin;
use super::{Target, Workload};
use crate::check::{Coverage, Fault, Ledger};
use crate::limits::PATIENCE;
use crate::measure::Figures;
use crate::record::Stamp;

const TOPIC: &str = "test";
const RECORD_BYTES: usize = 64;

fn mock() -> (MockCluster<'static, DefaultProducerContext>, Target) {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic(TOPIC, 6, 1).unwrap();
    let target = Target { topic: Some(TOPIC.to_owned()), ..Target::at(&cluster.bootstrap_servers()) };
    (cluster, target)
}

fn run(target: &Target, command_line: &str) -> Result<Figures> {
    Workload::parse(command_line)?.run(target)
}

fn figure(figures: &Figures, name: &str) -> f64 {
    figures.iter().find(|figure| figure.0 == name).unwrap().1
}

fn stamp(sequence: u64) -> Stamp {
    Stamp { producer: 0, lane: 0, sequence }
}

fn record(stamp: Stamp) -> Vec<u8> {
    let mut record = vec![0; RECORD_BYTES];
    stamp.write(&mut record);
    record
}

fn records(sequences: &[u64]) -> Vec<Vec<u8>> {
    sequences.iter().map(|&sequence| record(stamp(sequence))).collect()
}

/// Reads back a partition that holds `stored`, where three records were acknowledged.
fn read_back(stored: &[Vec<u8>], coverage: Coverage) -> Result<u64, Fault> {
    let (_cluster, target) = mock();
    let topic = Admin::connect(&target).unwrap().topic(&target, 1).unwrap();
    let producer: BaseProducer = target.config(&[("max.in.flight", "1")]).create().unwrap();
    for value in stored {
        producer.send(BaseRecord::<(), _>::to(TOPIC).partition(0).payload(value)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    let ledger = Ledger { record_bytes: RECORD_BYTES, counts: vec![vec![3]] };
    let outcome = Reader::bulk(&target, &topic).unwrap().read_to_end(&ledger, coverage);
    outcome.map_err(|error| error.downcast().unwrap())
}

#[test]
fn intact_records_pass() {
    assert_eq!(read_back(&records(&[0, 1, 2]), Coverage::All), Ok(3));
}

#[test]
fn loss_is_noticed_at_the_start_middle_and_end() {
    let lost = |sequences| read_back(&records(sequences), Coverage::All).unwrap_err();
    assert_eq!(lost(&[1, 2]), Fault::Skipped { found: stamp(1), expected: 0 });
    assert_eq!(lost(&[0, 2]), Fault::Skipped { found: stamp(2), expected: 1 });
    assert_eq!(lost(&[0, 1]), Fault::Miscounted { lane: 0, found: 2, acknowledged: 3 });
}

#[test]
fn duplication_is_noticed() {
    let fault = Fault::Repeated { found: stamp(1), expected: 2 };
    assert_eq!(read_back(&records(&[0, 1, 1, 2]), Coverage::All), Err(fault));
}

#[test]
fn disorder_is_noticed() {
    let fault = Fault::Skipped { found: stamp(2), expected: 1 };
    assert_eq!(read_back(&records(&[0, 2, 1]), Coverage::All), Err(fault));
}

#[test]
fn corruption_is_noticed() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |value| value[RECORD_BYTES - 1] ^= 1,
        |value| value.truncate(RECORD_BYTES - 1),
        |value| value.clear(),
        |value| *value = record(Stamp { lane: 1, ..stamp(1) }),
        |value| *value = record(Stamp { producer: 1, ..stamp(1) }),
    ];
    for damage in damages {
        let mut stored = records(&[0, 1, 2]);
        damage(&mut stored[1]);
        assert_eq!(read_back(&stored, Coverage::All), Err(Fault::Corrupt { lane: 0 }));
    }
}

#[test]
fn a_tail_must_end_at_the_last_offset_and_sequence() {
    let fault = |sequences| read_back(&records(sequences), Coverage::Tail).unwrap_err();
    assert_eq!(fault(&[1, 2]), Fault::Miscounted { lane: 0, found: 2, acknowledged: 3 });
    assert_eq!(fault(&[1, 2, 3]), Fault::Miscounted { lane: 0, found: 4, acknowledged: 3 });
}

#[test]
fn a_server_that_drops_old_records_passes_only_the_tail_check() {
    let overflow = "produce --partitions 1 --record-bytes 10000 --count 1000";
    let (_cluster, target) = mock();
    assert!(matches!(
        run(&target, overflow).unwrap_err().downcast().unwrap(),
        Fault::Skipped { expected: 0, .. }
    ));
    let (_cluster, target) = mock();
    run(&Target { verify: Verify::Tail, ..target }, overflow).unwrap();
}

#[test]
fn a_refused_record_fails_the_run() {
    let (cluster, target) = mock();
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED],
    );
    let error = run(&Target { verify: Verify::None, ..target }, "produce --count 10").unwrap_err();
    assert!(error.to_string().contains("not delivered"), "{error}");
}

#[test]
fn workloads_count_only_the_measured_records() {
    for command_line in [
        "produce --count 1000 --producers 3 --burst 7 --compression lz4",
        "produce --count 1000 --rate 100000",
        "one-at-a-time --count 1000",
        "read --count 500 --passes 2",
        "latency --count 1000 --burst 7",
    ] {
        let (_cluster, mut target) = mock();
        target.settings.push(("fetch.wait.max.ms".into(), "1".into()));
        assert_eq!(figure(&run(&target, command_line).unwrap(), "messages"), 1000.0, "{command_line}");
    }
}

#[test]
fn latency_includes_the_time_a_record_waits_to_be_sent() {
    let (cluster, mut target) = mock();
    cluster.broker_round_trip_time(1, Duration::from_millis(10)).unwrap();
    // Twenty records are due within 2 ms, and the client takes one for each round trip.
    for name in ["queue.buffering.max.messages", "fetch.wait.max.ms"] {
        target.settings.push((name.into(), "1".into()));
    }
    let figures = run(&target, "latency --count 20").unwrap();
    assert!(figure(&figures, "latency_max_ms") >= 180.0, "{figures:?}");
}
