//! Kafka's rows of the suite.

use std::time::Duration;

use anyhow::Result;

use super::reader::verify;
use super::target::Verify;
use super::topic::{Admin, Topic};
use super::writer::Writer;
use super::{Target, Workload};
use crate::check::Ledger;
use crate::loopback;
use crate::measure::{self, Figures, Processes, milliseconds};
use crate::report::Comparison;
use crate::server::Server;
use crate::suite::{Row, Suite};

pub(crate) const ROWS: &[Row] = &[
    Row {
        name: "produce-small",
        about: "100 B records, linger 5 ms",
        run: |suite| against_mock(suite, "produce"),
    },
    Row {
        name: "produce-large",
        about: "1 KiB records, linger 5 ms",
        // The count bounds the disk space used, however fast the machine.
        run: |suite| against_mock(suite, "produce --record-bytes 1024 --seconds 3 --count 6000000"),
    },
    Row {
        name: "produce-wide",
        about: "100 B records over 10,000 partitions, linger 5 ms",
        // With the warm-up, the count makes one burst for every partition.
        run: |suite| against_mock(suite, "produce --partitions 10000 --count 7500000"),
    },
    Row {
        name: "one-at-a-time",
        about: "16 producers, each with one 100 B record in flight",
        run: |suite| against_mock(suite, "one-at-a-time"),
    },
    Row {
        name: "read",
        about: "a gigabyte of 1 KiB records",
        run: |suite| suite.in_turn(|| on_pheme(suite, "read"), "loopback", loopback::run),
    },
    Row {
        name: "latency",
        about: "end to end at 10,000 records a second, linger 0",
        // The mock is no yardstick here: a new record does not wake a waiting fetch.
        run: |suite| suite.alone(|| on_pheme(suite, "latency --seconds 4")),
    },
    Row {
        name: "new-partitions",
        about: "1,000 partitions created and each written once",
        run: |suite| suite.alone(|| on_pheme(suite, "new-partitions")),
    },
    Row { name: "start", about: "from process start to the first acknowledged record", run: start },
    Row {
        name: "restart",
        about: "to the first acknowledged record after SIGKILL, with 10 GB stored",
        run: restart,
    },
    Row { name: "idle", about: "a new server that has stored one record", run: idle },
];

const MOCK_TOPIC: &str = "bench";
const IDLE_SPAN: Duration = Duration::from_secs(3);
const STORED_RECORDS: u64 = 10_000_000;
const RECORDS_BEFORE_KILL: u64 = 1_000_000;

/// A workload whose record settings suit a single write that is being timed.
const PROBE: &str = "one-at-a-time --record-bytes 1024";
/// A workload whose record settings suit filling a disk.
pub(super) const FILL: &str = "produce --record-bytes 1024";

fn target(server: &Server) -> Target {
    Target { pid: vec![server.id()], ..Target::at(&server.address) }
}

fn start_mock(workload: &Workload) -> Result<(Server, Target)> {
    let server =
        Server::from_self(&["mock", "--topic", &format!("{MOCK_TOPIC}:{}", workload.records().partitions)])?;
    let target = Target { topic: Some(MOCK_TOPIC.to_owned()), verify: Verify::Tail, ..target(&server) };
    Ok((server, target))
}

pub(super) fn on_pheme(suite: &Suite, command_line: &str) -> Result<Figures> {
    suite.with_new_pheme(|server| Workload::parse(command_line)?.run(&target(server)))
}

fn against_mock(suite: &Suite, command_line: &str) -> Result<Comparison> {
    let on_mock = || {
        let workload = Workload::parse(command_line)?;
        let (_server, target) = start_mock(&workload)?;
        workload.run(&target)
    };
    suite.in_turn(|| on_pheme(suite, command_line), "mock", on_mock)
}

fn start(suite: &Suite) -> Result<Comparison> {
    let probe = Workload::parse(PROBE)?;
    let on_mock = || {
        let (server, target) = start_mock(&probe)?;
        first_use(&server, &target, &probe)
    };
    suite.in_turn(
        || suite.with_new_pheme(|server| first_use(server, &target(server), &probe)),
        "mock",
        on_mock,
    )
}

fn idle(suite: &Suite) -> Result<Comparison> {
    let probe = Workload::parse(PROBE)?;
    suite.alone(|| {
        suite.with_new_pheme(|server| {
            first_use(server, &target(server), &probe)?;
            measure::idle(Processes::new(&[server.id()]), IDLE_SPAN)
        })
    })
}

/// Fills one store, and for each run kills its server the moment another gigabyte is acknowledged, so
/// that there is always recent work to recover.
fn restart(suite: &Suite) -> Result<Comparison> {
    let (probe, fill) = (Workload::parse(PROBE)?, Workload::parse(FILL)?);
    suite.with_installation(|installation| {
        let (stored, mut stored_ledger) = write_and_kill(installation.start()?, &fill, STORED_RECORDS)?;
        suite.alone(|| {
            let (recent, recent_ledger) = write_and_kill(installation.start()?, &fill, RECORDS_BEFORE_KILL)?;

            let server = installation.start()?;
            let target = target(&server);
            let listening = server.started.elapsed();
            let mut writer =
                Writer::connect(&target, &stored, probe.records(), stored_ledger.counts.len() as u32)?;
            let figures = time_first_record(&server, listening, &mut writer)?;

            stored_ledger.counts.extend(writer.ledger().counts);
            verify(&target, &recent, &recent_ledger)?;
            Admin::connect(&target)?.release(&recent);
            verify(&Target { verify: Verify::Tail, ..target }, &stored, &stored_ledger)?;
            Ok(figures)
        })
    })
}

fn write_and_kill(server: Server, fill: &Workload, count: u64) -> Result<(Topic, Ledger)> {
    let target = target(&server);
    let topic = Admin::connect(&target)?.create(fill.records().partitions)?;
    let mut writer = Writer::connect(&target, &topic, fill.records(), 0)?;
    writer.write(count)?;
    drop(server);
    Ok((topic, writer.ledger()))
}

/// Makes a topic on a server that has just begun to listen, and writes one record to it.
fn first_use(server: &Server, target: &Target, probe: &Workload) -> Result<Figures> {
    let listening = server.started.elapsed();
    // Kept to the end, because closing an admin client takes a tenth of a second.
    let admin = Admin::connect(target)?;
    let topic = admin.topic(target, probe.records().partitions)?;
    let mut writer = Writer::connect(target, &topic, probe.records(), 0)?;
    let figures = time_first_record(server, listening, &mut writer)?;
    verify(target, &topic, &writer.ledger())?;
    Ok(figures)
}

fn time_first_record(server: &Server, listening: Duration, writer: &mut Writer) -> Result<Figures> {
    writer.write(1)?;
    let acknowledged = server.started.elapsed();
    Ok(vec![
        ("listening_ms", milliseconds(listening)),
        ("first_acknowledgement_ms", milliseconds(acknowledged)),
    ])
}
