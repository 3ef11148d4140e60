//! `pheme shell`: an interactive client, which also reads its commands from a pipe.

mod completion;
mod console;
mod hosts;
mod link;
mod mqtt;
mod session;
mod syntax;
mod verbs;
mod wording;

use std::io::{self, Write};

use clap::Args;
use pheme_client::Member;
use pheme_client::api::groups::Assignment;
use tokio::sync::watch;
use tokio::time::sleep;

use self::console::Console;
use self::link::Link;
use self::session::Session;
use self::verbs::Action;
use super::ending::{Interrupt, Interrupts};
use super::limits::HOSTS_INTERVAL;
use super::output::{counted, harmless};
use super::{CommandError, Target};

#[derive(Debug, Args)]
#[command(mut_arg("json", |flag| flag.hide(true)))]
#[command(
    after_help = "Without --server it goes to the hosts of the last `add`. Type `help` for its commands.

Examples:
  pheme shell client_1
  echo 'publish (topic=orders key=abc value=3)' | pheme shell importer"
)]
pub(crate) struct Options {
    /// This client's name, which no other may have at the same time
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,

    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(Options { name, target }: Options) -> Result<(), CommandError> {
    if target.json {
        return Err(CommandError::Usage("the shell has no JSON output; leave out --json".to_owned()));
    }
    // Credentials may come from standard input or a prompt, so they are read before the first command.
    target.login.given()?;
    let mut link = Link::new(name, target);
    if link.knows_cluster() {
        match link.connect().await {
            // Each command tries again, and `add` may bring new addresses.
            Ok(_) | Err(CommandError::NoAnswer(_) | CommandError::Unavailable(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let mut session = Session::new(link);
    let outcome = converse(&mut session).await;
    tokio::join!(session.link.close(), session.filters.close());
    outcome
}

/// Prints a line of the dialogue. Whoever reads it may have gone.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// From a pipe, it goes on after a failure and ends with the first one.
async fn converse(session: &mut Session) -> Result<(), CommandError> {
    let mut console = Console::open(&harmless(&session.link.name), session.link.client.subscribe())?;
    let mut interrupts = Interrupts::catch()?;
    let (mut first_failure, mut failures) = (None, 0);
    for number in 1.. {
        let mut changes = session.link.member.as_ref().map(Member::watch);
        session.news().iter().for_each(|line| say(line));
        console.prompt();
        let line = loop {
            tokio::select! {
                line = console.line() => break line?,
                () = changed(&mut changes) => for line in session.news() {
                    console.interject(line).await;
                },
                Some(line) = session.filters.lines.recv() => console.interject(line).await,
                () = sleep(HOSTS_INTERVAL) => session.link.follow_other_shells().await,
                _ = interrupts.next() => break None,
            }
        };
        let outcome = match line.as_deref().map(syntax::parse) {
            None => break,
            Some(Ok(None)) => Ok(()),
            Some(Ok(Some(statement))) if statement.verb.action == Action::Exit => break,
            Some(Ok(Some(statement))) => tokio::select! {
                outcome = session.execute(statement) => outcome,
                interrupt = interrupts.next() => {
                    let error = CommandError::Unavailable("interrupted; the command may or may not take effect".to_owned());
                    if interrupt == Interrupt::Stop || !console.is_terminal() {
                        return Err(error);
                    }
                    Err(error)
                }
            },
            Some(Err(flaw)) => Err(CommandError::Usage(flaw)),
        };
        if let Err(error) = outcome {
            say(&format!("Error: {error}"));
            failures += 1;
            first_failure.get_or_insert((number, error));
        }
    }
    match first_failure.filter(|_| !console.is_terminal()) {
        Some((number, error)) => Err(error.reworded(|cause| {
            format!("{} failed, first on line {number}: {cause}", counted(failures, "command"))
        })),
        None => Ok(()),
    }
}

async fn changed(changes: &mut Option<watch::Receiver<Assignment>>) {
    if let Some(changes) = changes
        && changes.changed().await.is_ok()
    {
        return;
    }
    std::future::pending().await
}
