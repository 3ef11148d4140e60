//! Where the shell's lines come from: a line editor on a terminal, or else a pipe. Either has a thread.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc as blocking;
use std::thread;

use pheme_client::Client;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor, ExternalPrinter};
use tokio::sync::{mpsc, watch};

use super::completion::Completion;
use super::{hosts, say};
use crate::commands::CommandError;
use crate::commands::limits::{HISTORY_LINES, SHELL_WAITING_LINES};
use crate::commands::lines::Lines;

const BRACKETED_PASTE_OFF: &[u8] = b"\x1b[?2004l";

type Line = Result<String, String>;

pub(super) struct Console {
    lines: mpsc::Receiver<Line>,
    terminal: Option<Terminal>,
}

struct Terminal {
    /// Lets the editor show its prompt, once the last command has printed all it has to say.
    turns: blocking::Sender<()>,
    notices: mpsc::Sender<String>,
    mode: Termios,
}

impl Console {
    pub(super) fn open(name: &str, client: watch::Receiver<Option<Client>>) -> Result<Self, CommandError> {
        let (sender, lines) = mpsc::channel(1);
        if !io::stdin().is_terminal() {
            thread::spawn(move || read_pipe(&sender));
            return Ok(Self { lines, terminal: None });
        }
        let terminal = Terminal::open(format!("{name}> "), Completion::new(client), sender);
        let terminal =
            terminal.map_err(|error| CommandError::Local(format!("cannot use the terminal ({error})")))?;
        Ok(Self { lines, terminal: Some(terminal) })
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// Asks for the next line.
    pub(super) fn prompt(&self) {
        if let Some(terminal) = &self.terminal {
            let _ = terminal.turns.send(());
        }
    }

    /// `None` at the end of the input. Cancel-safe.
    pub(super) async fn line(&mut self) -> Result<Option<String>, CommandError> {
        self.lines.recv().await.transpose().map_err(CommandError::Local)
    }

    /// Prints a line above the prompt and whatever has been typed after it.
    pub(super) async fn interject(&self, line: String) {
        match &self.terminal {
            Some(terminal) => drop(terminal.notices.send(line).await),
            None => say(&line),
        }
    }
}

fn read_pipe(sender: &mpsc::Sender<Line>) {
    let mut lines = Lines::new(io::stdin());
    while let Some(line) = lines.next().transpose() {
        let line = line.and_then(|line| String::from_utf8(line.to_vec()).map_err(io::Error::other));
        let line = line.map_err(|error| format!("cannot read line {} ({error})", lines.number));
        if sender.blocking_send(line).is_err() {
            return;
        }
    }
}

impl Terminal {
    fn open(prompt: String, completion: Completion, lines: mpsc::Sender<Line>) -> rustyline::Result<Self> {
        let mode = tcgetattr(io::stdin()).map_err(io::Error::from)?;
        let config = Config::builder().max_history_size(HISTORY_LINES)?.completion_type(CompletionType::List);
        let mut editor = Editor::with_config(config.auto_add_history(true).build())?;
        editor.set_helper(Some(completion));

        // A terminal that cannot move its cursor has no printer. Printing blocks while the editor is busy.
        let mut printer = editor.create_external_printer().ok();
        let (notices, mut to_print) = mpsc::channel::<String>(SHELL_WAITING_LINES);
        thread::spawn(move || {
            while let Some(line) = to_print.blocking_recv() {
                match &mut printer {
                    Some(printer) => drop(printer.print(line + "\n")),
                    None => say(&line),
                }
            }
        });
        let (turns, granted) = blocking::channel();
        thread::spawn(move || edit(editor, &prompt, &granted, &lines));
        Ok(Self { turns, notices, mode })
    }
}

fn edit(
    mut editor: Editor<Completion, FileHistory>,
    prompt: &str,
    turns: &blocking::Receiver<()>,
    lines: &mpsc::Sender<Line>,
) {
    // The shell works without a history, as it must the first time.
    let history = hosts::shared_file("history").ok();
    let _ = history.as_ref().map(|path| editor.load_history(path));
    // A paste may bring several lines at once.
    let mut pending = Vec::new();
    while turns.recv().is_ok() {
        if pending.is_empty() {
            pending = match editor.readline(prompt) {
                Ok(text) => text.split('\n').rev().map(|line| Ok(line.to_owned())).collect(),
                Err(ReadlineError::Interrupted | ReadlineError::Signal(_)) => vec![Ok(String::new())],
                Err(ReadlineError::Eof) => return,
                Err(error) => vec![Err(format!("cannot read the terminal ({error})"))],
            };
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        let _ = pending.pop().map(|line| lines.blocking_send(line));
    }
}

impl Drop for Terminal {
    /// A signal may end the shell while the editor has the terminal in raw mode.
    fn drop(&mut self) {
        if tcgetattr(io::stdin()).is_ok_and(|mode| mode.local_modes != self.mode.local_modes) {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.mode);
            let _ = io::stdout().write_all(BRACKETED_PASTE_OFF);
            say("");
        }
    }
}
