//! The CPU time and memory of a process on this machine.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;

use super::Figures;
use crate::interrupt;
use crate::limits::{PATIENCE, POLL_INTERVAL, QUIET_CORE_SHARE};

#[derive(Clone, Copy)]
pub(crate) struct Process(Pid);

impl Process {
    pub(crate) fn new(id: u32) -> Self {
        Self(Pid::from_raw(id.cast_signed()))
    }

    pub(super) fn own() -> Self {
        Self(Pid::this())
    }

    /// User plus system time of all threads, ended ones too. The process's CPU clock counts
    /// nanoseconds, where `/proc/PID/stat` counts hundredths of a second.
    pub(super) fn cpu(self) -> Result<Duration> {
        let time = ClockId::pid_cpu_clock_id(self.0).and_then(ClockId::now);
        Ok(time.with_context(|| format!("cannot read the CPU time of process {}", self.0))?.into())
    }

    /// The CPU time once the process has been quiet for `span`, that span included.
    pub(super) fn cpu_once_quiet(self, span: Duration) -> Result<Duration> {
        let deadline = Instant::now() + PATIENCE;
        let samples_in_span = span.div_duration_f64(POLL_INTERVAL).round() as usize;
        let mut samples = VecDeque::new();
        loop {
            let cpu = self.cpu()?;
            samples.push_back(cpu);
            if samples.len() > samples_in_span
                && samples.pop_front().is_some_and(|before| cpu - before < span.mul_f64(QUIET_CORE_SHARE))
            {
                return Ok(cpu);
            }
            ensure!(
                Instant::now() < deadline,
                "process {} is still busy after {PATIENCE:?} without load",
                self.0
            );
            interrupt::check()?;
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Resident memory now, and the most since the process started.
    pub(super) fn memory(self) -> Result<Figures> {
        let path = format!("/proc/{}/status", self.0);
        let status = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let mebibytes = |field: &str| -> Result<f64> {
            let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
            Ok(value.with_context(|| format!("process {} has ended", self.0))?.trim().parse::<f64>()?
                / 1024.0)
        };
        Ok(vec![
            ("server_memory_mib", mebibytes("VmRSS:")?),
            ("server_peak_memory_mib", mebibytes("VmHWM:")?),
        ])
    }
}
