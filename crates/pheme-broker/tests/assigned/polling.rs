use std::time::Duration;

use futures_util::future::join_all;
use pheme_broker::Draft;
use pheme_broker::assigned::{AssignedError, Joining, Poll, Start};
use pheme_broker::limits::CONCURRENT_PAGES;
use tokio::time::{Instant, sleep, timeout};

use crate::readers::*;

#[tokio::test(start_paused = true)]
async fn messages_come_again_until_they_are_committed_and_a_successor_goes_on_from_there() {
    let broker = broker_with(1).await;
    publish(&broker, 0, 5).await;
    let first = Reader::join(&broker, "first", &["orders"]).await;
    let second = Reader::join(&broker, "second", &["orders"]).await;
    assert_eq!(places(&second.poll(&broker, up_to(2)).await), []);

    assert_eq!(places(&first.poll(&broker, up_to(2)).await), [(0, 0), (0, 1)]);
    let again = first.poll(&broker, up_to(2)).await;
    assert_eq!((places(&again), &again.next), (vec![(0, 0), (0, 1)], &vec![at(0, 2)]));
    assert_eq!(places(&first.poll(&broker, Poll { from: vec![at(0, 3)], ..up_to(1) }).await), [(0, 3)]);
    assert_eq!(places(&first.poll(&broker, Poll { commit: again.next, ..up_to(1) }).await), [(0, 2)]);

    first.leave(&broker).await;
    assert_eq!(places(&second.poll(&broker, Poll { from: vec![at(0, 1)], ..up_to(1) }).await), [(0, 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_partition_neither_crowds_out_the_others_nor_leaves_a_poll_short() {
    let broker = broker_with(40).await;
    for (partition, count) in [(0, 100), (1, 100), (39, 1)] {
        publish(&broker, partition, count).await;
    }
    let reader = Reader::join(&broker, "reader", &["orders"]).await;
    let mut served_first = [0; 40];
    fastrand::seed(1);
    for _ in 0..30 {
        let places = places(&reader.poll(&broker, up_to(30)).await);
        let count = |partition| places.iter().filter(|place| place.0 == partition).count();
        assert!(places.len() == 30 && count(0) >= 10 && count(1) >= 10 && count(39) == 1, "{places:?}");
        served_first[reader.poll(&broker, up_to(1)).await.runs[0].1 as usize] += 1;
    }
    assert!([0, 1, 39].iter().all(|&partition| served_first[partition] > 0));
}

#[tokio::test(start_paused = true)]
async fn a_waiting_poll_ends_with_a_new_message_or_with_a_partition_that_is_handed_over() {
    let broker = broker_with(2).await;
    let first = Reader::join(&broker, "first", &["orders"]).await;
    let second = Reader::join(&broker, "second", &["orders"]).await;
    let (began, second_long) = (Instant::now(), Duration::from_secs(1));

    let (polled, ()) = tokio::join!(first.try_poll(&broker, up_to(9), SESSION, None), async {
        publish(&broker, 1, 1).await;
        sleep(second_long).await;
        publish(&broker, 0, 1).await;
    });
    let polled = polled.unwrap();
    assert_eq!((places(&polled), began.elapsed().as_secs()), (vec![(0, 0)], 1));

    let onward = Poll { commit: polled.next, ..up_to(9) };
    let (polled, ()) = tokio::join!(first.try_poll(&broker, onward, SESSION, None), async {
        sleep(second_long).await;
        second.leave(&broker).await;
    });
    assert_eq!((places(&polled.unwrap()), began.elapsed().as_secs()), (vec![(1, 0)], 2));
}

#[tokio::test(start_paused = true)]
async fn takes_that_race_get_different_messages_and_a_repeat_gets_its_own_even_after_leaving() {
    let broker = broker_with(1).await;
    publish(&broker, 0, 4).await;
    let reader = Reader::join(&broker, "reader", &["orders"]).await;
    let take =
        async |name| places(&reader.try_poll(&broker, taking_one(), SESSION / 2, key(name)).await.unwrap());
    let keys = ["a", "b", "c", "c", "d"];

    let taken = join_all(keys.map(take)).await;
    let mut all = taken.concat();
    all.sort_unstable();
    all.dedup();
    assert_eq!((all, &taken[2]), (vec![(0, 0), (0, 1), (0, 2), (0, 3)], &taken[3]));
    assert_eq!(take("e").await, []);

    reader.leave(&broker).await;
    assert_eq!(join_all(keys.map(take)).await, taken);
}

#[tokio::test(start_paused = true)]
async fn a_take_passes_over_expired_messages() {
    let broker = broker_with(1).await;
    let brief = || Draft { headers: vec![("pheme-ttl-ms".into(), Some("100".into()))], ..Draft::default() };
    for _ in 0..3 {
        broker.send(&broker.topic("orders").unwrap(), vec![brief()], None).await.unwrap();
    }
    publish(&broker, 0, 1).await;
    let reader = Reader::join(&broker, "reader", &["orders"]).await;
    sleep(Duration::from_millis(200)).await;

    assert_eq!(places(&reader.poll(&broker, taking_one()).await), [(0, 3)]);
    assert_eq!(places(&reader.poll(&broker, taking_one()).await), []);
}

#[tokio::test(start_paused = true)]
async fn naming_a_partition_that_is_missing_or_anothers_says_which_would_do() {
    let broker = broker_with(8).await;
    let reader = Reader::join(&broker, "first", &["orders"]).await;
    Reader::join(&broker, "second", &["orders"]).await;
    let refusal = async |topic: &str, partition| {
        let poll = Poll { topic: Some(topic.into()), partition: Some(partition), ..taking_one() };
        reader.try_poll(&broker, poll, Duration::ZERO, None).await.err().unwrap()
    };

    assert_eq!(refusal("orders", 8).await.to_string(), "topic orders has no partition 8; it has 0-7");
    assert!(refusal("orders", 4).await.to_string().ends_with("is another member's; this one has 0-3"));
    assert_eq!(refusal("refunds", 0).await, AssignedError::NotSubscribed("refunds".into()));
    assert_eq!(refusal("missing", 0).await, AssignedError::UnknownTopic("missing".into()));
}

#[tokio::test(start_paused = true)]
async fn starting_at_the_latest_skips_only_what_came_before_the_groups_first_subscription() {
    let broker = broker_with(1).await;
    let join = async || {
        let late = Joining { start: Start::Latest, ..joining("reader", &["orders"]) };
        Reader(broker.join_group(GROUP, ACCOUNT, late, None).await.unwrap())
    };
    publish(&broker, 0, 2).await;
    join().await.leave(&broker).await;
    publish(&broker, 0, 1).await;

    assert_eq!(places(&join().await.poll(&broker, up_to(9)).await), [(0, 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_poll_waits_while_as_many_pages_are_being_read_as_may_be() {
    let broker = broker_with(1).await;
    publish(&broker, 0, 1).await;
    let reader = Reader::join(&broker, "reader", &["orders"]).await;
    let mut turns = join_all((0..CONCURRENT_PAGES).map(|_| broker.page_turn())).await;

    assert!(timeout(Duration::from_secs(1), reader.poll(&broker, up_to(1))).await.is_err());
    turns.pop();
    assert_eq!(places(&reader.poll(&broker, up_to(1)).await), [(0, 0)]);
}
