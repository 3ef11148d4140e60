//! `pheme queue` and `pheme work`.

mod admin;
mod work;

use clap::{Args, Subcommand};
use pheme_client::{Client, WorkQueue};

use super::CommandError;

/// Each variant is a command of `pheme` itself.
#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run a command for each message of a work queue
    Work(work::Options),
    /// Look at work queues, set them up, and send dead messages back
    Queue(admin::Options),
}

#[derive(Debug, Args)]
struct Names {
    /// The topic's name
    topic: String,
    /// The queue's name. Each queue of a topic gets every message
    #[arg(long, short, value_name = "NAME", default_value = "default")]
    queue: String,
}

impl Names {
    fn open(&self, client: &Client) -> WorkQueue {
        client.queue(&self.topic, &self.queue)
    }
}

pub(super) async fn run(command: Command) -> Result<(), CommandError> {
    match command {
        Command::Work(options) => work::run(options).await,
        Command::Queue(options) => admin::run(options).await,
    }
}
