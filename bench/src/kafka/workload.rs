//! The workloads. Each warms the server up, measures, and then checks what was stored.

mod latency;
mod new_partitions;
mod produce;
mod read;

use anyhow::Result;
use clap::Subcommand;

use self::latency::Latency;
use self::new_partitions::NewPartitions;
use self::produce::{OneAtATime, Produce};
use self::read::Read;
use super::Target;
use super::topic::Admin;
use super::writer::Records;
use crate::command_line::{self, default};
use crate::measure::Figures;

#[derive(Subcommand)]
pub(crate) enum Workload {
    /// Produce in batches, as fast as the server acknowledges or at a fixed rate.
    #[command(mut_arg("linger_ms", default("5")), mut_arg("burst", default("1000")))]
    Produce(Produce),
    /// Many producers, each waiting for one record's acknowledgement before it sends the next.
    OneAtATime(OneAtATime),
    /// Fill a topic, then read it from the start.
    #[command(mut_arg("linger_ms", default("5")), mut_arg("burst", default("1000")))]
    #[command(mut_arg("record_bytes", default("1024")))]
    Read(Read),
    /// Time each record from when it is due to be sent until a consumer has it.
    Latency(Latency),
    /// Create a topic and write once to each of its partitions.
    #[command(mut_arg("partitions", default("1000")))]
    NewPartitions(NewPartitions),
}

impl Workload {
    pub(crate) fn run(&self, target: &Target) -> Result<Figures> {
        let admin = Admin::connect(target)?;
        let topic = admin.topic(target, self.records().partitions)?;
        let figures = match self {
            Self::Produce(workload) => workload.run(target, &topic),
            Self::OneAtATime(workload) => workload.run(target, &topic),
            Self::Read(workload) => workload.run(target, &topic),
            Self::Latency(workload) => workload.run(target, &topic),
            Self::NewPartitions(workload) => workload.run(target, &topic, &admin),
        };
        admin.release(&topic);
        figures
    }

    pub(super) fn records(&self) -> &Records {
        match self {
            Self::Produce(Produce { records, .. })
            | Self::OneAtATime(OneAtATime { records, .. })
            | Self::Read(Read { records, .. })
            | Self::Latency(Latency { records, .. })
            | Self::NewPartitions(NewPartitions { records }) => records,
        }
    }

    pub(super) fn parse(line: &str) -> Result<Self> {
        command_line::parse(line)
    }
}
