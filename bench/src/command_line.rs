//! Lets suite rows and tests name a workload as a user would.

use anyhow::Result;
use clap::{Command, Subcommand};

/// The workload that a command line such as `produce --partitions 3` stands for.
pub(crate) fn parse<W: Subcommand>(line: &str) -> Result<W> {
    let command = W::augment_subcommands(Command::new("workload").no_binary_name(true));
    Ok(W::from_arg_matches(&command.try_get_matches_from(line.split_whitespace())?)?)
}
