//! How long a run lasts, and when each of its messages is due.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

const DEFAULT_DURATION: Duration = Duration::from_secs(3);

#[derive(Args, Clone, Copy)]
pub(crate) struct Extent {
    /// Stop after this long [default: 3, unless --count is given].
    #[arg(long, value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// Stop after this many messages.
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Extent {
    pub(crate) fn of(count: u64) -> Self {
        Self { seconds: None, count: Some(count) }
    }

    /// The unmeasured run that comes first.
    pub(crate) fn warm_up(self) -> Self {
        Self {
            seconds: self.duration().map(|duration| duration / 3),
            count: self.count.map(|count| count.div_ceil(3)),
        }
    }

    /// The part that falls to sender `index` of `senders`.
    pub(crate) fn share(self, index: u64, senders: u64) -> Self {
        Self { count: self.count.map(|count| count / senders + u64::from(index < count % senders)), ..self }
    }

    /// Whether a run that began at `started` and has sent `sent` messages is over.
    pub(crate) fn is_over(self, started: Instant, sent: u64) -> bool {
        self.remaining(sent) == 0 || self.duration().is_some_and(|duration| started.elapsed() >= duration)
    }

    pub(crate) fn remaining(self, sent: u64) -> u64 {
        self.count.unwrap_or(u64::MAX) - sent
    }

    /// How many messages fall due at a fixed rate.
    pub(crate) fn count_at(self, rate_per_s: f64) -> u64 {
        let in_time = self.duration().map(|duration| (duration.as_secs_f64() * rate_per_s).ceil() as u64);
        in_time.unwrap_or(u64::MAX).min(self.remaining(0))
    }

    fn duration(self) -> Option<Duration> {
        self.seconds.or(self.count.is_none().then_some(DEFAULT_DURATION))
    }
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let duration = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!duration.is_zero(), "must be more than zero");
    Ok(duration)
}

/// Send times that are fixed in advance. A stall does not move them, so the messages it holds up
/// are counted as late instead of going unmeasured.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    start: Instant,
    rate_per_s: f64,
}

impl Schedule {
    pub(crate) fn starting_now(rate_per_s: f64) -> Self {
        Self { start: Instant::now(), rate_per_s }
    }

    pub(crate) fn due(self, index: u64) -> Instant {
        self.start + Duration::from_secs_f64(index as f64 / self.rate_per_s)
    }

    pub(crate) fn wait_for(self, index: u64) {
        std::thread::sleep(self.due(index).saturating_duration_since(Instant::now()));
    }
}
