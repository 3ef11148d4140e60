//! Running a client command: to its end, or while the test talks to it.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use pheme_client::Client;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{BINARY, Exit, Home, Server, eventually};

pub(crate) const LINE_TIMEOUT: Duration = Duration::from_secs(60);

impl Home {
    /// `pheme` with these words, which are separated by spaces, aimed at `server`.
    pub(crate) fn pheme(&self, server: &Server, words: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(words.split_whitespace()).env("PHEME_SERVER", server.reported("http"));
        command
    }
}

impl Server {
    pub(crate) fn client(&self) -> Client {
        Client::new([self.reported("http")]).unwrap()
    }
}

pub(crate) trait Run {
    /// Runs it to its end with this input, and returns how it ended and what it printed.
    fn feed(&mut self, input: impl AsRef<[u8]>) -> (Exit, Vec<u8>);

    /// Starts it, with pipes to talk through.
    fn begin(&mut self) -> Running;

    /// What it prints, given this input. It must succeed.
    #[track_caller]
    fn given(&mut self, input: impl AsRef<[u8]>) -> String {
        let (exit, output) = self.feed(input);
        let output = String::from_utf8(output).unwrap();
        assert_eq!(exit.status, Some(0), "{exit:?} after {output:?}");
        output
    }

    /// What it prints. It must succeed.
    #[track_caller]
    fn text(&mut self) -> String {
        self.given("")
    }

    /// What it prints with `--json`.
    #[track_caller]
    fn json(&mut self) -> serde_json::Value;

    /// How it ends, for [`Exit::expect`].
    fn failure(&mut self) -> Exit {
        self.feed("").0
    }
}

impl Run for Command {
    fn feed(&mut self, input: impl AsRef<[u8]>) -> (Exit, Vec<u8>) {
        let mut child = piped(self);
        let (mut pipe, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        // It may end without reading everything.
        thread::spawn(move || pipe.write_all(&input));
        let output = child.wait_with_output().unwrap();
        (Exit { status: output.status.code(), log: String::from_utf8(output.stderr).unwrap() }, output.stdout)
    }

    fn begin(&mut self) -> Running {
        let mut child = piped(self);
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Running { child, lines }
    }

    fn json(&mut self) -> serde_json::Value {
        serde_json::from_str(&self.arg("--json").text()).unwrap()
    }
}

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A command under way, killed when dropped.
pub(crate) struct Running {
    child: Child,
    lines: Receiver<String>,
}

impl Running {
    pub(crate) fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Waits for the next line that it prints.
    #[track_caller]
    pub(crate) fn line(&mut self) -> String {
        match self.lines.recv_timeout(LINE_TIMEOUT) {
            Ok(line) => line,
            Err(_) => panic!("no line came: {:?}", self.signal(Signal::KILL)),
        }
    }

    pub(crate) fn signal(&mut self, signal: Signal) -> Exit {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait()
    }

    /// Closes its input, and waits for it to end.
    pub(crate) fn finish(&mut self) -> Exit {
        self.child.stdin = None;
        self.wait()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) fn wait(&mut self) -> Exit {
        let status = eventually(|| self.child.try_wait().unwrap()).code();
        Exit { status, log: io::read_to_string(self.child.stderr.take().unwrap()).unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
