//! Lets suite rows and tests name a workload as a user would.

use anyhow::Result;
use clap::{Arg, Command, Subcommand};

/// Gives a shared option another default in one workload.
pub(crate) fn default(value: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |argument| argument.default_value(value)
}

/// The workload that a command line such as `produce --partitions 3` stands for.
pub(crate) fn parse<W: Subcommand>(line: &str) -> Result<W> {
    let command = W::augment_subcommands(Command::new("workload").no_binary_name(true));
    Ok(W::from_arg_matches(&command.try_get_matches_from(line.split_whitespace())?)?)
}
