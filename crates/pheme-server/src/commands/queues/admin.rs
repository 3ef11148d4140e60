//! `pheme queue`.

use std::time::Duration;

use clap::{Args, Subcommand, value_parser};
use pheme_client::WorkQueue;
use pheme_client::api::queues::{
    DeadChoice, DeadMessage, DeadPage, DeadPlace, DeadQuery, Queue, QueueChange, QueueList, QueueSettings,
};
use pheme_client::api::reading::Edge;
use serde_json::json;

use super::Names;
use crate::commands::output::{self, counted, harmless, table};
use crate::commands::values::duration_ms;
use crate::commands::{CommandError, Target};

/// The most dead messages that one request asks for.
const PAGE_MESSAGES: u32 = 1000;
/// A table shows this much of a value or a reason.
const CELL_CHARACTERS: usize = 60;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  pheme queue list emails
  pheme queue set emails --lease 2m --max-attempts 3 --dead-letter-topic emails.failed
  pheme queue show emails --queue audit
  pheme queue dead emails
  pheme queue retry emails 0:17 0:42
  pheme queue retry emails --all")]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List a topic's queues with their counts
    List {
        /// The topic's name
        topic: String,
    },
    /// Show a queue's counts and settings
    Show(Names),
    /// Change a queue's settings, making the queue if need be
    Set {
        #[command(flatten)]
        names: Names,
        #[command(flatten)]
        settings: SettingFlags,
    },
    /// Delete a queue with its progress
    Delete(Names),
    /// List the messages that are out of attempts
    Dead {
        #[command(flatten)]
        names: Names,
        /// The most to list
        #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },
    /// Send dead messages back to their queue
    Retry(Choice),
    /// Have a queue forget dead messages
    Discard(Choice),
}

#[derive(Debug, Args)]
struct SettingFlags {
    /// How long a worker has a message [at first: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration_ms)]
    lease: Option<u64>,
    /// How many attempts a message gets, or 0 for any number [at first: 5]
    #[arg(long, value_name = "COUNT")]
    max_attempts: Option<u32>,
    /// The pause after a first failure, which then doubles [at first: 1s]
    #[arg(long, value_name = "DURATION", value_parser = duration_ms)]
    backoff: Option<u64>,
    /// The longest that pause gets [at first: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration_ms)]
    max_backoff: Option<u64>,
    /// Where dead messages go [at first: TOPIC.QUEUE.dead]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
    /// Keep dead messages in the queue
    #[arg(long, conflicts_with = "dead_letter_topic")]
    no_dead_letter_topic: bool,
    /// If this makes the queue, leave out the messages that the topic has already
    #[arg(long)]
    from_latest: bool,
}

impl From<SettingFlags> for QueueChange {
    fn from(flags: SettingFlags) -> Self {
        Self {
            lease_ms: flags.lease,
            max_attempts: flags.max_attempts,
            backoff_ms: flags.backoff,
            max_backoff_ms: flags.max_backoff,
            dead_letter_topic: flags
                .dead_letter_topic
                .map(Some)
                .or(flags.no_dead_letter_topic.then_some(None)),
            from: flags.from_latest.then_some(Edge::Latest),
        }
    }
}

#[derive(Debug, Args)]
struct Choice {
    #[command(flatten)]
    names: Names,
    /// The messages, as `pheme queue dead` shows them
    #[arg(value_name = "PARTITION:OFFSET", value_parser = place, required_unless_present = "all")]
    messages: Vec<DeadPlace>,
    /// Every dead message
    #[arg(long, conflicts_with = "messages")]
    all: bool,
}

impl From<Choice> for DeadChoice {
    fn from(Choice { messages, all, .. }: Choice) -> Self {
        Self { messages: (!all).then_some(messages), all }
    }
}

fn place(text: &str) -> Result<DeadPlace, &'static str> {
    let read = |(partition, offset): (&str, &str)| {
        Some(DeadPlace { partition: partition.parse().ok()?, offset: offset.parse().ok()? })
    };
    text.split_once(':').and_then(read).ok_or("write PARTITION:OFFSET, such as 0:17")
}

