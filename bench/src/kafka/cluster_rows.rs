//! The suite's rows for three local nodes that keep three copies.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::reader::verify;
use super::rows::{FILL, on_pheme};
use super::target::Verify;
use super::topic::{Admin, Topic};
use super::writer::Writer;
use super::{Target, Workload};
use crate::cluster::Cluster;
use crate::measure::{BUCKET, Figures, Timeline, milliseconds, throughput};
use crate::plot;
use crate::report::{Comparison, Runs};
use crate::suite::{Row, Suite};

pub(crate) const CLUSTER_ROWS: &[Row] = &[
    Row {
        name: "failover",
        about: "a leader is killed, or stopped, under 20,000 records a second",
        run: failover,
    },
    Row {
        name: "produce-replicated",
        about: "100 B records, linger 5 ms, on three nodes",
        run: |suite| {
            let on_three = |cluster: &mut Cluster| Workload::parse(FULL_LOAD)?.run(&target(cluster));
            suite.in_turn(|| suite.with_cluster(NODES, on_three), "one-node", || on_pheme(suite, FULL_LOAD))
        },
    },
    Row {
        name: "catch-up",
        about: "a third node copies everything under 20,000 records a second",
        run: |suite| suite.alone(|| suite.with_cluster(NODES - 1, |cluster| catch_up(suite, cluster))),
    },
];

pub(crate) const LONG_ROWS: &[Row] = &[Row {
    name: "steady",
    about: "elections at full load with no failure",
    run: |suite| {
        let figures = suite.with_cluster(NODES, |cluster| steady(suite, cluster))?;
        Ok(Comparison { pheme: Runs(vec![figures]), yardsticks: Vec::new() })
    },
}];

const NODES: usize = 3;
const FULL_LOAD: &str = "produce";
/// Changes partition with each record, so that a partition without acknowledgements is never an idle one.
const EVEN_LOAD: &str = "produce --burst 1";
const EVEN_RATE_PER_S: f64 = 20_000.0;
const WARM_UP: Duration = Duration::from_secs(1);
const SIGNAL_AT: Duration = Duration::from_secs(1);
const FAILOVER_SPAN: Duration = Duration::from_secs(5);
/// A bucket with less than this share of the offered load counts as degraded.
const DEGRADED_SHARE: f64 = 0.8;
/// 32 MiB a partition.
const RETENTION: [(&str, &str); 2] = [("retention.bytes", "33554432"), ("segment.bytes", "33554432")];

fn target(cluster: &Cluster) -> Target {
    let (addresses, pid): (Vec<_>, _) =
        cluster.servers.iter().map(|server| (server.address.as_str(), server.id())).unzip();
    Target { pid, ..Target::at(&addresses.join(",")) }
}

/// A new topic, and a writer to it that has the record settings of `workload`.
fn new_writer(target: &Target, workload: &str, settings: &[(&str, &str)]) -> Result<(Topic, Writer)> {
    let workload = Workload::parse(workload)?;
    let topic = Admin::connect(target)?.create_with(workload.records().partitions, settings)?;
    let writer = Writer::connect(target, &topic, workload.records(), 0)?;
    Ok((topic, writer))
}

fn warm_even_writer(target: &Target) -> Result<(Topic, Writer)> {
    let (topic, mut writer) = new_writer(target, EVEN_LOAD, &[])?;
    // librdkafka looks for a lost leader once a second. A fixed warm-up would always meet that timer
    // in the same phase.
    let warm_up = WARM_UP + Duration::from_secs_f64(fastrand::f64());
    writer.stream_timed(Some(EVEN_RATE_PER_S), |elapsed| Ok(elapsed < warm_up))?;
    Ok((topic, writer))
}

