//! Pheme nodes on this machine that form one cluster, watched through `/v1/cluster`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use ureq::Agent;

use crate::interrupt;
use crate::limits::{PATIENCE, SETTLING_PATIENCE};
use crate::server::{Installation, Server, free_address};

const STATUS_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct Cluster {
    binary: PathBuf,
    scratch_dir: PathBuf,
    agent: Agent,
    /// The first node's status URL.
    url: String,
    /// Declared before their folders, so that they are killed first.
    pub(crate) servers: Vec<Server>,
    installations: Vec<Installation>,
}

impl Cluster {
    /// A cluster of no nodes.
    pub(crate) fn new(binary: &Path, scratch_dir: &Path) -> Self {
        Self {
            binary: binary.to_owned(),
            scratch_dir: scratch_dir.to_owned(),
            agent: Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build().into(),
            url: String::new(),
            servers: Vec::new(),
            installations: Vec::new(),
        }
    }

    /// Starts an empty node, which founds the cluster or joins it.
    pub(crate) fn grow(&mut self) -> Result<()> {
        let (http, peer);
        let flags: &[&str] = if self.servers.is_empty() {
            http = free_address()?;
            self.url = format!("http://{http}/v1/cluster");
            &["--http", &http]
        } else {
            peer = self.wait_for("the first node answers", |_| true)?["nodes"][0]["peer"].take();
            &["--http", "off", "--join", peer.as_str().context("the first node has no peer address")?]
        };
        let installation = self.installations.push_mut(Installation::new(&self.binary, &self.scratch_dir)?);
        self.servers.push(installation.start_with(flags)?);
        Ok(())
    }

    /// Waits until every node votes with a whole copy of every group.
    pub(crate) fn wait_until_settled(&self) -> Result<()> {
        self.wait_for("the cluster is settled", |status| self.is_settled(status)).map(drop)
    }

    /// Waits until the leaders are spread as well, after which none has a reason to change.
    pub(crate) fn wait_until_balanced(&self) -> Result<()> {
        let is_in_place = |group: &Value| group["leader"] == group["preferred_leader"];
        let is_balanced =
            |status: &Value| self.is_settled(status) && list(&status["groups"]).all(is_in_place);
        self.wait_for("the leaders are spread", is_balanced).map(drop)
    }

    /// The sum of all groups' terms, which rises by at least one with each election.
    pub(crate) fn terms(&self) -> Result<u64> {
        let terms = list(&self.status()?["groups"]).map(|group| group["term"].as_u64()).sum::<Option<u64>>();
        terms.context("a group has no term")
    }

    /// The node that leads the most groups, metadata included.
    pub(crate) fn busiest_leader(&self) -> Result<&Server> {
        let status = self.status()?;
        let led =
            |node: &&Value| list(&status["groups"]).filter(|group| group["leader"] == node["id"]).count();
        let address =
            &list(&status["nodes"]).max_by_key(led).context("no node is listed")?["clients"]["kafka"];
        self.servers
            .iter()
            .find(|server| *address == server.address)
            .context("the leader is none of our nodes")
    }

    /// Adds the end of each node's log to `error`.
    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        self.installations.iter().fold(error, |error, installation| installation.explain(error))
    }

    fn is_settled(&self, status: &Value) -> bool {
        let voters = |group: &Value| list(&group["copies"]).filter(|copy| copy["is_voter"] == true).count();
        status["is_settled"] == true
            && list(&status["groups"]).all(|group| voters(group) == self.servers.len())
    }

    fn status(&self) -> Result<Value> {
        Ok(serde_json::from_reader(self.agent.get(&self.url).call()?.into_body().into_reader())?)
    }

    fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let deadline = Instant::now() + SETTLING_PATIENCE;
        loop {
            match self.status() {
                Ok(status) if holds(&status) => return Ok(status),
                last if Instant::now() > deadline => bail!("gave up waiting until {what}: {}", last?),
                _ => interrupt::check()?,
            }
            std::thread::sleep(STATUS_INTERVAL);
        }
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
