//! `pheme cluster local`: nodes as child processes of this one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use parking_lot::Mutex;
use pheme_client::Client;
use pheme_client::api::Code;
use pheme_client::api::cluster::ClusterStatus;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::CommandError;
use super::changes::POLL_INTERVAL;
use crate::failure::Failure;
use crate::process::{StopSignals, announce};
use crate::{listeners, logins, secret, settings};

/// How long a node may take to join before the next is started anyway, since it may be waiting for that one.
const TURN: Duration = Duration::from_secs(3);

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// How many nodes to run
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = value_parser!(u16).range(1..=9))]
    nodes: u16,

    /// The folder that holds each node's data folder
    #[arg(long, value_name = "DIR", default_value = "pheme-local", value_parser = settings::path())]
    data_dir: PathBuf,

    /// Use free ports, instead of counting up from 9092, 8080 and 7070
    #[arg(long)]
    auto_ports: bool,

    /// Further flags for each `pheme serve`
    #[arg(last = true, value_name = "SERVE_FLAGS")]
    serve_flags: Vec<OsString>,
}

pub(super) async fn run(options: &Options) -> Result<(), Failure> {
    let mut signals = StopSignals::catch().map_err(Failure::Process)?;
    let mut hangup = signal(SignalKind::hangup()).map_err(Failure::Process)?;
    let mut nodes = Vec::new();
    let outcome = tokio::select! {
        outcome = start_and_watch(options, &mut nodes) => outcome,
        _ = signals.next() => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    // A second signal is passed on too, and has its usual meaning.
    loop {
        nodes.iter().for_each(Node::terminate);
        tokio::select! {
            () = watch(&mut nodes, |_, _| ()) => return outcome,
            _ = signals.next() => {}
        }
    }
}

async fn start_and_watch(options: &Options, nodes: &mut Vec<Node>) -> Result<(), Failure> {
    for index in 0..options.nodes {
        let join = nodes.first().and_then(|first| first.reported("peer"));
        nodes.push(Node::start(options, index, join).map_err(Failure::Process)?);
        // One at a time, so that ids match names.
        let started = Instant::now();
        while nodes[0].reported("peer").is_none() && nodes[0].reported("ready").is_none()
            || started.elapsed() < TURN && !nodes[usize::from(index)].has_joined().await
        {
            pause(nodes).await?;
        }
        if options.nodes > 1 && nodes[0].reported("peer").is_none() {
            return Err(Failure::PeersOff);
        }
    }
    while !is_settled(nodes).await {
        pause(nodes).await?;
    }
    let addresses = |label| nodes.iter().filter_map(|node| node.reported(label)).collect::<Vec<_>>();
    let scheme = if nodes[0].reported("tls").is_some() { "https" } else { "http" };
    if let Some(address) = nodes[0].reported("http") {
        announce("server", format_args!("{scheme}://{address}"));
    }
    announce("bootstrap", addresses("kafka").join(","));

    watch(nodes, |node, how| {
        announce(&node.name, format_args!("ended ({how}); it was started as: {}", node.command_line))
    })
    .await;
    Ok(())
}

/// A node that keeps its status to itself is taken at its word that it is ready.
async fn is_settled(nodes: &[Node]) -> bool {
    let is_whole = |status: ClusterStatus| {
        status.is_settled && status.problem.is_none() && status.nodes.len() >= nodes.len()
    };
    for node in nodes {
        if node.reported("ready").is_none()
            || node.status().await.is_some_and(|answer| !answer.is_ok_and(is_whole))
        {
            return false;
        }
    }
    true
}

/// Waits a moment during the start, when no node may end.
async fn pause(nodes: &mut Vec<Node>) -> Result<(), CommandError> {
    sleep(POLL_INTERVAL).await;
    reap(nodes).pop().map_or(Ok(()), |(node, how)| Err(CommandError::LocalNodeEnded { name: node.name, how }))
}

/// Returns when all nodes have ended.
async fn watch(nodes: &mut Vec<Node>, on_end: impl Fn(&Node, &str)) {
    while !nodes.is_empty() {
        sleep(POLL_INTERVAL).await;
        reap(nodes).iter().for_each(|(node, how)| on_end(node, how));
    }
}

/// Takes out the nodes that have ended and whose last words are printed, each with how it ended.
fn reap(nodes: &mut Vec<Node>) -> Vec<(Node, String)> {
    let ended = nodes.extract_if(.., |node| node.relays.iter().all(JoinHandle::is_finished));
    let wait = |mut node: Node| {
        let how = node.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        (node, how)
    };
    ended.map(wait).collect()
}

/// A child that has not been waited for, so that its process id is still its own.
struct Node {
    name: String,
    command_line: String,
    child: Child,
    /// Its start-up lines, by label.
    report: Arc<Mutex<BTreeMap<String, String>>>,
    relays: [JoinHandle<()>; 2],
}

impl Node {
    fn start(options: &Options, index: u16, join: Option<String>) -> io::Result<Self> {
        let name = format!("node{}", index + 1);
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["serve", "--name", &name, "--data-dir"])
            .arg(std::path::absolute(options.data_dir.join(&name))?);
        for (flag, first_port) in listeners::default_ports() {
            let port = if options.auto_ports { 0 } else { first_port + index };
            command.args([format!("--{flag}"), port.to_string()]);
        }
        command.args(join.iter().flat_map(|address| ["--join", address])).args(&options.serve_flags);
        // Variables that were set for one server would give all nodes the same place.
        let variables = std::env::vars_os().filter_map(|(variable, _)| variable.into_string().ok());
        let is_shared = |variable: &str| {
            [secret::VARIABLE, logins::VARIABLE].iter().any(|name| variable.starts_with(name))
        };
        for variable in variables.filter(|variable| variable.starts_with("PHEME_") && !is_shared(variable)) {
            command.env_remove(variable);
        }
        // In this process's group, Ctrl-C would reach a node twice, and cut its stop short.
        // Its input ends when this process does, even by `kill -9`, and it then stops by itself.
        let mut child = command
            .process_group(0)
            .env("PHEME_STOP_WITH_INPUT", "true")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        announce(&name, format_args!("pid {}", child.id()));

        let report = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let (heard, prefix, log_prefix) = (report.clone(), name.clone(), name.clone());
        let relays = [
            relay(child.stdout.take(), move |line| {
                announce(&prefix, format_args!("| {line}"));
                heard.lock().extend(
                    line.split_once(' ').map(|(label, value)| (label.to_owned(), value.trim().to_owned())),
                );
            }),
            relay(child.stderr.take(), move |line| drop(writeln!(io::stderr(), "{log_prefix:<6} | {line}"))),
        ];
        let words: Vec<_> =
            std::iter::once(command.get_program()).chain(command.get_args()).map(quoted).collect();
        Ok(Self { name, command_line: words.join(" "), child, report, relays })
    }

    fn reported(&self, label: &str) -> Option<String> {
        self.report.lock().get(label).cloned()
    }

    async fn has_joined(&self) -> bool {
        self.reported("ready").is_some() || matches!(self.status().await, Some(Ok(_)))
    }

    /// `None` if it will not tell a client that has no login and no authority to trust.
    async fn status(&self) -> Option<Result<ClusterStatus, pheme_client::Error>> {
        let address = self.reported("http").filter(|_| self.reported("tls").is_none())?;
        let answer = Client::new([address]).ok()?.with_patience(Duration::ZERO).cluster().await;
        let needs_login = answer.as_ref().is_err_and(|error| error.code() == Some(Code::LoginRequired));
        (!needs_login).then_some(answer)
    }

    fn terminate(&self) {
        // A node that the user has paused would never act on the first. One that has ended needs neither.
        for signal in [Signal::TERM, Signal::CONT] {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }
}

fn relay(
    pipe: Option<impl Read + Send + 'static>,
    on_line: impl Fn(&str) + Send + 'static,
) -> JoinHandle<()> {
    let lines = BufReader::new(pipe.expect("the child's output is piped")).lines();
    thread::spawn(move || lines.map_while(Result::ok).for_each(|line| on_line(&line)))
}

/// The word as a shell would need it.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if word.chars().all(|character| character.is_ascii_alphanumeric() || "-_./:=".contains(character)) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
