//! `pheme cluster`: an operator's commands, which go through a node's admin API.

mod changes;
mod client;
mod local;
mod output;

use clap::{Args, Subcommand};
use pheme_broker::cluster::Unadvertised;

use self::client::Client;
use self::output::harmless;
use crate::failure::Failure;

#[derive(Debug, Subcommand)]
pub(crate) enum ClusterCommand {
    /// Show the nodes, and each shard's leader, copies and lag
    Status(Target),
    /// Have a fresh node join
    Add {
        /// The fresh node's HTTP address or peer address
        #[arg(value_parser = Client::parse)]
        node: Client,
        #[command(flatten)]
        target: Target,
    },
    /// Drain a node, or drop a dead one, and wait until it is gone
    Remove {
        /// The node's id, name or peer address
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        node: String,
        #[command(flatten)]
        target: Target,
    },
    /// Let one node of two go on without the other, which must be down
    Takeover(Target),
    /// Run a cluster on this machine, to try things on, until Ctrl-C
    Local(local::Options),
}

#[derive(Debug, Args)]
pub(crate) struct Target {
    /// The HTTP address of the node to ask
    #[arg(long, value_name = "URL", env = "PHEME_SERVER", default_value = "http://127.0.0.1:8080")]
    #[arg(value_parser = Client::parse)]
    server: Client,

    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

/// Why a command did not do what was asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error("no Pheme node answers HTTP at {address} ({}); start one, or name another with --server", harmless(.reason))]
    NoAnswer { address: String, reason: String },
    #[error("{}", harmless(.0))]
    Refused(String),
    /// The same command may work later.
    #[error("{}", harmless(.0))]
    Unavailable(String),
    #[error("{name} ended before the cluster was up ({how}); its lines above say why")]
    LocalNodeEnded { name: String, how: String },
}

impl From<Unadvertised> for CommandError {
    fn from(error: Unadvertised) -> Self {
        Self::Refused(error.to_string())
    }
}

pub(crate) async fn run(command: ClusterCommand) -> Result<(), Failure> {
    match command {
        ClusterCommand::Status(target) => show(&target).await?,
        ClusterCommand::Add { node, target } => changes::add(&target, &node).await?,
        ClusterCommand::Remove { node, target } => changes::remove(&target, &node).await?,
        ClusterCommand::Takeover(target) => changes::take_over(&target).await?,
        ClusterCommand::Local(options) => local::run(&options).await?,
    }
    Ok(())
}

async fn show(target: &Target) -> Result<(), CommandError> {
    let status = target.server.status().await?;
    output::print(target, &status, &output::describe(&status));
    status.problem.map_or(Ok(()), |problem| Err(CommandError::Unavailable(problem)))
}
