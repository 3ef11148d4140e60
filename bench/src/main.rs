//! Drives a message broker by address, checks what arrives and reports what it cost.
//!
//! [`kafka`] holds one protocol's client, workloads and suite rows. Everything else is for any
//! protocol: [`record`] and [`check`] make and verify content, [`measure`] takes the figures,
//! [`suite`] runs a [`server`] or a [`cluster`] in turn with a yardstick, and [`report`] and [`plot`] show
//! the results.

mod check;
mod cluster;
mod interrupt;
mod kafka;
mod limits;
mod loopback;
mod measure;
mod plot;
mod record;
mod report;
mod server;
mod suite;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::report::Format;

/// Benchmarks Pheme, and any peer that speaks the same protocols, by address.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Print JSON instead of tables.
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run one Kafka workload against a running server.
    Kafka {
        #[command(flatten)]
        target: kafka::Target,
        #[command(subcommand)]
        workload: kafka::Workload,
    },
    /// Serve librdkafka's in-memory mock broker, and print its address and process id.
    Mock(kafka::Mock),
    /// Start Pheme and its yardsticks, run every row on them in turn, and compare.
    Suite(suite::Suite),
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let format = if arguments.json { Format::Json } else { Format::Table };
    interrupt::install()?;
    match arguments.command {
        Command::Kafka { target, workload } => {
            println!("{}", format.figures(&workload.run(&target)?));
            Ok(())
        }
        Command::Mock(mock) => mock.serve(),
        Command::Suite(suite) => {
            suite.run(&[kafka::ROWS, kafka::CLUSTER_ROWS].concat(), kafka::LONG_ROWS, format)
        }
    }
}
