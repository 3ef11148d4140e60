//! The time from asking for a topic until each of its partitions has acknowledged a write.

use anyhow::Result;
use clap::Args;

use crate::kafka::Target;
use crate::kafka::reader::verify;
use crate::kafka::topic::{Admin, Topic};
use crate::kafka::writer::{Records, Writer};
use crate::measure::{Figures, Meter};

#[derive(Args)]
pub(crate) struct NewPartitions {
    #[command(flatten)]
    pub(super) records: Records,
}

impl NewPartitions {
    pub(super) fn run(&self, target: &Target, warm_up_topic: &Topic, admin: &Admin) -> Result<Figures> {
        let count = u64::from(self.records.partitions).saturating_mul(self.records.burst);
        let mut writer = Writer::connect(target, warm_up_topic, &self.records, 0)?;
        writer.write(count)?;

        let meter = Meter::start(target.process())?;
        let topic = admin.create(self.records.partitions)?;
        let measure = || {
            writer.switch_to(&topic)?;
            writer.write(count)?;
            let figures = meter.finish(count, self.records.record_bytes)?;
            verify(target, &topic, &writer.ledger())?;
            Ok(figures)
        };
        let figures = measure();
        admin.release(&topic);
        figures
    }
}
