//! `pheme produce`. A thread parses the input ahead, and one batch at a time is in flight, which keeps the
//! order and leaves no doubt about how much is stored.

mod input;
mod shape;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pheme_client::Error;
use pheme_client::api::Code;
use serde::Serialize;

use self::input::{Batch, Batches};
use self::shape::{Format, Shape};
use super::output::{self, counted, harmless};
use super::{CommandError, Target};
use crate::settings;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  echo hello | pheme produce greetings
  pheme produce orders orders.txt --key-separator : --header source=import
  pheme produce images logo.png --format whole --key logo
  echo wake up | pheme produce alarms --delay 10m --id morning
  pheme consume orders --json | pheme produce orders-copy --json")]
pub(crate) struct Options {
    /// The topic to publish to
    topic: String,

    /// The file to read [default: standard input]
    #[arg(value_parser = settings::path())]
    file: Option<PathBuf>,

    /// What the input holds [default: lines, or json with --json]
    #[arg(long)]
    format: Option<Format>,

    #[command(flatten)]
    shape: Shape,

    #[command(flatten)]
    target: Target,
}

/// What is stored so far.
#[derive(Default, Serialize)]
struct Tally {
    messages: u64,
    /// Those of them that wait for their time.
    held: u64,
    #[serde(skip)]
    last_line: u64,
}

pub(super) async fn run(options: Options) -> Result<(), CommandError> {
    let Options { topic, file, format, shape, target } = options;
    let format = format.unwrap_or(if target.json { Format::Json } else { Format::Lines });
    shape.check(format)?;
    let file = file.filter(|path| path.as_os_str() != "-").map(open).transpose()?;
    let client = target.client().await?;
    // A password may have come from standard input, whose buffer then holds the first messages.
    let (progress, mut batches) = match file {
        Some(file) => (progress_bar(file.as_fd()), Batches::read(file, format, shape)),
        None => (progress_bar(io::stdin().as_fd()), Batches::read(io::stdin(), format, shape)),
    };

    let mut tally = Tally::default();
    while let Some(batch) = batches.next().await {
        let batch = batch.map_err(|flaw| CommandError::Local(format!("{flaw}; {}", tally.so_far())))?;
        let places = client.publish_batch(&topic, &batch.messages).await;
        let places = places.map_err(|error| refusal(error, &batch, format, &tally))?;
        tally.messages += places.len() as u64;
        tally.held += places.iter().filter(|place| place.offset.is_none()).count() as u64;
        tally.last_line = batch.last_line();
        progress.set_position(batch.read_bytes);
        progress.set_message(counted(tally.messages, "message"));
    }
    drop(progress);
    let held = if tally.held > 0 { format!(", {} held until due", tally.held) } else { String::new() };
    let text = format!("stored {} in {topic}{held}", counted(tally.messages, "message"));
    output::print(&target, &tally, &harmless(&text));
    Ok(())
}

fn open(path: PathBuf) -> Result<File, CommandError> {
    File::open(&path).map_err(|error| CommandError::Local(format!("cannot read {path:?} ({error})")))
}

/// It draws only on a terminal, and not over what the user is typing.
fn progress_bar(input: BorrowedFd<'_>) -> ProgressBar {
    if input.is_terminal() {
        output::note("type the messages, and end with Ctrl-D");
        return ProgressBar::hidden();
    }
    let metadata = input.try_clone_to_owned().and_then(|input| File::from(input).metadata());
    let (bar, template) = match metadata.ok().filter(|metadata| metadata.is_file()) {
        Some(file) => {
            (ProgressBar::new(file.len()), "{wide_bar} {percent}%  {msg}  {bytes_per_sec}  {eta} left")
        }
        None => (ProgressBar::no_length(), "{msg}  {bytes}  {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Tally {
    fn so_far(&self) -> String {
        match self.messages {
            0 => "nothing was stored before that".to_owned(),
            count => {
                format!("stored before that: {}, up to line {}", counted(count, "message"), self.last_line)
            }
        }
    }
}

fn refusal(error: Error, batch: &Batch, format: Format, tally: &Tally) -> CommandError {
    let lines = match (batch.lines[0], batch.last_line()) {
        (first, last) if first == last => format!("line {first}"),
        (first, last) => format!("lines {first} to {last}"),
    };
    let culprit = match &error {
        Error::Refused(problem) => problem.index.and_then(|index| batch.lines.get(index as usize)),
        _ => None,
    };
    let outcome = match culprit.filter(|_| batch.lines.len() > 1) {
        Some(line) => format!("refused for line {line}"),
        None if error.is_transient() => "may or may not be stored".to_owned(),
        None => "refused".to_owned(),
    };
    let is_misplaced = format == Format::Json && error.code() == Some(Code::UnknownPartition);
    let fix = if is_misplaced { "; --repartition ignores the input's partitions" } else { "" };
    CommandError::from(error).reworded(|cause| format!("{lines} {outcome}: {cause}{fix}; {}", tally.so_far()))
}
