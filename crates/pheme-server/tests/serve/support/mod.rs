//! A folder to run the binary in, the running binary, and clients for it.

mod cluster;
mod kafka;
mod server;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) use cluster::{eventually, read, settled, write};
pub(crate) use kafka::Kafka;
pub(crate) use server::{Exit, Server};
use tempfile::TempDir;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_pheme");

/// A user's working and home folder, with the configuration folder inside it.
pub(crate) struct Home(TempDir);

impl Home {
    pub(crate) fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative)
    }

    pub(crate) fn write(&self, relative: &str, contents: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub(crate) fn is_empty(&self) -> bool {
        fs::read_dir(self.0.path()).unwrap().next().is_none()
    }

    /// `program` as this user would run it, with no variable of the test's own.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear();
        command.env("HOME", self.path("")).env("XDG_CONFIG_HOME", self.path("config"));
        command
    }

    /// `pheme serve` on free ports. `flags` are separated by spaces.
    pub(crate) fn command(&self, flags: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(["serve", "--auto-ports"]).args(flags.split_whitespace());
        command
    }

    pub(crate) fn start(&self, flags: &str) -> Server {
        Server::start(&mut self.command(flags))
    }

    /// Runs a server that must refuse to start.
    pub(crate) fn refusal(&self, flags: &str) -> Exit {
        Server::refusal(&mut self.command(flags))
    }
}

/// Every file in `folder`, which has no subfolders, with its contents.
pub(crate) fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

pub(crate) fn holds(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}
