//! Runs rows of measurements on Pheme and on a yardstick in turn, so that both meet the same noise.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};

use crate::cluster::Cluster;
use crate::interrupt;
use crate::measure::Figures;
use crate::report::{Comparison, Format, Runs};
use crate::server::{Installation, Server};

#[derive(Args)]
pub(crate) struct Suite {
    /// The `pheme` binary, built with --release.
    #[arg(long, value_name = "PATH")]
    pheme: PathBuf,
    /// The yardstick of the rows for delayed delivery: Redis 6.2 or later.
    #[arg(long, value_name = "PATH", default_value = "redis-server")]
    redis: PathBuf,
    /// A yardstick of the MQTT rows.
    #[arg(long, value_name = "PATH", default_value = "mosquitto")]
    pub(crate) mosquitto: PathBuf,
    /// The other yardstick of the MQTT rows.
    #[arg(long, value_name = "PATH", default_value = "nats-server")]
    pub(crate) nats: PathBuf,
    /// Run only these rows.
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// How many runs each median is taken over.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// Where the servers keep their data while they run: a disk with 15 GB free.
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    scratch_dir: PathBuf,
    /// Draw goodput through the median run of `failover`.
    #[arg(long, value_name = "FILE.svg")]
    pub(crate) plot: Option<PathBuf>,
    /// How long `steady` lasts.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    pub(crate) minutes: u32,
    /// How much the new node of `catch-up` has to copy.
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u32).range(1..))]
    pub(crate) megabytes: u32,
    /// Divide the counts in the rows for MQTT and delayed delivery by this, to try them out quickly.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=10_000))]
    shrink: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: fn(&Suite) -> Result<Comparison>,
}

/// A name, and what makes one run.
pub(crate) type Yardstick<'a> = (&'static str, &'a dyn Fn() -> Result<Figures>);

impl Suite {
    /// Prints each row as it ends. A row that fails does not stop the others. `long_rows` run only
    /// when they are named.
    pub(crate) fn run(&self, rows: &[Row], long_rows: &[Row], format: Format) -> Result<()> {
        let rows = if self.only.is_empty() { rows } else { &[rows, long_rows].concat() };
        let names: Vec<&str> = rows.iter().map(|row| row.name).collect();
        if let Some(unknown) = self.only.iter().find(|name| !names.contains(&name.as_str())) {
            bail!("there is no row {unknown:?}; the rows are {}", names.join(", "));
        }
        let mut failed = Vec::new();
        for row in
            rows.iter().filter(|row| self.only.is_empty() || self.only.iter().any(|name| name == row.name))
        {
            let outcome = (row.run)(self);
            interrupt::check()?;
            match outcome {
                Ok(comparison) => println!("{}", format.comparison(row.name, row.about, &comparison)),
                Err(error) => {
                    eprintln!("{} failed: {error:#}\n", row.name);
                    failed.push(row.name);
                }
            }
        }
        ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));
        Ok(())
    }

    /// Lends `work` an empty installation of Pheme, and removes it afterwards.
    pub(crate) fn with_installation<T>(&self, work: impl FnOnce(&Installation) -> Result<T>) -> Result<T> {
        self.with_installation_of(&self.pheme, work)
    }

    /// The same for Redis.
    pub(crate) fn with_redis<T>(&self, work: impl FnOnce(&Installation) -> Result<T>) -> Result<T> {
        self.with_installation_of(&self.redis, work)
    }

    pub(crate) fn with_installation_of<T>(
        &self,
        binary: &Path,
        work: impl FnOnce(&Installation) -> Result<T>,
    ) -> Result<T> {
        let installation = Installation::new(binary, &self.scratch_dir)?;
        work(&installation).map_err(|error| installation.explain(error))
    }

    pub(crate) fn shrunk(&self, count: u64) -> u64 {
        count / self.shrink
    }

    /// Lends `work` a Pheme that has just started with no data.
    pub(crate) fn with_new_pheme(&self, work: impl FnOnce(&Server) -> Result<Figures>) -> Result<Figures> {
        self.with_installation(|installation| work(&installation.start()?))
    }

    /// Lends `work` a new cluster that has settled on `nodes` nodes.
    pub(crate) fn with_cluster<T>(
        &self,
        nodes: usize,
        work: impl FnOnce(&mut Cluster) -> Result<T>,
    ) -> Result<T> {
        let mut cluster = Cluster::new(&self.pheme, &self.scratch_dir);
        let formed = (0..nodes).try_for_each(|_| cluster.grow()).and_then(|()| cluster.wait_until_balanced());
        formed.and_then(|()| work(&mut cluster)).map_err(|error| cluster.explain(error))
    }

    /// Repeats a run that has no yardstick.
    pub(crate) fn alone(&self, mut pheme: impl FnMut() -> Result<Figures>) -> Result<Comparison> {
        let runs = (0..self.runs).map(|_| pheme()).collect::<Result<_>>()?;
        Ok(Comparison { pheme: Runs(runs), yardsticks: Vec::new() })
    }

    /// Alternates between Pheme and the yardstick called `name`.
    pub(crate) fn in_turn(
        &self,
        pheme: impl Fn() -> Result<Figures>,
        name: &'static str,
        yardstick: impl Fn() -> Result<Figures>,
    ) -> Result<Comparison> {
        self.in_turn_with(pheme, &[(name, &yardstick)])
    }

    /// Takes Pheme and several yardsticks in turn.
    pub(crate) fn in_turn_with(
        &self,
        pheme: impl Fn() -> Result<Figures>,
        yardsticks: &[Yardstick],
    ) -> Result<Comparison> {
        let mut comparison = Comparison {
            pheme: Runs(Vec::new()),
            yardsticks: yardsticks.iter().map(|&(name, _)| (name, Runs(Vec::new()))).collect(),
        };
        for _ in 0..self.runs {
            comparison.pheme.0.push(pheme()?);
            for ((name, run), (_, runs)) in yardsticks.iter().zip(&mut comparison.yardsticks) {
                runs.0.push(run().context(*name)?);
            }
        }
        Ok(comparison)
    }
}
