//! Retention, compaction and deletion under a queue.

use pheme_broker::queue::{Change, Verdict};
use pheme_storage::TestDisk;

use crate::jobs::{Jobs, offsets};
use crate::support::{Stream, open, pass_seconds};

#[tokio::test(start_paused = true)]
async fn retention_stops_at_the_first_message_that_any_queue_owes() {
    let jobs = Jobs::create(&open(&TestDisk::new(1)).await, 2, &[("retention.ms", "1000")]).await;
    let starts = async || {
        pass_seconds(5).await;
        [0, 1].map(|index| Stream::of(&jobs.broker, "jobs", index).bounds().0)
    };
    let idle = jobs.beside("idle");
    idle.set(Change::default()).await;
    jobs.add(0..10).await;
    let (held, done): (Vec<_>, Vec<_>) =
        jobs.lease(10).await.into_iter().partition(|it| it.message.offset.0 == 3);
    jobs.settle(&done, Verdict::Acknowledge).await;
    assert_eq!(starts().await, [0, 0]);

    idle.queue.delete(None).await.unwrap();
    assert_eq!(starts().await, [3, 3]);
    assert_eq!(offsets(&idle.lease(9).await), [3, 4, 3, 4]);
    idle.queue.delete(None).await.unwrap();

    jobs.settle(&held, Verdict::Acknowledge).await;
    assert_eq!(starts().await, [5, 5]);
}

#[tokio::test(start_paused = true)]
async fn compaction_replaces_no_message_that_a_queue_owes_and_a_later_queue_skips_the_holes() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "500"), ("min.cleanable.dirty.ratio", "0")];
    let jobs = Jobs::create(&open(&TestDisk::new(1)).await, 1, &settings).await;
    jobs.set(Change::default()).await;
    for number in 0..4 {
        jobs.add([number]).await;
        pass_seconds(3).await;
    }

    let leased = jobs.lease(9).await;
    assert_eq!(offsets(&leased), [0, 1, 2, 3]);
    jobs.settle(&leased, Verdict::Acknowledge).await;
    pass_seconds(5).await;

    let late = jobs.beside("late");
    assert_eq!((offsets(&late.lease(9).await), late.counts().await), (vec![3], [0, 1, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_takes_its_queues_and_their_deadlines_with_it() {
    let jobs = Jobs::create(&open(&TestDisk::new(1)).await, 2, &[]).await;
    jobs.add(0..4).await;
    jobs.lease(4).await;

    jobs.broker.delete_topic(jobs.topic.id).await.unwrap();
    let jobs = Jobs::create(&jobs.broker, 2, &[]).await;
    pass_seconds(40).await;

    assert!(jobs.broker.queues(&jobs.topic).await.unwrap().is_empty());
    jobs.add(0..1).await;
    jobs.lease(1).await;
    pass_seconds(40).await;
    assert_eq!(jobs.counts().await, [1, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn retention_by_size_goes_on_after_a_queue_has_stopped_it_inside_a_batch() {
    let jobs = Jobs::create(&open(&TestDisk::new(1)).await, 1, &[("retention.bytes", "1")]).await;
    let start = async || {
        pass_seconds(5).await;
        Stream::of(&jobs.broker, "jobs", 0).bounds().0
    };
    jobs.set(Change::default()).await;
    jobs.add(0..10).await;
    jobs.settle(&jobs.lease(3).await, Verdict::Acknowledge).await;
    jobs.add(10..20).await;
    assert_eq!(start().await, 3);
    jobs.add(20..30).await;
    assert_eq!(start().await, 3);

    jobs.queue.delete(None).await.unwrap();
    assert_eq!(start().await, 20);
}
