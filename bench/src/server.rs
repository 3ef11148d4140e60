//! The server processes that the suite starts.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::limits::{PATIENCE, SETTLING_PATIENCE};
use crate::{http, interrupt};

const CONNECT_INTERVAL: Duration = Duration::from_micros(250);
const RETRY_INTERVAL: Duration = Duration::from_millis(1);
const LOG_LINES_SHOWN: usize = 10;

/// Keeps the suite's servers away from the user's own secret, and so from the user's own nodes.
static CLUSTER_SECRET: LazyLock<String> =
    LazyLock::new(|| format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)));

pub(crate) fn free_address() -> Result<String> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.to_string())
}

/// Asks again for as long as a server that is still loading may refuse.
pub(crate) fn retry<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + SETTLING_PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => interrupt::check()?,
            outcome => return outcome,
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

/// A child process that accepts connections. Dropping it sends SIGKILL.
pub(crate) struct Server {
    child: Child,
    pub(crate) address: String,
    /// The moment just before the process was created.
    pub(crate) started: Instant,
}

impl Server {
    /// Runs this program again with `arguments`. The first word it prints must be its address.
    pub(crate) fn from_self(arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut server = Self::spawn(command.args(arguments).stdout(Stdio::piped()), String::new())?;
        let mut line = String::new();
        BufReader::new(server.child.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        server.address = line.split_whitespace().next().context("the yardstick did not start")?.to_owned();
        Ok(server)
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns at once, whatever the server makes of it.
    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.id().cast_signed()), signal)?)
    }

    fn spawn(command: &mut Command, address: String) -> Result<Self> {
        let started = Instant::now();
        let child = command.stdin(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, address, started })
    }

    /// Polls with bare connections, so that no client's reconnect back-off adds to a start-up time.
    fn wait_until_listening(&mut self, address: &str) -> Result<()> {
        while TcpStream::connect(address).is_err() {
            if let Some(status) = self.child.try_wait()? {
                bail!("the server ended while starting ({status})");
            }
            ensure!(self.started.elapsed() < PATIENCE, "the server is not listening after {PATIENCE:?}");
            interrupt::check()?;
            std::thread::sleep(CONNECT_INTERVAL);
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // These fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A server's binary with a temporary folder for its data, key and log, which outlives restarts.
pub(crate) struct Installation {
    binary: PathBuf,
    folder: TempDir,
}

impl Installation {
    pub(crate) fn new(binary: &Path, parent: &Path) -> Result<Self> {
        let folder = TempDir::with_prefix_in("pheme-bench-", parent)?;
        ensure!(
            statfs(folder.path())?.filesystem_type() != TMPFS_MAGIC,
            "{} is in memory, where a sync costs nothing: give --scratch-dir a folder on a disk",
            parent.display()
        );
        Ok(Self { binary: binary.to_owned(), folder })
    }

    pub(crate) fn start(&self) -> Result<Server> {
        self.start_with(&["--http", "off"])
    }

    /// Starts Pheme with an HTTP listener too, waits until it is ready, and returns the target that names it.
    pub(crate) fn start_with_http(&self, flags: &[&str]) -> Result<(Server, http::Target)> {
        let address = free_address()?;
        let mut server = self.start_with(&[&["--http", &address], flags].concat())?;
        server.wait_until_listening(&address)?;
        let target = http::Target::of(&server, &address);
        retry(|| target.check_ready())?;
        Ok((server, target))
    }

    pub(crate) fn start_with(&self, flags: &[&str]) -> Result<Server> {
        let address = free_address()?;
        let mut command = Command::new(&self.binary);
        command.arg("serve");
        command.arg("--data-dir").arg(self.folder.path().join("data"));
        command.arg("--key-file").arg(self.folder.path().join("key"));
        command.args(["--kafka", &address, "--auto-ports"]).args(flags);
        command.env("PHEME_CLUSTER_SECRET", &*CLUSTER_SECRET);
        self.launch(&mut command, &address)
    }

    /// Starts Redis so that it keeps Pheme's promise: a reply comes only after a sync.
    pub(crate) fn start_redis(&self) -> Result<Server> {
        let address = free_address()?;
        let (host, port) = address.split_once(':').expect("an address has a port");
        let mut command = Command::new(&self.binary);
        command.args(["--bind", host, "--port", port, "--dir"]).arg(self.folder.path());
        command.args(["--appendonly", "yes", "--appendfsync", "always", "--save", ""]);
        self.launch(&mut command, &address)
    }

    /// Starts a server that takes `-c FILE`. `configure` writes that file's text, given an address and a folder.
    pub(crate) fn start_configured(&self, configure: impl FnOnce(&str, &Path) -> String) -> Result<Server> {
        let (address, file) = (free_address()?, self.folder.path().join("server.conf"));
        std::fs::write(&file, configure(&address, self.folder.path()))?;
        self.launch(Command::new(&self.binary).arg("-c").arg(file), &address)
    }

    fn launch(&self, command: &mut Command, address: &str) -> Result<Server> {
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let mut server = Server::spawn(command.stdout(log.try_clone()?).stderr(log), address.to_owned())?;
        server.wait_until_listening(address)?;
        Ok(server)
    }

    /// Adds the end of the server's log to `error`, since the log is about to be removed.
    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let log = std::fs::read_to_string(self.log_path()).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        match &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..] {
            [] => error,
            last => anyhow::anyhow!("{error:#}\nThe server's log ends:\n  {}", last.join("\n  ")),
        }
    }

    fn log_path(&self) -> PathBuf {
        self.folder.path().join("log")
    }
}
