//! The yardstick: librdkafka's mock broker, which parses requests and keeps a few megabytes of each
//! partition in memory, and does next to nothing else.

use anyhow::{Context, Result, ensure};
use clap::Args;
use rdkafka::mocking::MockCluster;

use crate::interrupt;
use crate::limits::POLL_INTERVAL;

#[derive(Args)]
pub(crate) struct Mock {
    /// A topic to make, since the mock does not answer CreateTopics. May be repeated.
    #[arg(long = "topic", value_name = "NAME:PARTITIONS", value_parser = parse_topic)]
    topics: Vec<(String, i32)>,
}

impl Mock {
    pub(crate) fn serve(&self) -> Result<()> {
        let cluster = MockCluster::new(1)?;
        for (name, partitions) in &self.topics {
            cluster.create_topic(name, *partitions, 1)?;
        }
        println!("{} {}", cluster.bootstrap_servers(), std::process::id());
        while interrupt::check().is_ok() {
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

fn parse_topic(text: &str) -> Result<(String, i32)> {
    let (name, partitions) = text.split_once(':').context("expected NAME:PARTITIONS")?;
    let partitions = partitions.parse()?;
    ensure!(partitions > 0, "a topic needs at least one partition");
    Ok((name.to_owned(), partitions))
}