pub(super) async fn run(Options { action, target }: Options) -> Result<(), CommandError> {
    let client = target.client().await?;
    match action {
        Action::List { topic } => {
            let queues = client.queues(&topic).await?;
            let text = counts_table(&queues);
            output::print(&target, &QueueList { queues }, &text);
        }
        Action::Show(names) => {
            let queue = names.open(&client).status().await?;
            let text = format!(
                "{}\n\n{}",
                counts_table(std::slice::from_ref(&queue)),
                settings_table(&queue.settings)
            );
            output::print(&target, &queue, &text);
        }
        Action::Set { names, settings } => {
            let settings = names.open(&client).set(&settings.into()).await?;
            output::print(&target, &settings, &settings_table(&settings));
        }
        Action::Delete(names) => {
            names.open(&client).delete().await?;
            let text = harmless(&format!("queue {} of topic {} is deleted", names.queue, names.topic));
            output::print(&target, &json!({ "name": names.queue, "is_deleted": true }), &text);
        }
        Action::Dead { names, limit } => {
            let page = dead(&names.open(&client), limit).await?;
            let text = table(["MESSAGE", "ATTEMPTS", "REASON", "VALUE"], page.messages.iter().map(dead_row));
            output::print(&target, &page, &text);
            if page.cursor.is_some() {
                output::note("there are more; raise --limit to see them");
            }
        }
        Action::Retry(choice) => {
            let done = choice.names.open(&client).retry_dead(&choice.into()).await?;
            output::print(&target, &done, &format!("{} sent back", counted(done.count, "dead message")));
        }
        Action::Discard(choice) => {
            let done = choice.names.open(&client).discard_dead(&choice.into()).await?;
            output::print(&target, &done, &format!("{} discarded", counted(done.count, "dead message")));
        }
    }
    Ok(())
}

async fn dead(queue: &WorkQueue, limit: u32) -> Result<DeadPage, CommandError> {
    let mut all = DeadPage { messages: Vec::new(), cursor: None };
    loop {
        let wanted = (limit - all.messages.len() as u32).min(PAGE_MESSAGES);
        let page = queue.dead(&DeadQuery { limit: Some(wanted), cursor: all.cursor }).await?;
        all.messages.extend(page.messages);
        all.cursor = page.cursor;
        if all.cursor.is_none() || all.messages.len() >= limit as usize {
            return Ok(all);
        }
    }
}

fn counts_table(queues: &[Queue]) -> String {
    let row = |queue: &Queue| {
        let [ready, leased, waiting, dead] =
            [queue.ready, queue.leased, queue.waiting, queue.dead].map(|count| count.to_string());
        [queue.name.clone(), ready, leased, waiting, dead]
    };
    table(["QUEUE", "READY", "LEASED", "WAITING", "DEAD"], queues.iter().map(row))
}

fn settings_table(settings: &QueueSettings) -> String {
    let duration = |ms| humantime::format_duration(Duration::from_millis(ms)).to_string();
    let rows = [
        ("lease", duration(settings.lease_ms)),
        ("max-attempts", settings.max_attempts.to_string()),
        ("backoff", duration(settings.backoff_ms)),
        ("max-backoff", duration(settings.max_backoff_ms)),
        ("dead-letter-topic", settings.dead_letter_topic.clone().unwrap_or_default()),
    ];
    table(["SETTING", "VALUE"], rows.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

fn dead_row(DeadMessage { message, .. }: &DeadMessage) -> [String; 4] {
    let cell = |bytes: Option<&[u8]>| {
        String::from_utf8_lossy(bytes.unwrap_or_default()).chars().take(CELL_CHARACTERS).collect()
    };
    let header = |name: &str| {
        cell(
            message
                .headers
                .iter()
                .rfind(|header| header.name == name)
                .and_then(|header| header.value.as_deref()),
        )
    };
    [
        format!("{}:{}", message.partition, message.offset),
        header("pheme-dead-attempts"),
        header("pheme-dead-reason"),
        cell(message.value.as_deref()),
    ]
}
