//! Producing, in batches or one record at a time.

use std::panic::resume_unwind;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};

use crate::kafka::Target;
use crate::kafka::reader::verify;
use crate::kafka::topic::Topic;
use crate::kafka::writer::{Records, Writer};
use crate::measure::{Extent, Figures, Meter, percentiles};

#[derive(Args)]
pub(crate) struct Produce {
    #[command(flatten)]
    pub(super) records: Records,
    #[command(flatten)]
    extent: Extent,
    /// How many clients write at once.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    producers: u32,
    /// Records a second from all producers together [default: unlimited].
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

impl Produce {
    pub(super) fn run(&self, target: &Target, topic: &Topic) -> Result<Figures> {
        let rate_per_s = self.rate.map(|rate| f64::from(rate) / f64::from(self.producers));
        measure(target, topic, &self.records, self.extent, self.producers, |writer, extent| {
            let started = Instant::now();
            let remaining = |sent| Ok(if extent.is_over(started, sent) { 0 } else { extent.remaining(sent) });
            let sent = writer.stream(rate_per_s, remaining)?;
            Ok(Progress { acknowledged: sent, latencies: Vec::new() })
        })
    }
}

#[derive(Args)]
pub(crate) struct OneAtATime {
    #[command(flatten)]
    pub(super) records: Records,
    #[command(flatten)]
    extent: Extent,
    /// How many clients write at once.
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    producers: u32,
}

impl OneAtATime {
    pub(super) fn run(&self, target: &Target, topic: &Topic) -> Result<Figures> {
        measure(target, topic, &self.records, self.extent, self.producers, |writer, extent| {
            let (started, mut latencies) = (Instant::now(), Vec::new());
            while !extent.is_over(started, latencies.len() as u64) {
                let sent_at = Instant::now();
                writer.write(1)?;
                latencies.push(sent_at.elapsed());
            }
            Ok(Progress { acknowledged: latencies.len() as u64, latencies })
        })
    }
}

/// What one producer achieved.
struct Progress {
    acknowledged: u64,
    latencies: Vec<Duration>,
}

/// Has each producer do `work` on a thread of its own: once to warm up, and once measured.
fn measure(
    target: &Target,
    topic: &Topic,
    records: &Records,
    extent: Extent,
    producers: u32,
    work: impl Fn(&mut Writer, Extent) -> Result<Progress> + Copy + Send,
) -> Result<Figures> {
    let mut writers: Vec<_> =
        (0..producers).map(|id| Writer::connect(target, topic, records, id)).collect::<Result<_>>()?;
    let mut run = |extent: Extent| -> Result<Vec<Progress>> {
        std::thread::scope(|scope| {
            let spawn =
                |(writer, index)| scope.spawn(move || work(writer, extent.share(index, producers.into())));
            let threads: Vec<_> = writers.iter_mut().zip(0..).map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        })
    };
    run(extent.warm_up())?;

    let meter = Meter::start(target.process())?;
    let progress = run(extent)?;
    let mut figures =
        meter.finish(progress.iter().map(|each| each.acknowledged).sum(), records.record_bytes)?;
    figures.extend(percentiles(progress.into_iter().flat_map(|each| each.latencies).collect()));

    verify(target, topic, &Writer::joint_ledger(&writers))?;
    Ok(figures)
}
