use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use pheme_broker::batch::{Compression, Producer};
use pheme_broker::schedule::{HeldError, NewDue, TimingError};
use pheme_broker::{
    Broker, BrokerOptions, Clock, Draft, Offset, Place, PublishError, ReadLimit, SendError, Timestamp,
};
use pheme_storage::{StoreSetup, TestDisk};
use tokio::time::sleep;

use crate::support::{Stream, new_topic, open, pass_seconds, seeds, segment_bytes, tiny, try_open};
use crate::timed::{draft, value_of};

const DELAY: &str = "pheme-delay-ms";
const ID: &str = "pheme-id";
/// Virtual time moves in whole milliseconds, and a commit takes one or two.
const LATE_MAX_MS: i64 = 5;
const YEAR_MS: &str = "31536000000";

#[tokio::test(start_paused = true)]
async fn held_messages_block_nothing_and_appear_in_due_order_on_time() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    let mut dues = Vec::new();
    for (value, delay) in
        [("a year", YEAR_MS), ("3 s", "3000"), ("1 s", "1000"), ("1 s too", "1000"), ("9 ms", "9")]
    {
        dues.push(stream.now() + delay.parse::<i64>().unwrap() + 1);
        let place = stream.post(value, &[(DELAY, delay)]).await;
        assert_eq!(place, Ok(Place::HeldUntil(Timestamp(dues[dues.len() - 1]))));
    }
    assert_eq!(stream.post("now", &[(DELAY, "0")]).await, Ok(Place::At(Offset(0))));

    for (end, due) in [(1, dues[4]), (2, dues[2]), (4, dues[1])] {
        stream.broker.wait_for_records(&[(stream.partition, Offset(end))]).await;
        assert!((0..=LATE_MAX_MS).contains(&(stream.now() - due)), "{} ms late", stream.now() - due);
    }

    assert_eq!(stream.values().await, ["now", "9 ms", "1 s", "1 s too", "3 s"]);
    assert_eq!(stream.held_count().await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_released_record_keeps_all_but_its_delay_headers_and_stays_compressed() {
    for codec in Compression::ALL {
        let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
        let (sent_at, headers) = (stream.now(), [("trace", "7"), ("PHEME-DELAY-MS", "500"), (ID, "job")]);
        stream.send(stream.batch(codec, None, &[("held", &headers)])).await.unwrap();
        pass_seconds(1).await;

        let [message] = &stream.messages_from(Offset(0)).await[..] else { panic!("one message was sent") };
        assert_eq!(message.timestamp.0, sent_at);
        assert_eq!(
            message.headers().map(|header| header.name).collect::<Vec<_>>(),
            [&b"trace"[..], b"pheme-id"]
        );
        let fetched = stream.broker.fetch(
            stream.partition,
            Offset(0),
            ReadLimit { max_bytes: 999, at_least_one: true },
        );
        assert_eq!(fetched.await.unwrap().batches[0].compression(), codec);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_producer_mixes_held_and_plain_records_and_a_repeat_changes_nothing() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    let producer = |base_sequence| Some(Producer { id: 7, epoch: 0, base_sequence });
    let records = [("a", &[][..]), ("held", &[(DELAY, "900"), (ID, "x")]), ("b", &[])];
    let mixed = stream.batch(Compression::Lz4, producer(0), &records);

    for _ in 0..2 {
        assert!(stream.send(mixed.clone()).await.unwrap().held_since.is_some());
    }
    let next = stream.send(stream.batch(Compression::None, producer(3), &[("c", &[])])).await.unwrap();
    assert_eq!((next.base_offset, next.held_since), (Offset(2), None));
    pass_seconds(1).await;
    stream.send(mixed).await.unwrap();
    pass_seconds(2).await;

    assert_eq!(stream.values().await, ["a", "b", "c", "held"]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_a_record_that_cannot_be_honoured_is_refused_whole() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    stream.post("first", &[(DELAY, "5000"), (ID, "taken")]).await.unwrap();
    let named = |id| [(DELAY, "10"), (ID, id)];

    for (bad, reason) in [
        ([(DELAY, "soon"), (ID, "y")], "\"soon\""),
        (named("taken"), "already held"),
        (named("x"), "already held"),
    ] {
        let batch =
            stream.batch(Compression::Zstd, None, &[("plain", &[]), ("good", &named("x")), ("bad", &bad)]);
        let refusal = stream.send(batch).await.unwrap_err().to_string();
        assert!(refusal.starts_with("record 2: ") && refusal.contains(reason), "{refusal}");
    }

    pass_seconds(6).await;
    stream.post("second", &named("taken")).await.unwrap();
    pass_seconds(1).await;
    assert_eq!(stream.values().await, ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_topics_delay_counts_from_each_timestamp_so_a_later_arrival_can_go_first() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[("pheme.delay.ms", "2000")]).await;
    let stamped =
        |value, age: i64| Draft { timestamp: Some(Timestamp(stream.now() - age)), ..draft(value, &[]) };
    stream.broker.send(&stream.topic, vec![stamped("new", 0), stamped("older", 1500)], None).await.unwrap();
    stream.broker.send(&stream.topic, vec![stamped("overdue", 9000)], None).await.unwrap();

    sleep(Duration::from_millis(1999)).await;
    assert_eq!(stream.values().await, ["overdue", "older"]);
    sleep(Duration::from_millis(2)).await;
    assert_eq!(stream.values().await, ["overdue", "older", "new"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_is_cancelled_or_moved_by_its_id() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    let (broker, topic) = (&stream.broker, &stream.topic);
    for id in ["cancelled", "sooner", "later"] {
        stream.post(id, &[(DELAY, "3000"), (ID, id), ("pheme-ttl-ms", "60000")]).await.unwrap();
    }
    pass_seconds(1).await;
    let after = |seconds| NewDue::After(Duration::from_secs(seconds));

    assert_eq!(broker.cancel_held(topic, b"cancelled", None).await.unwrap().len(), 1);
    broker.reschedule_held(topic, b"sooner", after(1), None).await.unwrap();
    broker.reschedule_held(topic, b"later", after(9), None).await.unwrap();
    let too_late = broker.reschedule_held(topic, b"later", after(60), None).await;
    assert!(matches!(too_late, Err(HeldError::Timing(TimingError::ExpiresFirst { .. }))));

    sleep(Duration::from_millis(1100)).await;
    assert_eq!(stream.values().await, ["sooner"]);
    pass_seconds(7).await;
    assert_eq!(stream.values().await, ["sooner"]);
    pass_seconds(1).await;
    assert_eq!(stream.values().await, ["sooner", "later"]);
    for id in ["cancelled", "sooner"] {
        assert!(matches!(broker.cancel_held(topic, id.as_bytes(), None).await, Err(HeldError::UnknownId)));
    }
}

#[tokio::test(start_paused = true)]
async fn held_messages_are_listed_in_due_order_across_partitions_and_counted() {
    let broker = open(&TestDisk::new(0)).await;
    let topic = broker.create_topic(new_topic("t", 5, &[])).await.unwrap();
    let numbered = |number: i32| {
        let headers = [(DELAY, &*(1000 * (number % 10 + 1)).to_string()), (ID, &number.to_string())];
        Draft { partition: Some(number % 7 % 5), ..draft(&number.to_string(), &headers) }
    };
    broker.send(&topic, (0..100).map(numbered).collect(), None).await.unwrap();
    sleep(Duration::from_millis(2500)).await;

    let (mut listed, mut after) = (Vec::new(), None);
    while listed.is_empty() || after.is_some() {
        let page = broker.list_held(&topic, after, 7).await.unwrap();
        assert!((1..=7).contains(&page.messages.len()));
        listed.extend(page.messages);
        after = page.next;
    }
    let mut expected: Vec<_> = (0..100).filter(|number| number % 10 >= 2).collect();
    expected.sort_by_key(|number| (number % 10, number % 7 % 5));
    assert_eq!(
        listed.iter().map(|held| value_of(&held.message).parse::<i32>().unwrap()).collect::<Vec<_>>(),
        expected
    );
    assert_eq!(broker.find_held(&topic, b"42").await.unwrap()[0].id(), Some(&b"42"[..]));
    for (window_ms, peak_load) in [(1000, 100), (1001, 110), (3000, 120)] {
        let stats = broker.held_stats(&topic, Duration::from_millis(window_ms)).await.unwrap();
        assert_eq!(
            (stats.held, stats.total, stats.next_due, stats.peak_load),
            (80, 100, Some(listed[0].due), peak_load)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_set_back_releases_nothing_early_and_one_set_forward_is_noticed() {
    let (step_ms, steady) = (Arc::new(AtomicI64::new(0)), Clock::starting_at(Timestamp(1_700_000_000_000)));
    let stepped = step_ms.clone();
    let clock = Clock::new(move || Timestamp(steady.now().0 + stepped.load(Ordering::Relaxed)));
    let broker =
        Broker::open(tiny(&TestDisk::new(0)), BrokerOptions { clock, ..BrokerOptions::default() }).await;
    let stream = Stream::create(&broker.unwrap(), "t", &[]).await;
    for (value, delay) in [("soon", "2000"), ("in a year", YEAR_MS)] {
        stream.post(value, &[(DELAY, delay)]).await.unwrap();
    }
    pass_seconds(1).await;

    step_ms.store(-10_000, Ordering::Relaxed);
    pass_seconds(10).await;
    assert!(stream.values().await.is_empty());
    pass_seconds(2).await;
    assert_eq!(stream.values().await, ["soon"]);

    step_ms.store(YEAR_MS.parse().unwrap(), Ordering::Relaxed);
    pass_seconds(1).await;
    step_ms.store(-10_000, Ordering::Relaxed);
    pass_seconds(20).await;
    assert_eq!(stream.values().await, ["soon", "in a year"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_held_for_a_year_pins_no_other_and_deleting_the_topic_frees_it() {
    let disk = TestDisk::new(0);
    let stream = Stream::create(&open(&disk).await, "t", &[("retention.ms", "1000")]).await;
    let filler = "x".repeat(4000);
    for round in 0..40 {
        let kept = [(DELAY, YEAR_MS), (ID, &round.to_string())];
        let records = [(&*filler, &[(DELAY, "2000")][..]), ("kept", &kept), (&filler, &[(DELAY, "1000")])];
        stream.send(stream.batch(Compression::None, None, &records)).await.unwrap();
    }
    assert!(segment_bytes(&disk) > 300_000);

    pass_seconds(40).await;
    assert!(segment_bytes(&disk) < 20_000, "{} bytes", segment_bytes(&disk));
    stream.broker.close().await.unwrap();
    let stream = Stream::of(&open(&disk).await, "t", 0);
    stream.broker.reschedule_held(&stream.topic, b"17", NewDue::At("0"), None).await.unwrap();
    stream.broker.wait_for_records(&[(stream.partition, Offset(80))]).await;
    assert_eq!(stream.messages_from(Offset(80)).await.iter().map(value_of).collect::<Vec<_>>(), ["kept"]);

    stream.broker.delete_topic(stream.topic.id).await.unwrap();
    pass_seconds(20).await;
    assert_eq!(segment_bytes(&disk), 0);
}

#[tokio::test(start_paused = true)]
async fn more_than_memory_holds_comes_out_in_order_though_sooner_messages_follow_it() {
    let broker = try_open(StoreSetup {
        options: pheme_storage::StoreOptions { io: pheme_storage::IoMode::Inline, ..Default::default() },
        ..tiny(&TestDisk::new(0))
    });
    let stream = Stream::create(&broker.await.unwrap(), "t", &[]).await;
    let due = stream.now() + 100_000;
    // The second lot arrives when the first has been read ahead, and displaces some of it.
    for (ranks, seconds) in [(70..220, 97), (0..70, 4)] {
        let mut ranks: Vec<i64> = ranks.collect();
        fastrand::Rng::with_seed(1).shuffle(&mut ranks);
        for rank in ranks {
            let value = format!("{rank:03}") + &"x".repeat(500_000);
            stream.post(&value, &[("pheme-deliver-at", &(due + rank / 2).to_string())]).await.unwrap();
        }
        pass_seconds(seconds).await;
    }

    let mut from = Offset(0);
    while from < Offset(220) {
        let page = stream
            .broker
            .read(stream.partition, from, pheme_broker::Take { max_messages: 1, max_bytes: 1 })
            .await
            .unwrap();
        assert_eq!(value_of(&page.messages[0])[..3].parse::<i64>().unwrap() / 2, from.0 / 2);
        from = page.next;
    }
    assert_eq!((stream.bounds().1, stream.held_count().await), (220, 0));
}

/// Holds, cancels and moves at random, with the power cut now and then. The model is a map of due times.
#[tokio::test(start_paused = true)]
async fn through_power_cuts_each_message_appears_once_in_due_order_and_never_early() {
    for seed in seeds().chain([1000, 1001]) {
        let (mut random, mut disk) = (fastrand::Rng::with_seed(seed), TestDisk::new(seed));
        let mut stream = Stream::create(&open(&disk).await, "t", &[]).await;
        let (mut model, mut seen, mut cuts) = (BTreeMap::<String, i64>::new(), Vec::new(), 0);
        for number in 0..600 {
            let (id, delay) = (number.to_string(), [20, 3000, 90_000][random.usize(..3)]);
            let (delay, other) = (random.u64(1..delay), random.usize(..=number).to_string());
            let amended = match random.u8(..10) {
                0 => {
                    stream.broker.cancel_held(&stream.topic, other.as_bytes(), None).await.map(|_| None).ok()
                }
                1 => {
                    let moved = stream.broker.reschedule_held(
                        &stream.topic,
                        other.as_bytes(),
                        NewDue::After(Duration::from_millis(delay)),
                        None,
                    );
                    moved.await.map(|moved| Some(moved[0].1.0)).ok()
                }
                _ => {
                    let value = format!("{id} {}", "x".repeat(random.usize(..2000)));
                    let Ok(Place::HeldUntil(due)) =
                        stream.post(&value, &[(DELAY, &delay.to_string()), (ID, &id)]).await
                    else {
                        panic!("seed {seed}: a delayed message is held")
                    };
                    model.insert(id, due.0);
                    None
                }
            };
            match amended {
                Some(Some(due)) => assert!(model.insert(other, due).is_some()),
                Some(None) => assert!(model.remove(&other).is_some()),
                None => {}
            }
            let is_cut = random.u8(..40) == 0;
            if is_cut {
                disk.cut_power_at(disk.changes() + random.u64(..6));
            }
            sleep(Duration::from_millis(if number == 599 { 91_000 } else { random.u64(..200) })).await;
            if is_cut {
                disk.cut_power();
                (disk, cuts) = (disk.reboot(), cuts + 1);
                stream = Stream::of(&open(&disk).await, "t", 0);
                sleep(Duration::from_millis(20)).await;
            }
            for message in stream.messages_from(Offset(seen.len() as i64)).await {
                let due = model.remove(value_of(&message).split(' ').next().unwrap());
                seen.push(
                    due.unwrap_or_else(|| panic!("seed {seed}: a message came twice, or though cancelled")),
                );
            }
            assert!(seen.is_sorted() && seen.last().is_none_or(|&due| due <= stream.now()), "seed {seed}");
            assert!(
                model.values().all(|&due| due >= stream.now() - LATE_MAX_MS),
                "seed {seed}: a message is late"
            );
        }
        assert!(model.is_empty() && cuts > 3 && stream.held_count().await == 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_would_expire_before_it_is_due_is_refused() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[("pheme.ttl.ms", "1000")]).await;
    let refusal = stream.post("late", &[(DELAY, "1000")]).await;
    assert!(matches!(
        refusal,
        Err(SendError::Publish(PublishError::Timing { reason: TimingError::ExpiresFirst { .. }, .. }))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_comes_too_late_to_be_held_hears_that_its_first_try_was() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[]).await;
    let records = [("brief", &[(DELAY, "5000"), ("pheme-ttl-ms", "7000")][..])];
    let batch =
        |id| stream.batch(Compression::None, Some(Producer { id, epoch: 0, base_sequence: 0 }), &records);
    let (sent, never_sent) = (batch(1), batch(2));
    stream.send(sent.clone()).await.unwrap();
    pass_seconds(3).await;

    assert!(stream.send(sent).await.unwrap().held_since.is_some());
    assert!(matches!(stream.send(never_sent).await, Err(PublishError::Timing { .. })));
    pass_seconds(3).await;
    assert_eq!((stream.values().await, stream.held_count().await), (vec!["brief".to_owned()], 0));
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_held_messages_have_filled_empties_as_they_are_released() {
    let disk = TestDisk::new(0);
    disk.set_capacity(3 << 20);
    let stream = Stream::create(&open(&disk).await, "t", &[("retention.ms", "1000")]).await;
    let (value, mut accepted) = ("x".repeat(3000), 0);
    let batch = |number: i64| {
        stream.batch(Compression::None, None, &[(&value, &[(DELAY, &(9000 + 300 * number).to_string())])])
    };
    while stream.send(batch(accepted)).await != Err(PublishError::DiskFull) {
        accepted += 1;
    }

    pass_seconds(400).await;

    assert!(accepted > 500);
    assert_eq!((stream.bounds().1, stream.held_count().await), (accepted, 0));
    stream.send(batch(0)).await.unwrap();
}
