//! When acknowledgements came: goodput over time, and the longest that any lane went without one.

use std::time::{Duration, Instant};

/// The span that goodput is counted over.
pub(crate) const BUCKET: Duration = Duration::from_millis(100);

pub(crate) struct Timeline {
    started: Instant,
    /// Each lane's latest acknowledgement, or else the start.
    latest: Vec<Instant>,
    pub(crate) longest_gap: Duration,
    /// Records acknowledged in each [`BUCKET`].
    buckets: Vec<u64>,
}

impl Timeline {
    pub(crate) fn new(started: Instant, lanes: usize) -> Self {
        Self { started, latest: vec![started; lanes], longest_gap: Duration::ZERO, buckets: Vec::new() }
    }

    pub(crate) fn note(&mut self, now: Instant, lane: u32, records: u64) {
        let previous = std::mem::replace(&mut self.latest[lane as usize], now);
        self.longest_gap = self.longest_gap.max(now - previous);
        let bucket = buckets_in(now - self.started);
        self.buckets.resize(self.buckets.len().max(bucket + 1), 0);
        self.buckets[bucket] += records;
    }

    /// Records a second, in each bucket of the first `span`.
    pub(crate) fn goodput(&self, span: Duration) -> Vec<f64> {
        let counts = self.buckets.iter().chain(std::iter::repeat(&0)).take(buckets_in(span));
        counts.map(|&records| records as f64 / BUCKET.as_secs_f64()).collect()
    }

    pub(crate) fn records(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

fn buckets_in(span: Duration) -> usize {
    (span.as_nanos() / BUCKET.as_nanos()) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_lane_s_gap_shows_though_another_goes_on() {
        let started = Instant::now();
        let mut timeline = Timeline::new(started, 2);
        for (at_ms, lane, records) in [(10, 0, 1), (20, 1, 2), (150, 0, 4), (310, 0, 1), (320, 1, 7)] {
            timeline.note(started + Duration::from_millis(at_ms), lane, records);
        }
        assert_eq!(timeline.longest_gap, Duration::from_millis(300));
        assert_eq!(timeline.goodput(5 * BUCKET), [30.0, 40.0, 0.0, 80.0, 0.0]);
    }
}
