//! Drives a message broker by address, checks what arrives and reports what it cost.
//!
//! [`kafka`], [`http`], [`mqtt`] and [`delay`] each hold a family of workloads and its suite rows. Everything else is
//! for any of them: [`socket`] is a bare client, [`record`] and [`check`] make and verify ordered binary
//! content and [`note`] timed text, [`measure`] takes the figures, [`suite`] runs a [`server`] or a [`cluster`]
//! in turn with a yardstick, and [`report`] and [`plot`] show the results.

mod check;
mod cluster;
mod command_line;
mod delay;
mod http;
mod interrupt;
mod kafka;
mod limits;
mod loopback;
mod measure;
mod mqtt;
mod note;
mod plot;
mod record;
mod report;
mod server;
mod socket;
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
    /// Run one HTTP workload against a running Pheme.
    Http {
        #[command(flatten)]
        target: http::Target,
        #[command(subcommand)]
        workload: http::Workload,
    },
    /// Run one MQTT workload against a running broker.
    Mqtt {
        #[command(flatten)]
        target: mqtt::Target,
        #[command(subcommand)]
        workload: mqtt::Workload,
    },
    /// Run one workload of delayed messages against a running Pheme or Redis.
    Delay {
        #[command(flatten)]
        target: delay::Target,
        #[command(subcommand)]
        workload: delay::Workload,
    },
    /// Add to and get from a `TimeDelayQueue` in this process.
    Queue(delay::InProcess),
    /// Serve librdkafka's in-memory mock broker, and print its address and process id.
    Mock(kafka::Mock),
    /// Start Pheme and its yardsticks, run every row on them in turn, and compare.
    Suite(suite::Suite),
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let format = if arguments.json { Format::Json } else { Format::Table };
    interrupt::install()?;
    let figures = match arguments.command {
        Command::Kafka { target, workload } => workload.run(&target),
        Command::Http { target, workload } => workload.run(&target),
        Command::Mqtt { target, workload } => workload.run(&target),
        Command::Delay { target, workload } => target.run(&workload),
        Command::Queue(workload) => workload.run(),
        Command::Mock(mock) => return mock.serve(),
        Command::Suite(suite) => {
            let rows = [kafka::ROWS, kafka::CLUSTER_ROWS, http::ROWS, mqtt::ROWS, delay::ROWS].concat();
            return suite.run(&rows, &[kafka::LONG_ROWS, delay::LONG_ROWS].concat(), format);
        }
    };
    println!("{}", format.figures(&figures?));
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_has_no_clashes() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
