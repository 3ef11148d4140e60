//! MQTT's workloads, driven by a bare client that speaks version 3.1.1, which every broker does.

mod fleet;
mod link;
mod packet;
mod rows;
#[cfg(test)]
mod tests;
mod workload;

use clap::{Args, value_parser};

pub(crate) use self::rows::ROWS;
pub(crate) use self::workload::Workload;
use crate::measure::Processes;

#[derive(Args)]
pub(crate) struct Target {
    /// The broker's MQTT listener, which must need neither TLS nor a login.
    #[arg(long, value_name = "HOST:PORT")]
    address: String,
    /// The broker's process, or each node's, to report CPU time and memory.
    #[arg(long, global = true, value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pid: Vec<u32>,
}

impl Target {
    fn process(&self) -> Option<Processes> {
        (!self.pid.is_empty()).then(|| Processes::new(&self.pid))
    }
}
