//! `pheme cluster`: an operator's commands, which go through a node's admin API.

pub(super) mod changes;
mod local;
mod status;

use std::time::Duration;

use clap::{Args, Subcommand};
use pheme_client::{Address, Client};

use super::{CommandError, Target, output};
use crate::failure::Failure;

pub(super) const EXAMPLES: &str = "Examples:
  pheme cluster local --nodes 3
  pheme cluster status --server 10.0.0.1:8080,10.0.0.2:8080
  pheme cluster add 10.0.0.3:7070
  pheme cluster remove node3";

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Show the nodes, and each shard's leader, copies and lag
    Status(Target),
    /// Have a fresh node join
    Add {
        /// The fresh node's HTTP address or peer address
        node: Address,
        #[command(flatten)]
        target: Target,
    },
    /// Move a node's copies to the others, or drop a dead one, and wait until it is gone
    Remove(OneNode),
    /// Move a node's leaders to the others and keep them off, for when clients cannot reach it; it keeps its
    /// copies
    Drain(OneNode),
    /// Let a drained node lead again
    Undrain(OneNode),
    /// Let one node of two go on without the other, which must be down
    Takeover(Target),
    /// Run a cluster on this machine, to try things on, until Ctrl-C
    Local(local::Options),
}

#[derive(Debug, Args)]
pub(crate) struct OneNode {
    /// The node's id, name or peer address
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: String,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Status(target) => show(&target).await?,
        Command::Add { node, target } => add(&target, &node).await?,
        Command::Remove(OneNode { node, target }) => remove(&target, &node).await?,
        Command::Drain(which) => set_drained(&which, true).await?,
        Command::Undrain(which) => set_drained(&which, false).await?,
        Command::Takeover(target) => take_over(&target).await?,
        Command::Local(options) => local::run(&options).await?,
    }
    Ok(())
}

/// An operator wants to hear at once that a node cannot serve.
async fn impatient_client(target: &Target) -> Result<Client, CommandError> {
    Ok(target.client().await?.with_patience(Duration::ZERO))
}

async fn show(target: &Target) -> Result<(), CommandError> {
    let status = impatient_client(target).await?.cluster().await?;
    output::print(target, &status, &status::describe(&status));
    status.problem.map_or(Ok(()), |problem| Err(CommandError::Unavailable(problem)))
}

async fn add(target: &Target, node: &Address) -> Result<(), CommandError> {
    let (added, is_new) = changes::add(&impatient_client(target).await?, node).await?;
    let outcome =
        if is_new { "has joined; copies move to it in the background" } else { "was a member already" };
    output::print(target, &added, &format!("node {} {outcome}", added.node));
    Ok(())
}

async fn remove(target: &Target, which: &str) -> Result<(), CommandError> {
    let removed = changes::remove(&impatient_client(target).await?, which, output::note).await?;
    output::print(target, &removed, &format!("node {} is removed", removed.node));
    Ok(())
}

async fn set_drained(OneNode { node, target }: &OneNode, is_drained: bool) -> Result<(), CommandError> {
    let changed = impatient_client(target).await?.set_drained(node, is_drained).await?;
    let outcome =
        if is_drained { "is drained; its leaders move in the background" } else { "may lead again" };
    output::print(target, &changed, &format!("node {} {outcome}", changed.node));
    Ok(())
}

async fn take_over(target: &Target) -> Result<(), CommandError> {
    let left_behind = changes::take_over(&impatient_client(target).await?).await?;
    let outcome = format!(
        "serving without node {}; writes have one copy until it or another node joins",
        left_behind.node
    );
    output::print(target, &left_behind, &outcome);
    Ok(())
}