fn failover(suite: &Suite) -> Result<Comparison> {
    let (mut kills, mut stops) = (Vec::new(), Vec::new());
    let comparison = suite.alone(|| {
        let run = |signal| suite.with_cluster(NODES, |cluster| lose_leader(cluster, signal)).context(signal);
        let (kill, stop) = (kills.push_mut(run(Signal::SIGKILL)?), stops.push_mut(run(Signal::SIGTERM)?));
        Ok(vec![
            ("sigkill_longest_gap_ms", milliseconds(kill.longest_gap)),
            ("sigkill_degraded_ms", degraded_ms(kill)),
            ("sigterm_longest_gap_ms", milliseconds(stop.longest_gap)),
            ("sigterm_degraded_ms", degraded_ms(stop)),
        ])
    })?;
    if let Some(path) = &suite.plot {
        let median = |mut runs: Vec<Timeline>| {
            runs.sort_by_key(|run| run.longest_gap);
            runs[runs.len() / 2].goodput(FAILOVER_SPAN)
        };
        let chart = plot::goodput(
            [("kill -9", median(kills)), ("SIGTERM", median(stops))],
            EVEN_RATE_PER_S,
            SIGNAL_AT,
        );
        std::fs::write(path, chart).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(comparison)
}

fn lose_leader(cluster: &Cluster, signal: Signal) -> Result<Timeline> {
    let target = target(cluster);
    let (topic, mut writer) = warm_even_writer(&target)?;
    let mut leader = Some(cluster.busiest_leader()?);
    let timeline = writer.stream_timed(Some(EVEN_RATE_PER_S), |elapsed| {
        if let Some(leader) = leader.take_if(|_| elapsed >= SIGNAL_AT) {
            leader.signal(signal)?;
        }
        Ok(elapsed < FAILOVER_SPAN)
    })?;
    verify(&target, &topic, &writer.ledger())?;
    Ok(timeline)
}

fn degraded_ms(timeline: &Timeline) -> f64 {
    let rates = timeline.goodput(FAILOVER_SPAN);
    rates.iter().filter(|&&rate| rate < DEGRADED_SHARE * EVEN_RATE_PER_S).count() as f64
        * milliseconds(BUCKET)
}

fn catch_up(suite: &Suite, cluster: &mut Cluster) -> Result<Figures> {
    let target = target(cluster);
    let (stored, mut filler) = new_writer(&target, FILL, &[])?;
    let record_bytes = filler.ledger().record_bytes as u64;
    let records = (u64::from(suite.megabytes) * 1_000_000).div_ceil(record_bytes);
    filler.write(records)?;
    let (live, mut writer) = warm_even_writer(&target)?;

    let (elapsed, timeline) = std::thread::scope(|scope| {
        let joining = scope.spawn(|| {
            let started = Instant::now();
            cluster.grow().and_then(|()| cluster.wait_until_settled()).map(|()| started.elapsed())
        });
        let timeline = writer.stream_timed(Some(EVEN_RATE_PER_S), |_| Ok(!joining.is_finished()));
        anyhow::Ok((joining.join().unwrap_or_else(|panic| resume_unwind(panic))?, timeline?))
    })?;

    // The new node then leads its share of the partitions, and those are read from its copies.
    cluster.wait_until_balanced()?;
    verify(&target, &stored, &filler.ledger())?;
    verify(&target, &live, &writer.ledger())?;
    Ok(vec![
        ("elapsed_ms", milliseconds(elapsed)),
        throughput(records * record_bytes, elapsed),
        ("longest_gap_ms", milliseconds(timeline.longest_gap)),
    ])
}

fn steady(suite: &Suite, cluster: &Cluster) -> Result<Figures> {
    let target = Target { verify: Verify::Tail, ..target(cluster) };
    let (topic, mut writer) = new_writer(&target, FULL_LOAD, &RETENTION)?;
    let span = Duration::from_mins(suite.minutes.into());
    let terms_before = cluster.terms()?;
    let timeline = writer.stream_timed(None, |elapsed| Ok(elapsed < span))?;
    let elections = cluster.terms()? - terms_before;
    verify(&target, &topic, &writer.ledger())?;
    Ok(vec![
        ("elections", elections as f64),
        ("messages_per_s", timeline.records() as f64 / span.as_secs_f64()),
        ("longest_gap_ms", milliseconds(timeline.longest_gap)),
    ])
}
