//! Exact percentiles, from every sample.

use std::time::Duration;

use super::{Figures, milliseconds};

const PER_MILLE: [(&str, usize); 4] =
    [("latency_p50_ms", 500), ("latency_p99_ms", 990), ("latency_p999_ms", 999), ("latency_max_ms", 1000)];

/// Each figure is the smallest sample that the given share of all samples does not exceed.
pub(crate) fn percentiles(mut samples: Vec<Duration>) -> Figures {
    samples.sort_unstable();
    let at = |per_mille: usize| samples.get((samples.len() * per_mille).div_ceil(1000).checked_sub(1)?);
    PER_MILLE.iter().filter_map(|&(name, per_mille)| Some((name, milliseconds(*at(per_mille)?)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_nearest_ranks() {
        let figures = percentiles((1..=2000).rev().map(Duration::from_secs).collect());
        let seconds: Vec<f64> = figures.iter().map(|(_, value_ms)| value_ms / 1e3).collect();
        assert_eq!(seconds, [1000.0, 1980.0, 1998.0, 2000.0]);
    }
}
