//! `pheme schedule`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use clap::{Args, Subcommand, value_parser};
use jiff::Timestamp;
use pheme_client::api::messages::Header;
use pheme_client::api::schedule::{
    HeldChange, HeldChanges, HeldMessage, HeldPage, HeldQuery, Schedule, ScheduleQuery,
};
use pheme_client::{Client, Due};

use super::output::{self, counted, harmless_bytes, table};
use super::{CommandError, Target, values};

/// The most that the server lists at a time.
const PAGE_MESSAGES: usize = 1000;

/// How much of an id, key or value a listing shows.
const CELL_MAX_BYTES: usize = 48;

/// Each variant is a command of `pheme` itself.
#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// List, count, cancel and move the messages that are held until they are due
    #[command(after_help = "Examples:
  echo 'pay up' | pheme produce reminders --delay 30d --id invoice-7
  pheme schedule list reminders
  pheme schedule count reminders --window 1m
  pheme schedule move reminders invoice-7 --delay 2h
  pheme schedule cancel reminders invoice-7")]
    Schedule {
        #[command(subcommand)]
        action: Action,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Debug, Subcommand)]
pub(crate) enum Action {
    /// List a topic's held messages, in the order in which they fall due
    List {
        /// The topic's name
        topic: String,
        /// The most messages
        #[arg(long, short = 'n', value_name = "NUMBER", default_value_t = 100, value_parser = value_parser!(u32).range(1..=1_000_000))]
        count: u32,
        /// Go on after the listing that ended with this cursor
        #[arg(long)]
        cursor: Option<String>,
    },
    /// Show how many messages are held, how many ever were, and the peak load
    Count {
        /// The topic's name
        topic: String,
        /// The length of the window for the peak load, up to 1h [default: 1s]
        #[arg(long, value_name = "DURATION", value_parser = values::duration_ms)]
        window: Option<u64>,
    },
    /// Show a held message in full
    Show(Named),
    /// Cancel a held message
    Cancel(Named),
    /// Give a held message another due time
    #[command(visible_alias = "reschedule")]
    Move {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        time: NewTime,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Named {
    /// The topic's name
    topic: String,
    /// The message's pheme-id
    id: OsString,
    /// The id is written in base64
    #[arg(long)]
    base64: bool,
}

impl Named {
    fn id(&self) -> Result<Vec<u8>, CommandError> {
        if !self.base64 {
            return Ok(self.id.as_bytes().to_vec());
        }
        let refusal =
            |_| CommandError::Usage("with --base64 the id must be standard base64, with padding".to_owned());
        STANDARD.decode(self.id.as_bytes()).map_err(refusal)
    }
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub(crate) struct NewTime {
    /// This long from now, such as 30s; 0s releases it
    #[arg(long, value_name = "DURATION", value_parser = values::duration_ms)]
    delay: Option<u64>,
    /// At this time: RFC 3339 or Unix milliseconds
    #[arg(long, value_name = "TIME", value_parser = values::time_ms)]
    deliver_at: Option<i64>,
}

pub(super) async fn run(Command::Schedule { action, target }: Command) -> Result<(), CommandError> {
    let client = target.client().await?;
    match action {
        Action::List { topic, count, cursor } => {
            let page = list(&client, &topic, count as usize, cursor).await?;
            let text = table(["DUE", "PARTITION", "ID", "KEY", "VALUE"], page.messages.iter().map(summarise));
            output::print(&target, &page, &text);
            if let Some(cursor) = page.cursor.filter(|_| !target.json) {
                output::note(&format!("there are more; raise --count, or go on with --cursor {cursor}"));
            }
        }
        Action::Count { topic, window } => {
            let schedule = client.schedule(&topic, &ScheduleQuery { window_ms: window }).await?;
            output::print(&target, &schedule, &describe_counts(&schedule));
        }
        Action::Show(named) => {
            let messages = client.find_held(&named.topic, named.id()?).await?;
            let text = Vec::from_iter(messages.iter().map(describe)).join("\n\n");
            output::print(&target, &HeldPage { messages, cursor: None }, &text);
        }
        Action::Cancel(named) => {
            print_changes(
                &target,
                client.cancel_held(&named.topic, named.id()?).await?,
                "is cancelled; it was due",
            );
        }
        Action::Move { named, time } => {
            let due = time.deliver_at.map_or(Due::AfterMs(time.delay.unwrap_or_default()), Due::At);
            print_changes(&target, client.move_held(&named.topic, named.id()?, due).await?, "is now due");
        }
    }
    Ok(())
}

async fn list(
    client: &Client,
    topic: &str,
    count: usize,
    cursor: Option<String>,
) -> Result<HeldPage, CommandError> {
    let mut all = HeldPage { messages: Vec::new(), cursor };
    loop {
        let limit = (count - all.messages.len()).min(PAGE_MESSAGES) as u32;
        let page = client.list_held(topic, &HeldQuery { limit: Some(limit), cursor: all.cursor }).await?;
        all.messages.extend(page.messages);
        all.cursor = page.cursor;
        if all.cursor.is_none() || all.messages.len() >= count {
            return Ok(all);
        }
    }
}

fn print_changes(target: &Target, messages: Vec<HeldChange>, outcome: &str) {
    let line = |change: &HeldChange| {
        format!("the message for partition {} {outcome} at {}", change.partition, time(change.deliver_at))
    };
    let text = Vec::from_iter(messages.iter().map(line)).join("\n");
    output::print(target, &HeldChanges { messages }, &text);
}

fn describe_counts(schedule: &Schedule) -> String {
    let Schedule { held, total, next_due, peak_load, window_ms } = *schedule;
    let next = next_due.map(|due| format!("; the next is due at {}", time(due))).unwrap_or_default();
    format!(
        "{} held, of {total} in total{next}\npeak load: {peak_load} held or released in {window_ms} ms, within the last hour",
        counted(held, "message")
    )
}

fn summarise(message: &HeldMessage) -> [String; 5] {
    let cell = |bytes: &Option<Bytes>| match bytes.as_deref().unwrap_or_default() {
        long if long.len() > CELL_MAX_BYTES => harmless_bytes(&long[..CELL_MAX_BYTES]) + "...",
        short => harmless_bytes(short),
    };
    let [id, key, value] = [&message.id, &message.key, &message.value].map(cell);
    [time(message.deliver_at), message.partition.to_string(), id, key, value]
}

fn describe(message: &HeldMessage) -> String {
    let header = |header: &Header| {
        (
            "header",
            Some(format!(
                "{}={}",
                harmless_bytes(&header.name),
                harmless_bytes(header.value.as_deref().unwrap_or_default())
            )),
        )
    };
    let fields = [
        ("due", Some(time(message.deliver_at))),
        ("partition", Some(message.partition.to_string())),
        ("timestamp", Some(time(message.timestamp))),
        ("expires", message.expires_at.map(time)),
        ("key", message.key.as_deref().map(harmless_bytes)),
        ("value", message.value.as_deref().map(harmless_bytes)),
    ];
    let fields = fields.into_iter().chain(message.headers.iter().map(header));
    Vec::from_iter(fields.filter_map(|(name, value)| Some(format!("{name:<11}{}", value?)))).join("\n")
}

fn time(unix_ms: i64) -> String {
    Timestamp::from_millisecond(unix_ms).map_or_else(|_| unix_ms.to_string(), |time| format!("{time:.3}"))
}
