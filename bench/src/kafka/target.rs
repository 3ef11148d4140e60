//! The server under test, and how to treat it.

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use rdkafka::ClientConfig;

use crate::check::Coverage;
use crate::measure::Processes;

#[derive(Args)]
pub(crate) struct Target {
    /// The server's Kafka listener.
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) address: String,
    /// The server's process, or each node's, to report CPU time and memory.
    #[arg(long, global = true, value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pub(super) pid: Vec<u32>,
    /// Use this empty topic, instead of creating one and deleting it afterwards.
    #[arg(long, global = true)]
    pub(super) topic: Option<String>,
    /// How much to read back and check after the measurement.
    #[arg(long, global = true, value_enum, default_value_t = Verify::All)]
    pub(super) verify: Verify,
    /// Override a librdkafka setting.
    #[arg(short = 'X', global = true, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub(super) settings: Vec<(String, String)>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Verify {
    /// Every record.
    All,
    /// Each partition's length and last records, for the mock, which drops older ones.
    Tail,
    /// Nothing, to keep reads out of a profile. Acknowledgements are still counted.
    None,
}

impl Verify {
    pub(super) fn coverage(self) -> Option<Coverage> {
        match self {
            Self::All => Some(Coverage::All),
            Self::Tail => Some(Coverage::Tail),
            Self::None => None,
        }
    }
}

impl Target {
    pub(super) fn at(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            pid: Vec::new(),
            topic: None,
            verify: Verify::All,
            settings: Vec::new(),
        }
    }

    pub(super) fn process(&self) -> Option<Processes> {
        (!self.pid.is_empty()).then(|| Processes::new(&self.pid))
    }

    /// The settings of every client, then `own`, then the user's.
    pub(super) fn config(&self, own: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", self.address.as_str()),
            ("socket.nagle.disable", "true"),
            ("allow.auto.create.topics", "false"),
            // Otherwise the client pauses between its first connection and its second.
            ("enable.sparse.connections", "false"),
        ];
        let own = common.iter().chain(own).map(|&(name, value)| (name.to_owned(), value.to_owned()));
        own.chain(self.settings.iter().cloned()).collect()
    }
}

fn parse_setting(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
