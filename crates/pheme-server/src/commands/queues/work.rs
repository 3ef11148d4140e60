//! `pheme work`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use clap::{Args, value_parser};
use pheme_client::api::messages::Message;
use pheme_client::api::queues::Leased;
use pheme_client::{Failure, Worker};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Names;
use crate::commands::ending::Interrupts;
use crate::commands::values::duration_ms;
use crate::commands::{CommandError, Target, output};

/// Well within what systems allow for one variable. A longer one would keep the command from starting.
const VARIABLE_MAX_BYTES: usize = 32 << 10;

#[derive(Debug, Args)]
#[command(
    after_help = "The command gets the message's value on standard input, and the variables PHEME_MESSAGE_TOPIC,
_QUEUE, _PARTITION, _OFFSET, _TIMESTAMP, _ATTEMPT, _KEY and _HEADERS. Exit status 0 acknowledges the
message, and any other returns it. A signal lets running commands finish; a second one kills them.

Examples:
  pheme work emails -- ./send-email
  pheme work images --queue thumbnails --concurrency 8 --timeout 5m -- python3 resize.py
  pheme work emails --until-idle -- sh -c 'cat >> \"sent-$PHEME_MESSAGE_PARTITION.txt\"'"
)]
pub(crate) struct Options {
    #[command(flatten)]
    names: Names,
    /// How many commands run at one time
    #[arg(long, short, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// How soon a message is taken back if this worker dies [default: the queue's setting]
    #[arg(long, value_name = "DURATION", value_parser = duration_ms)]
    lease: Option<u64>,
    /// Kill a command that runs for longer, and return its message
    #[arg(long, value_name = "DURATION", value_parser = duration_ms)]
    timeout: Option<u64>,
    /// End once no message is ready
    #[arg(long)]
    until_idle: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    target: Target,
}

struct Runner<'a> {
    options: &'a Options,
    /// No more messages are leased.
    stopping: CancellationToken,
    /// Running commands are killed.
    killing: CancellationToken,
    /// Why the command could not be run. Going on would use up every message's attempts.
    fault: OnceLock<io::Error>,
}

pub(super) async fn run(options: Options) -> Result<(), CommandError> {
    let queue = options.names.open(&options.target.client().await?);
    let mut interrupts = Interrupts::catch()?;
    let worker = Worker {
        concurrency: options.concurrency.into(),
        lease_ms: options.lease,
        ends_when_idle: options.until_idle,
        on_error: |error| output::note(&error.to_string()),
        queue,
    };
    let (stopping, killing, fault) = Default::default();
    let runner = Runner { options: &options, stopping, killing, fault };
    let heed_signals = async {
        interrupts.next().await;
        output::note("stopping once the running commands end; another signal kills them");
        runner.stopping.cancel();
        interrupts.next().await;
        runner.killing.cancel();
        interrupts.next().await;
    };
    tokio::select! {
        outcome = worker.run(|leased| runner.handle(leased), runner.stopping.cancelled()) => outcome?,
        // The server may be what does not answer.
        () = heed_signals => return Err(CommandError::Local("stopped before every message was settled".to_owned())),
    }
    let cannot_run = |error| CommandError::Local(format!("cannot run {:?}: {error}", options.command[0]));
    runner.fault.into_inner().map(cannot_run).map_or(Ok(()), Err)
}

impl Runner<'_> {
    async fn handle(&self, leased: Leased) -> Result<(), Failure> {
        let outcome = self.attempt(&leased).await.unwrap_or_else(|error| {
            let failure = at_once(format!("the command could not be run: {error}"));
            self.fault.get_or_init(|| error);
            self.stopping.cancel();
            Err(failure)
        });
        outcome.inspect_err(|Failure { reason, .. }| {
            let Leased { attempt, message: Message { partition, offset, .. }, .. } = leased;
            output::note(&format!("message {partition}:{offset} failed attempt {attempt}: {reason}"));
        })
    }

    async fn attempt(&self, leased: &Leased) -> io::Result<Result<(), Failure>> {
        let mut child = self.command(leased).spawn()?;
        let cut_short = tokio::select! {
            status = feed_and_wait(&mut child, leased.message.value.as_deref().unwrap_or_default()) => {
                let status = status?;
                return Ok(if status.success() { Ok(()) } else { Err(status.into()) });
            }
            () = self.killing.cancelled() => at_once("the worker was stopped".to_owned()),
            () = sleep(self.options.timeout.map_or(Duration::MAX, Duration::from_millis)) => "the command timed out".into(),
        };
        // The child has not been waited for, so its number is still its group's.
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        child.kill().await.map(|()| Err(cut_short))
    }

    fn command(&self, Leased { attempt, message, .. }: &Leased) -> Command {
        let Options { names, command: words, .. } = self.options;
        let mut command = Command::new(&words[0]);
        // In a group of its own, the command does not get the Ctrl-C that asks the worker to let it finish.
        command.args(&words[1..]).stdin(Stdio::piped()).process_group(0).kill_on_drop(true);
        let text = |value: &dyn std::fmt::Display| Some(value.to_string().into_bytes());
        let whole = serde_json::to_value(Message { key: None, value: None, ..message.clone() });
        let headers = whole.ok().and_then(|whole| text(whole.get("headers")?));
        for (name, value) in [
            ("PHEME_MESSAGE_TOPIC", text(&names.topic)),
            ("PHEME_MESSAGE_QUEUE", text(&names.queue)),
            ("PHEME_MESSAGE_PARTITION", text(&message.partition)),
            ("PHEME_MESSAGE_OFFSET", text(&message.offset)),
            ("PHEME_MESSAGE_TIMESTAMP", text(&message.timestamp)),
            ("PHEME_MESSAGE_ATTEMPT", text(attempt)),
            ("PHEME_MESSAGE_KEY", message.key.as_deref().map(<[u8]>::to_vec)),
            ("PHEME_MESSAGE_HEADERS", headers),
        ] {
            match value.filter(|value| value.len() <= VARIABLE_MAX_BYTES && !value.contains(&0)) {
                Some(value) => command.env(name, OsStr::from_bytes(&value)),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// A failure that is the worker's and not the message's, so that another may try without a pause.
fn at_once(reason: String) -> Failure {
    Failure { reason, delay: Some(Duration::ZERO) }
}

async fn feed_and_wait(child: &mut Child, value: &[u8]) -> io::Result<ExitStatus> {
    let input = child.stdin.take();
    let feed = async {
        if let Some(mut input) = input {
            // A command need not read its input.
            let _ = input.write_all(value).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        status = child.wait() => status,
        never = feed => never,
    }
}
