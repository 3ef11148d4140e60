//! The CPU time and memory of a process on this machine, or the sum over a cluster's.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::Figures;
use crate::interrupt;
use crate::limits::{PATIENCE, POLL_INTERVAL, QUIET_CORE_SHARE, QUIET_NODE_CORE_SHARE};

pub(crate) struct Processes(Vec<Pid>);

impl Processes {
    pub(crate) fn new(ids: &[u32]) -> Self {
        Self(ids.iter().map(|id| Pid::from_raw(id.cast_signed())).collect())
    }

    pub(super) fn own() -> Self {
        Self(vec![Pid::this()])
    }

    /// User plus system time of all threads, ended ones too. The process's CPU clock counts
    /// nanoseconds, where `/proc/PID/stat` counts hundredths of a second.
    pub(super) fn cpu(&self) -> Result<Duration> {
        let of = |&id| {
            let time = ClockId::pid_cpu_clock_id(id).and_then(ClockId::now);
            time.map(Duration::from).with_context(|| format!("cannot read the CPU time of process {id}"))
        };
        self.0.iter().map(of).sum()
    }

    /// The CPU time once the processes have been quiet for `span`, that span included.
    pub(super) fn cpu_once_quiet(&self, span: Duration) -> Result<Duration> {
        let quiet_share = match self.0.len() {
            1 => QUIET_CORE_SHARE,
            nodes => QUIET_NODE_CORE_SHARE * nodes as f64,
        };
        let deadline = Instant::now() + PATIENCE;
        let samples_in_span = span.div_duration_f64(POLL_INTERVAL).round() as usize;
        let mut samples = VecDeque::new();
        loop {
            let cpu = self.cpu()?;
            samples.push_back(cpu);
            if samples.len() > samples_in_span
                && samples.pop_front().is_some_and(|before| cpu - before < span.mul_f64(quiet_share))
            {
                return Ok(cpu);
            }
            ensure!(Instant::now() < deadline, "the server is still busy after {PATIENCE:?} without load");
            interrupt::check()?;
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Resident memory now, and the most since each process started.
    pub(crate) fn memory(&self) -> Result<Figures> {
        Ok(vec![
            ("server_memory_mib", self.total_mib("VmRSS:")?),
            ("server_peak_memory_mib", self.total_mib("VmHWM:")?),
        ])
    }

    pub(crate) fn resident_bytes(&self) -> Result<f64> {
        Ok(self.total_mib("VmRSS:")? * f64::from(1 << 20))
    }

    fn total_mib(&self, field: &str) -> Result<f64> {
        self.0.iter().map(|&id| mebibytes(id, field)).sum()
    }
}

fn mebibytes(id: Pid, field: &str) -> Result<f64> {
    let path = format!("/proc/{id}/status");
    let status = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("process {id} has ended"))?.trim().parse::<f64>()? / 1024.0)
}
