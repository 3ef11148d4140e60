//! The workloads. In each, every delivery is checked as it comes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Subcommand, value_parser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::Target;
use super::fleet::{Fleet, Plan};
use crate::command_line::default;
use crate::limits::QUIET_AFTER;
use crate::measure::{Extent, Figures, Meter, percentiles, settled_memory_bytes};

#[derive(Subcommand)]
pub(crate) enum Workload {
    /// Publish as fast as the windows allow. A message in the figures is one delivery.
    Flow {
        #[command(flatten)]
        plan: Plan,
        #[command(flatten)]
        extent: Extent,
    },
    /// Time each message of one publisher from when it is due to be sent until a subscriber has it.
    #[command(mut_arg("in_flight", default("1024")))]
    Latency {
        #[command(flatten)]
        plan: Plan,
        #[command(flatten)]
        extent: Extent,
        /// Messages a second.
        #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
        rate: u32,
    },
    /// Connect subscribers, each to a topic of its own, and report the memory that each takes. This needs --pid.
    #[command(mut_arg("subscribers", default("10000")))]
    Idle(Plan),
    /// Publish at QoS 1 to persistent subscribers that are away, and then let them catch up.
    #[command(mut_arg("in_flight", default("256")))]
    Offline {
        #[command(flatten)]
        plan: Plan,
        /// How many messages are published.
        #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
        count: u64,
        /// How long the subscribers stay away after the last, so that it is no longer recent traffic.
        #[arg(long, default_value_t = 2500)]
        away_ms: u64,
    },
}

impl Workload {
    pub(crate) fn run(&self, target: &Target) -> Result<Figures> {
        allow_many_files()?;
        match *self {
            Self::Flow { plan, extent } => with_fleet(target, plan, |fleet| {
                fleet.subscribe()?;
                fleet.stream(extent.warm_up())?;
                let meter = Meter::start(target.process())?;
                let sent = fleet.stream(extent)?;
                meter.finish(sent * fleet.subscribers_per_topic(), plan.payload_bytes)
            }),
            Self::Latency { plan, extent, rate } => with_fleet(target, plan, |fleet| {
                let rate = f64::from(rate);
                fleet.subscribe()?;
                fleet.pace(rate, extent.warm_up().count_at(rate))?;
                let meter = Meter::start(target.process())?;
                let latencies = fleet.pace(rate, extent.count_at(rate))?;
                let mut figures = meter.finish(latencies.len() as u64, plan.payload_bytes)?;
                figures.extend(percentiles(latencies));
                Ok(figures)
            }),
            Self::Idle(plan) => idle(target, Plan { topics: plan.subscribers, ..plan }),
            Self::Offline { plan, count, away_ms } => offline(
                target,
                Plan { qos: 1, persistent: true, ..plan },
                count,
                Duration::from_millis(away_ms),
            ),
        }
    }
}

/// Raises this process's limit as far as it may, for itself and for the servers that it starts.
pub(super) fn allow_many_files() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

fn with_fleet(
    target: &Target,
    plan: Plan,
    work: impl FnOnce(&mut Fleet) -> Result<Figures>,
) -> Result<Figures> {
    let mut fleet = Fleet::new(&target.address, plan)?;
    let figures = work(&mut fleet)?;
    fleet.finish()?;
    Ok(figures)
}

fn idle(target: &Target, plan: Plan) -> Result<Figures> {
    let process = target.process().context("give --pid, so that the broker's memory can be read")?;
    with_fleet(target, plan, |fleet| {
        let (empty, count) = (settled_memory_bytes(&process)?, f64::from(plan.subscribers));
        let started = Instant::now();
        fleet.subscribe()?;
        let mut figures =
            vec![("subscribers", count), ("connects_per_s", count / started.elapsed().as_secs_f64())];
        // Some brokers look over all their clients many times a second, and so are never quiet.
        std::thread::sleep(QUIET_AFTER);
        figures.push(("memory_per_subscriber_bytes", (process.resident_bytes()? - empty) / count));
        figures.extend(process.memory()?);
        fleet.probe()?;
        Ok(figures)
    })
}

fn offline(target: &Target, plan: Plan, count: u64, away: Duration) -> Result<Figures> {
    with_fleet(target, plan, |fleet| {
        fleet.subscribe()?;
        fleet.disconnect_subscribers()?;
        let (meter, deliveries) = (Meter::start(target.process())?, count * fleet.subscribers_per_topic());
        let started = Instant::now();
        fleet.stream(Extent::of(count))?;
        let queueing = started.elapsed();
        std::thread::sleep(away);

        let started = Instant::now();
        fleet.reconnect_subscribers()?;
        let mut figures = vec![
            ("messages", count as f64),
            ("queued_per_s", count as f64 / queueing.as_secs_f64()),
            ("drained_per_s", deliveries as f64 / started.elapsed().as_secs_f64()),
        ];
        figures.extend(meter.finish_costs(deliveries)?);
        Ok(figures)
    })
}
