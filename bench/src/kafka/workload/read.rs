//! Reading a stored topic from its start.

use std::time::Instant;

use anyhow::Result;
use clap::{Args, value_parser};

use crate::check::Coverage;
use crate::kafka::Target;
use crate::kafka::reader::Reader;
use crate::kafka::topic::Topic;
use crate::kafka::writer::{Records, Writer};
use crate::measure::{Figures, Meter, throughput};

#[derive(Args)]
pub(crate) struct Read {
    #[command(flatten)]
    pub(super) records: Records,
    /// How many records the topic is filled with.
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// How many times it is read, after a first pass that is reported apart.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    passes: u32,
}

impl Read {
    pub(super) fn run(&self, target: &Target, topic: &Topic) -> Result<Figures> {
        let mut writer = Writer::connect(target, topic, &self.records, 0)?;
        writer.write(self.count)?;
        let ledger = writer.ledger();
        let coverage = target.verify.coverage().unwrap_or(Coverage::All);
        let mut reader = Reader::bulk(target, topic)?;

        // The first pass is the warm-up. It may find the data on disk where later ones find it cached.
        let started = Instant::now();
        let records = reader.read_to_end(&ledger, coverage)?;
        let (_, first_pass) = throughput(records * ledger.record_bytes as u64, started.elapsed());

        let meter = Meter::start(target.process())?;
        let records = (0..self.passes).map(|_| reader.read_to_end(&ledger, coverage)).sum::<Result<u64>>()?;
        let mut figures = meter.finish(records, ledger.record_bytes)?;
        figures.push(("first_pass_payload_mb_per_s", first_pass));
        Ok(figures)
    }
}
