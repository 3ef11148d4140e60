//! The commands that are clients of a running cluster.

mod accounts;
mod cluster;
mod credentials;
mod error;
mod groups;
mod output;
mod queues;
mod schedule;
mod target;

use clap::Subcommand;

pub(crate) use self::error::CommandError;
use self::target::Target;
use crate::failure::Failure;

#[derive(Debug, Subcommand)]
pub(crate) enum ClientCommand {
    #[command(flatten)]
    Groups(groups::Command),
    #[command(flatten)]
    Queues(queues::Command),
    #[command(flatten)]
    Schedule(schedule::Command),
    #[command(flatten)]
    Accounts(accounts::Command),
    /// Look at a cluster, change its nodes, or run one on this machine
    #[command(subcommand)]
    Cluster(cluster::Command),
}

pub(crate) async fn run(command: ClientCommand) -> Result<(), Failure> {
    match command {
        ClientCommand::Groups(command) => groups::run(command).await?,
        ClientCommand::Queues(command) => queues::run(command).await?,
        ClientCommand::Schedule(command) => schedule::run(command).await?,
        ClientCommand::Accounts(command) => accounts::run(command).await?,
        ClientCommand::Cluster(command) => cluster::run(command).await?,
    }
    Ok(())
}
