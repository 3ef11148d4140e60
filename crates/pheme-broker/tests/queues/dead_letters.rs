//! Messages that run out of attempts.

use pheme_broker::queue::{Change, DeadLetterTopic, Fate, Position, QueueError, Verdict};
use pheme_storage::TestDisk;

use crate::jobs::{ALL, FAIL, Jobs, draft, dying_after, header, number, offsets};
use crate::support::{Stream, new_topic, open, pass_seconds};

async fn jobs(partitions: u32, settings: &[(&str, &str)], change: Change) -> Jobs {
    let jobs = Jobs::create(&open(&TestDisk::new(1)).await, partitions, settings).await;
    jobs.set(change).await;
    jobs
}

async fn retry_all(jobs: &Jobs) -> u64 {
    jobs.queue.resolve_dead(Fate::Retry, None, None).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_has_its_history_and_no_lifetime_or_delay() {
    let jobs = jobs(1, &[], dying_after(2)).await;
    let timing = [("pheme.ttl.ms", "9000"), ("pheme.delay.ms", "8000")];
    jobs.broker.create_topic(new_topic("failed", 1, &timing)).await.unwrap();
    jobs.send([draft(
        "value",
        &[("own", "kept"), ("Pheme-TTL-ms", "40000"), ("pheme-dead-queue", "forged")],
    )])
    .await;

    let lapsing = jobs.lease(1).await.remove(0);
    pass_seconds(32).await;
    let verdict = Verdict::Return { delay_ms: None, reason: Some("two\nlines") };
    jobs.settle(&jobs.lease(1).await, verdict).await;
    pass_seconds(1).await;
    assert_eq!(jobs.letters().await.len(), 1);
    pass_seconds(60).await;

    let [letter] = jobs.letters().await.try_into().unwrap();
    assert_eq!(
        (&letter.key, &letter.value, letter.expires),
        (&lapsing.message.key, &lapsing.message.value, None)
    );
    let names = ["topic", "queue", "partition", "offset", "attempts", "reason"];
    let values = names.map(|name| header(&letter, &format!("pheme-dead-{name}")).unwrap());
    assert_eq!(values, ["jobs", "work", "0", "0", "2", "two\nlines"]);
    let history: Vec<_> = header(&letter, "pheme-dead-history").unwrap().lines().collect();
    assert_eq!(history[0], format!("1 {} the lease lapsed", lapsing.until.0));
    assert!(history[1].starts_with("2 ") && history[1].ends_with(" two lines"));
    assert_eq!((header(&letter, "own"), letter.headers().count()), (Some("kept"), 8));

    // The original has expired by now.
    assert_eq!(retry_all(&jobs).await, 1);
    let again = jobs.lease(1).await.remove(0);
    assert_eq!((again.attempt, again.message.value.as_ref()), (1, letter.value.as_ref()));
    assert_eq!(again.message.headers().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_message_as_large_as_its_topic_allows_reaches_a_stricter_dead_letter_topic() {
    let jobs = jobs(1, &[("max.message.bytes", "100000")], dying_after(1)).await;
    jobs.broker.create_topic(new_topic("failed", 1, &[("max.message.bytes", "1000")])).await.unwrap();
    jobs.send([draft(vec![7; 99_900], &[]), draft("small", &[])]).await;

    jobs.fail_all().await;
    pass_seconds(1).await;

    let sizes: Vec<_> =
        jobs.letters().await.iter().map(|letter| letter.value.as_ref().unwrap().len()).collect();
    assert_eq!(sizes, [99_900, 5]);
}

#[tokio::test(start_paused = true)]
async fn dead_messages_go_back_once_and_to_their_own_queue_alone() {
    let jobs = jobs(3, &[], dying_after(1)).await;
    let other = jobs.beside("other");
    jobs.add(0..4000).await;
    other.settle(&other.lease(4000).await, Verdict::Acknowledge).await;
    jobs.fail_all().await;
    pass_seconds(1).await;
    assert_eq!((jobs.letters().await.len(), jobs.counts().await), (4000, [0, 0, 0, 4000]));

    let (mut listed, mut from) = (Vec::new(), Some(Position::default()));
    while let Some(position) = from {
        let page = jobs.queue.dead(position, pheme_broker::Take { max_messages: 900, ..ALL }).await.unwrap();
        assert!(page.messages.iter().all(|dead| dead.letter.is_some()));
        listed.extend(
            page.messages.iter().map(|dead| (dead.partition, dead.message.offset.0, number(&dead.message))),
        );
        from = page.next;
    }
    assert!(listed.len() == 4000 && listed.is_sorted());
    assert!(
        listed.iter().all(|&(partition, offset, number)| number as i64 == offset * 3 + i64::from(partition))
    );

    let (one, another) = tokio::join!(retry_all(&jobs), retry_all(&jobs));
    assert_eq!((one + another, jobs.counts().await), (4000, [4000, 0, 0, 0]));
    assert_eq!((jobs.lease(9000).await.len(), other.lease(1).await.len()), (4000, 0));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_retention_has_taken_comes_back_from_its_letter_and_can_die_again() {
    let disk = TestDisk::new(1);
    let jobs = Jobs::create(&open(&disk).await, 1, &[("retention.ms", "1000")]).await;
    jobs.set(dying_after(1)).await;
    jobs.add(0..2).await;
    jobs.fail_all().await;
    pass_seconds(10).await;
    assert_eq!(Stream::of(&jobs.broker, "jobs", 0).bounds(), (2, 2));

    assert_eq!(retry_all(&jobs).await, 2);
    jobs.broker.close().await.unwrap();
    let jobs = Jobs::of(&open(&disk).await);
    let leased = jobs.lease(9).await;
    assert_eq!((offsets(&leased), number(&leased[1].message)), (vec![0, 1], 1));
    jobs.settle(&leased[1..], FAIL).await;
    pass_seconds(1).await;

    assert_eq!(Vec::from_iter(jobs.letters().await.iter().map(number)), [0, 1, 1]);
    assert_eq!(Stream::of(&jobs.broker, "jobs", 0).bounds(), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn dead_messages_wait_in_the_queue_until_there_is_a_topic_that_they_may_go_to() {
    let jobs =
        jobs(1, &[("retention.ms", "1000")], Change { max_attempts: Some(1), ..Change::default() }).await;
    jobs.add(0..1).await;
    jobs.fail_all().await;
    pass_seconds(10).await;
    let dead = jobs.queue.dead(Position::default(), ALL).await.unwrap().messages.remove(0);
    assert_eq!((header(&dead.message, "pheme-dead-reason"), dead.letter.is_none()), (Some("no luck"), true));

    let existing = DeadLetterTopic { name: "failed".to_owned(), may_create: false };
    let change = Change { dead_letter_topic: Some(existing), ..Change::default() };
    let compacted = jobs.broker.create_topic(new_topic("failed", 1, &[("cleanup.policy", "compact")])).await;
    assert!(matches!(jobs.queue.set(change.clone(), None).await, Err(QueueError::Invalid(_))));
    jobs.broker.delete_topic(compacted.unwrap().id).await.unwrap();
    let plain = jobs.broker.create_topic(new_topic("failed", 1, &[])).await.unwrap();
    jobs.set(change).await;
    pass_seconds(1).await;
    assert_eq!(jobs.letters().await.len(), 1);

    jobs.broker.delete_topic(plain.id).await.unwrap();
    jobs.add(1..2).await;
    jobs.fail_all().await;
    pass_seconds(10).await;
    assert!(jobs.broker.topic("failed").is_none());
    jobs.broker.create_topic(new_topic("failed", 2, &[])).await.unwrap();
    pass_seconds(2).await;
    assert_eq!(Vec::from_iter(jobs.letters().await.iter().map(number)), [1]);
    // No copy of the first is left.
    assert_eq!((retry_all(&jobs).await, jobs.counts().await), (1, [1, 0, 0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_dead_message_in_the_queue_expires_unless_it_is_sent_back_in_time() {
    let jobs = jobs(1, &[], Change { max_attempts: Some(1), ..Change::default() }).await;
    jobs.send(["1000", "9000"].map(|ttl_ms| draft("value", &[("pheme-ttl-ms", ttl_ms)]))).await;
    jobs.fail_all().await;
    pass_seconds(2).await;

    assert_eq!(retry_all(&jobs).await, 1);
    pass_seconds(10).await;
    assert_eq!((offsets(&jobs.lease(9).await), jobs.counts().await), (vec![1], [0, 1, 0, 0]));
}
