//! Leases, receipts and waiting.

use std::time::Duration;

use futures_util::future::join_all;
use pheme_broker::Once;
use pheme_broker::queue::{Change, LeaseRequest, QueueError, Verdict};
use pheme_storage::TestDisk;
use tokio::time::{Instant, sleep};

use crate::jobs::{FAIL, Jobs, asking, draft, number, offsets, receipts};
use crate::support::{open, pass_seconds};

async fn jobs(partitions: u32) -> Jobs {
    Jobs::create(&open(&TestDisk::new(1)).await, partitions, &[]).await
}

#[tokio::test(start_paused = true)]
async fn a_first_lease_starts_at_the_beginning_and_each_queue_has_its_own_progress() {
    let jobs = jobs(1).await;
    jobs.add(0..5).await;
    let (other, late) = (jobs.beside("other"), jobs.beside("late"));
    late.set(Change { starts_at_end: true, ..Change::default() }).await;
    jobs.add(5..6).await;

    assert_eq!(offsets(&jobs.lease(2).await), [0, 1]);
    assert_eq!(offsets(&jobs.lease(2).await), [2, 3]);
    assert_eq!(offsets(&other.lease(1).await), [0]);
    assert_eq!(offsets(&late.lease(9).await), [5]);
    assert_eq!((jobs.counts().await, other.counts().await), ([2, 4, 0, 0], [5, 1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_lease_comes_back_after_a_pause_that_doubles_up_to_its_ceiling() {
    let jobs = jobs(1).await;
    jobs.set(Change {
        lease_ms: Some(500),
        max_attempts: Some(0),
        max_backoff_ms: Some(5000),
        ..Change::default()
    })
    .await;
    jobs.add(0..1).await;
    let mut leased = jobs.lease(1).await.remove(0);

    for (attempt, pause_ms) in (2..).zip([1000, 2000, 4000, 5000, 5000, 5000]) {
        let next = jobs.queue.lease(&asking(1, 60_000), None).await.unwrap().remove(0);
        let late_ms = next.until.0 - 500 - leased.until.0 - pause_ms;
        assert!(next.attempt == attempt && (0..=2).contains(&late_ms), "{next:?} is {late_ms} ms late");
        leased = next;
    }
}

#[tokio::test(start_paused = true)]
async fn a_receipt_is_worth_nothing_for_a_later_attempt_another_queue_or_a_queue_made_again() {
    let jobs = jobs(1).await;
    jobs.add(0..1).await;
    let (stale, other) = (jobs.lease(1).await, jobs.beside("other"));
    other.lease(1).await;
    assert_eq!(other.settle(&stale, Verdict::Acknowledge).await, 1);

    pass_seconds(32).await;
    let current = jobs.lease(1).await;
    for verdict in [Verdict::Acknowledge, Verdict::Extend { lease_ms: None }, FAIL] {
        assert_eq!(jobs.settle(&stale, verdict).await, 1);
    }
    assert_eq!(jobs.counts().await, [0, 1, 0, 0]);

    jobs.queue.delete(None).await.unwrap();
    assert_eq!(jobs.lease(1).await[0].attempt, 1);
    assert_eq!(jobs.settle(&current, Verdict::Acknowledge).await, 1);
}

#[tokio::test(start_paused = true)]
async fn concurrent_leases_share_a_partition_and_a_sync_without_colliding() {
    let disk = TestDisk::new(1);
    let jobs = Jobs::create(&open(&disk).await, 1, &[]).await;
    jobs.add(0..3300).await;
    jobs.settle(&jobs.lease(800).await, FAIL).await;

    let syncs = disk.syncs();
    let leases = join_all((0..32).map(|_| jobs.lease(100))).await;

    assert!(disk.syncs() - syncs <= 8, "{} syncs", disk.syncs() - syncs);
    assert!(leases.iter().all(|leased| leased.len() == 100));
    let mut all = offsets(&leases.concat());
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..3200));
}

#[tokio::test(start_paused = true)]
async fn one_call_draws_from_every_partition_and_none_waits_for_anothers_backlog() {
    let jobs = jobs(5).await;
    jobs.add(0..10).await;
    assert_eq!(jobs.lease(100).await.len(), 10);

    // Partitions 0 and 2 share a shard, and 1 is on the other.
    jobs.add((0..40_000).map(|count| count * 5).chain([1, 2])).await;
    let mut others = 0;
    for _ in 0..200 {
        others += jobs.lease(190).await.iter().filter(|leased| leased.receipt.partition() > 0).count();
    }
    assert_eq!(others, 2);
}

#[tokio::test(start_paused = true)]
async fn waiting_workers_take_turns_and_hear_of_a_deletion() {
    let jobs = jobs(3).await;
    jobs.lease(1).await;
    let wait = |jobs: Jobs| tokio::spawn(async move { jobs.queue.lease(&asking(1, 200_000), None).await });
    let mut waiting = Vec::new();
    for _ in 0..4 {
        waiting.push(wait(jobs.clone()));
        sleep(Duration::from_millis(5)).await;
    }

    let started = Instant::now();
    jobs.add([1]).await;
    assert_eq!(number(&waiting.remove(0).await.unwrap().unwrap()[0].message), 1);
    jobs.add([2, 3]).await;
    sleep(Duration::from_millis(5)).await;
    assert_eq!(waiting.extract_if(.., |worker| worker.is_finished()).count(), 2);
    jobs.queue.delete(None).await.unwrap();

    assert_eq!(waiting.remove(0).await.unwrap().unwrap_err(), QueueError::UnknownQueue);
    assert!(started.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn expired_messages_are_never_leased_even_if_they_were_read_ahead_or_returned() {
    let jobs = jobs(1).await;
    let fleeting = || draft("fleeting", &[("pheme-ttl-ms", "5000")]);
    jobs.send((0..5000).map(|_| fleeting()).chain([draft("lasting", &[]), fleeting()])).await;
    jobs.settle(&jobs.lease(2).await, FAIL).await;

    pass_seconds(6).await;
    assert_eq!(offsets(&jobs.lease(10).await), [5000]);
    assert_eq!(jobs.counts().await, [0, 1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_stops_at_its_size_but_takes_one_message_of_any() {
    let jobs = jobs(1).await;
    jobs.send((0..9).map(|_| draft(vec![0; 1000], &[]))).await;
    for (max_bytes, count) in [(1, 1), (2500, 3)] {
        let request = LeaseRequest { max_bytes, ..asking(9, 0) };
        assert_eq!(jobs.queue.lease(&request, None).await.unwrap().len(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_lease_gets_the_same_messages_from_all_its_shards() {
    let jobs = jobs(4).await;
    jobs.add(0..6).await;
    let once = Some(Once::new("", b"key", b"", b""));
    let first = jobs.queue.lease(&asking(10, 0), once).await.unwrap();
    jobs.add(6..20).await;

    let second = jobs.queue.lease(&asking(10, 0), once).await.unwrap();
    assert_eq!(receipts(&second), receipts(&first));
    assert!(first.iter().zip(&second).all(|(one, other)| one.message == other.message));
    assert_eq!(jobs.counts().await, [14, 6, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn idle_queues_and_waiting_workers_write_nothing() {
    let disk = TestDisk::new(1);
    let jobs = Jobs::create(&open(&disk).await, 4, &[]).await;
    jobs.add(0..8).await;
    jobs.settle(&jobs.lease(4).await, Verdict::Acknowledge).await;
    jobs.settle(&jobs.lease(4).await, Verdict::Return { delay_ms: Some(3_600_000), reason: None }).await;
    pass_seconds(20).await;

    let changes = disk.changes();
    assert!(jobs.queue.lease(&asking(1, 120_000), None).await.unwrap().is_empty());
    assert_eq!(disk.changes(), changes);
}

#[tokio::test(start_paused = true)]
async fn a_topic_of_many_partitions_has_room_for_few_queues() {
    let jobs = jobs(100_000).await;
    for name in 0..10 {
        jobs.beside(&name.to_string()).set(Change::default()).await;
    }
    assert_eq!(jobs.queue.lease(&asking(1, 0), None).await.unwrap_err(), QueueError::TooManyQueues);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_dropped_before_its_answer_uses_no_attempt() {
    let jobs = jobs(4).await;
    jobs.set(Change::default()).await;
    jobs.add(0..8).await;
    assert!(futures_util::FutureExt::now_or_never(jobs.lease(8)).is_none());
    pass_seconds(1).await;

    assert_eq!(Vec::from_iter(jobs.lease(8).await.iter().map(|leased| leased.attempt)), [1; 8]);
}

#[tokio::test(start_paused = true)]
async fn a_kept_lease_ends_only_with_an_acknowledgement() {
    let jobs = jobs(1).await;
    jobs.add(0..1).await;
    let leased = jobs.lease(1).await;
    for verdict in [Verdict::Keep, Verdict::Extend { lease_ms: Some(1) }, Verdict::Release, FAIL] {
        assert_eq!(jobs.settle(&leased, verdict).await, 0);
        pass_seconds(60).await;
        assert_eq!(jobs.counts().await, [0, 1, 0, 0]);
    }
    jobs.settle(&leased, Verdict::Acknowledge).await;
    assert_eq!(jobs.counts().await, [0; 4]);
}
