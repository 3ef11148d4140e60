//! Kafka's workloads, driven through librdkafka.

mod cluster_rows;
mod mock;
mod native;
mod reader;
mod rows;
mod target;
#[cfg(test)]
mod tests;
mod topic;
mod workload;
mod writer;

pub(crate) use self::cluster_rows::{CLUSTER_ROWS, LONG_ROWS};
pub(crate) use self::mock::Mock;
pub(crate) use self::rows::ROWS;
pub(crate) use self::target::Target;
pub(crate) use self::workload::Workload;
