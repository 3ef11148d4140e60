//! The commands for MQTT.

mod publish;
mod routes;
mod subscribe;

use clap::Subcommand;

use super::CommandError;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Publish a message to an MQTT topic
    Pub(publish::Options),
    /// Print the messages of MQTT topics as they come
    Sub(subscribe::Options),
    /// Say which topics hold MQTT's messages
    #[command(subcommand)]
    Mqtt(Area),
}

#[derive(Debug, Subcommand)]
pub(crate) enum Area {
    /// List, set and remove the routes from MQTT filters to topics
    Route(routes::Options),
}

pub(super) async fn run(command: Command) -> Result<(), CommandError> {
    match command {
        Command::Pub(options) => publish::run(options).await,
        Command::Sub(options) => subscribe::run(options).await,
        Command::Mqtt(Area::Route(options)) => routes::run(options).await,
    }
}
