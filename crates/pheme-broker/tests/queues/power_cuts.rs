//! A queue's whole life, interrupted at each of its writes and syncs in turn.

use std::collections::BTreeSet;

use pheme_broker::queue::{Change, QueueError, Verdict};
use pheme_storage::TestDisk;

use crate::jobs::{FAIL, Jobs, asking, dying_after, number, receipts};
use crate::support::{open, pass_seconds, seeds};

const JOBS: usize = 12;

/// Acknowledges the even messages, noting those for which that was confirmed, and fails the odd ones.
async fn work(jobs: &Jobs, finished: &mut BTreeSet<usize>) -> Result<(), QueueError> {
    jobs.queue.set(Change { lease_ms: Some(500), backoff_ms: Some(0), ..dying_after(2) }, None).await?;
    loop {
        let leased = jobs.queue.lease(&asking(5, 0), None).await?;
        if leased.is_empty() {
            return Ok(());
        }
        assert!(leased.iter().all(|leased| !finished.contains(&number(&leased.message))));
        let (even, odd): (Vec<_>, Vec<_>) =
            leased.into_iter().partition(|it| number(&it.message).is_multiple_of(2));
        assert_eq!(jobs.queue.settle(receipts(&even), Verdict::Acknowledge, None).await?, []);
        finished.extend(even.iter().map(|leased| number(&leased.message)));
        jobs.queue.settle(receipts(&odd), FAIL, None).await?;
    }
}

/// Returns whether the cut came before the end.
async fn survive(seed: u64, cut: u64) -> bool {
    fastrand::seed(seed);
    let (disk, mut finished) = (TestDisk::new(seed), BTreeSet::new());
    let jobs = Jobs::create(&open(&disk).await, 3, &[]).await;
    jobs.add(0..JOBS).await;
    let last_change = disk.changes() + cut;
    disk.cut_power_at(last_change);
    drop(work(&jobs, &mut finished).await);
    pass_seconds(1).await;
    let was_cut = disk.changes() >= last_change;

    let jobs = Jobs::of(&open(&disk.reboot()).await);
    pass_seconds(2).await;
    work(&jobs, &mut finished).await.unwrap();
    pass_seconds(1).await;
    let mut letters = Vec::from_iter(jobs.letters().await.iter().map(number));
    letters.sort_unstable();
    assert_eq!(letters, Vec::from_iter((1..JOBS).step_by(2)), "seed {seed}, cut {cut}");
    assert_eq!(jobs.counts().await, [0, 0, 0, JOBS as u64 / 2], "seed {seed}, cut {cut}");
    was_cut
}

#[test]
fn after_a_power_cut_at_any_point_nothing_finished_comes_back_and_each_dead_letter_is_there_once() {
    for seed in seeds() {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let cuts = (1..).take_while(|&cut| runtime().unwrap().block_on(survive(seed, cut))).count();
        assert!(cuts > 30, "only {cuts} power cuts");
    }
}
