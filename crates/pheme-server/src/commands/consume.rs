//! `pheme consume`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use pheme_client::api::groups::{Joining, Start};
use pheme_client::api::messages::Message;
use pheme_client::api::reading::{Edge, ReadQuery};
use pheme_client::{Client, Member};
use tokio::io::Stdout;
use tokio::time::sleep;

use super::ending::{Interrupts, leave};
use super::limits::{FOLLOW_WAIT_MS, LAST_WRITE_TIMEOUT, PAGE_MESSAGES};
use super::output::{harmless_bytes, output_closed, write_out};
use super::{CommandError, Target, values};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  pheme consume orders                          all that is there now
  pheme consume orders --from end               what comes from now on
  pheme consume orders --since 10m --follow
  pheme consume orders --partition 2 --offset 40 --count 5 --json
  pheme consume orders --group billing --follow")]
pub(crate) struct Options {
    /// The topic to read
    topic: String,

    /// Where to start; for a group, only where it has no offset yet. `end` implies --follow [default: start]
    #[arg(long, value_name = "END", group = "start")]
    from: Option<End>,

    /// Start at this offset; for one partition
    #[arg(long, short, group = "start", value_parser = value_parser!(i64).range(0..))]
    offset: Option<i64>,

    /// Start at this time: RFC 3339, Unix milliseconds, or how long ago, such as 10m
    #[arg(long, value_name = "TIME", group = "start", value_parser = values::past_time_ms)]
    since: Option<i64>,

    /// Read only these partitions, with commas between
    #[arg(long, short, value_name = "NUMBER", value_delimiter = ',')]
    partition: Vec<u32>,

    /// Share the partitions with this group's other members, and go on from its offsets
    #[arg(long, short, conflicts_with_all = ["offset", "since", "partition"])]
    group: Option<String>,

    /// Wait for more at the end, instead of stopping
    #[arg(long, short)]
    follow: bool,

    /// Stop after this many messages
    #[arg(long, short = 'n', value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Print each key and this text before the value; \t is a tab
    #[arg(long, short = 'K', value_name = "TEXT", conflicts_with = "json", value_parser = values::separator)]
    key_separator: Option<String>,

    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum End {
    #[value(aliases = ["earliest", "beginning"])]
    Start,
    #[value(alias = "latest")]
    End,
}

impl Options {
    /// How long a read waits for messages. With zero, the command stops at the end.
    fn wait_ms(&self) -> u32 {
        if self.follow || self.from == Some(End::End) { FOLLOW_WAIT_MS } else { 0 }
    }
}

pub(super) async fn run(options: Options) -> Result<(), CommandError> {
    let client = options.target.client().await?;
    let mut printer = Printer {
        options: &options,
        output: tokio::io::stdout(),
        is_terminal: io::stdout().is_terminal(),
        left: options.count.unwrap_or(u64::MAX),
    };
    let Some(group) = &options.group else { return read_alone(&client, &mut printer).await };

    let start = if options.from == Some(End::End) { Start::Latest } else { Start::Earliest };
    let member = client
        .member(group, Joining { topics: vec![options.topic.clone()], start, ..Joining::default() })
        .await?;
    let outcome = read_as_member(&member, &mut printer).await;
    leave(member).await;
    outcome
}

async fn read_alone(client: &Client, printer: &mut Printer<'_>) -> Result<(), CommandError> {
    let options = printer.options;
    let partitions: Vec<_> = options.partition.iter().map(u32::to_string).collect();
    let query = ReadQuery {
        partition: (!partitions.is_empty()).then(|| partitions.join(",")),
        from: options.from.map(|end| if end == End::End { Edge::Latest } else { Edge::Earliest }),
        offset: options.offset,
        time: options.since,
        limit: Some(printer.wanted()),
        ..ReadQuery::default()
    };
    let mut reader = client.reader(&options.topic, query);
    loop {
        let page = tokio::select! {
            page = reader.page(options.wait_ms()) => page?,
            () = output_closed() => return Ok(()),
        };
        if !printer.print(page.messages.iter()).await?
            || printer.left == 0
            || page.is_at_end && options.wait_ms() == 0
        {
            return Ok(());
        }
    }
}

/// Commits only what has been written out, so that nothing is lost when the command ends.
async fn read_as_member(member: &Member, printer: &mut Printer<'_>) -> Result<(), CommandError> {
    let wait = Duration::from_millis(printer.options.wait_ms().into());
    let mut interrupts = Interrupts::catch()?;
    let mut is_interrupted = false;
    while printer.left > 0 && !is_interrupted {
        let deliveries = tokio::select! {
            deliveries = member.poll_up_to(printer.wanted(), wait) => deliveries?,
            _ = interrupts.next() => break,
            () = output_closed() => break,
        };
        if deliveries.is_empty() && wait.is_zero() {
            break;
        }
        // A write that is under way gets to end, or the next member would repeat what the user has seen.
        let given_up = async {
            interrupts.next().await;
            is_interrupted = true;
            sleep(LAST_WRITE_TIMEOUT).await;
        };
        tokio::select! {
            is_printed = printer.print(deliveries.iter().map(|delivery| &delivery.message)) => if !is_printed? { break },
            () = given_up => break,
        }
        member.commit().await?;
    }
    Ok(())
}

struct Printer<'a> {
    options: &'a Options,
    /// Not the blocking kind, since a member's heartbeats must go on while a pager holds the output up.
    output: Stdout,
    is_terminal: bool,
    left: u64,
}

impl Printer<'_> {
    fn wanted(&self) -> u32 {
        self.left.min(PAGE_MESSAGES.into()) as u32
    }

    /// False if nobody reads the output any more.
    async fn print(&mut self, messages: impl Iterator<Item = &Message>) -> Result<bool, CommandError> {
        let mut text = Vec::new();
        for message in messages.take(self.left.try_into().unwrap_or(usize::MAX)) {
            self.render(message, &mut text);
            self.left -= 1;
        }
        write_out(&mut self.output, &text).await
    }

    fn render(&self, message: &Message, text: &mut Vec<u8>) {
        if self.options.target.json {
            serde_json::to_writer(&mut *text, message).expect("a message is JSON");
        } else {
            if let Some(separator) = &self.options.key_separator {
                self.render_bytes(message.key.as_deref(), text);
                text.extend_from_slice(separator.as_bytes());
            }
            self.render_bytes(message.value.as_deref(), text);
        }
        text.push(b'\n');
    }

    fn render_bytes(&self, bytes: Option<&[u8]>, text: &mut Vec<u8>) {
        let bytes = bytes.unwrap_or_default();
        if !self.is_terminal {
            return text.extend_from_slice(bytes);
        }
        text.extend_from_slice(harmless_bytes(bytes).as_bytes());
    }
}
