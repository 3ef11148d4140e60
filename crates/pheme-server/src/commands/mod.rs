//! The commands that are clients of a running cluster.

mod accounts;
mod cluster;
mod completions;
mod consume;
mod credentials;
mod ending;
mod error;
mod groups;
mod limits;
mod lines;
mod mqtt;
mod output;
mod produce;
mod queues;
mod schedule;
mod shell;
mod target;
mod topics;
mod values;

use clap::Subcommand;

pub(crate) use self::error::CommandError;
use self::target::Target;
use crate::failure::Failure;

#[derive(Debug, Subcommand)]
pub(crate) enum ClientCommand {
    /// Publish messages from standard input or a file
    Produce(produce::Options),
    /// Print a topic's messages
    Consume(consume::Options),
    #[command(flatten)]
    Mqtt(mqtt::Command),
    /// Publish and subscribe interactively, as a named client
    Shell(shell::Options),
    /// List, show, create and delete topics
    Topic(topics::Options),
    #[command(flatten)]
    Groups(groups::Command),
    #[command(flatten)]
    Queues(queues::Command),
    #[command(flatten)]
    Schedule(schedule::Command),
    #[command(flatten)]
    Accounts(accounts::Command),
    /// Look at a cluster, change its nodes, or run one on this machine
    #[command(subcommand, after_help = cluster::EXAMPLES)]
    Cluster(cluster::Command),
    /// Print the script that completes these commands in bash, zsh, fish and others
    Completions(completions::Options),
}

pub(crate) async fn run(command: ClientCommand) -> Result<(), Failure> {
    match command {
        ClientCommand::Produce(options) => produce::run(options).await?,
        ClientCommand::Consume(options) => consume::run(options).await?,
        ClientCommand::Mqtt(command) => mqtt::run(command).await?,
        ClientCommand::Shell(options) => shell::run(options).await?,
        ClientCommand::Topic(options) => topics::run(options).await?,
        ClientCommand::Groups(command) => groups::run(command).await?,
        ClientCommand::Queues(command) => queues::run(command).await?,
        ClientCommand::Schedule(command) => schedule::run(command).await?,
        ClientCommand::Accounts(command) => accounts::run(command).await?,
        ClientCommand::Cluster(command) => cluster::run(command).await?,
        ClientCommand::Completions(options) => completions::run(&options),
    }
    Ok(())
}
