use pheme_broker::assigned::{AssignedError, Destination, Move, Occupancy, Poll};
use pheme_broker::{Broker, Draft, Offset, Timestamp};

use crate::readers::*;

/// The committed offset, lag and owner of each partition.
async fn progress(broker: &Broker) -> Vec<(Option<i64>, u64, Option<usize>)> {
    let rows = broker.group_report(GROUP).await.unwrap().partitions;
    rows.iter().map(|row| (row.committed.map(|offset| offset.0), row.lag().unwrap(), row.owner)).collect()
}

fn to(partition: Option<i32>, to: Destination) -> Move {
    Move { topic: "orders".into(), partition, to }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_follows_a_handover_is_refused_whole_but_a_poll_commits_what_is_still_owned() {
    let broker = broker_with(2).await;
    publish(&broker, 0, 3).await;
    publish(&broker, 1, 3).await;
    let first = Reader::join(&broker, "first", &["orders"]).await;
    let both = [at(0, 2), at(1, 2)];

    // Both are queued before either is applied.
    let (_, late) =
        tokio::join!(biased; Reader::join(&broker, "second", &["orders"]), first.commit(&broker, &both));
    assert_eq!(late, Err(AssignedError::NotOwner { topic: "orders".into(), partition: 1, owned: vec![0] }));
    assert_eq!(progress(&broker).await, [(None, 3, Some(0)), (None, 3, Some(1))]);

    first.poll(&broker, Poll { commit: both.to_vec(), ..up_to(1) }).await;
    assert_eq!(progress(&broker).await, [(Some(2), 1, Some(0)), (None, 3, Some(1))]);
    assert_eq!(first.commit(&broker, &[at(0, -1)]).await, Err(AssignedError::NegativeOffset));
}

#[tokio::test(start_paused = true)]
async fn offsets_are_set_to_an_end_an_offset_or_a_time_all_together_or_not_at_all() {
    let broker = broker_with(2).await;
    let dated = |time| Draft { partition: Some(0), timestamp: Some(Timestamp(time)), ..Draft::default() };
    broker.send(&broker.topic("orders").unwrap(), [10, 20, 30].map(dated).into(), None).await.unwrap();
    let reset = async |moves: &[Move]| broker.reset_group(GROUP, moves, None).await;

    assert_eq!(reset(&[to(None, Destination::Latest)]).await.unwrap(), [at(0, 3), at(1, 0)]);
    assert_eq!(reset(&[to(Some(0), Destination::Earliest)]).await.unwrap(), [at(0, 0)]);
    assert_eq!(reset(&[to(Some(0), Destination::Time(Timestamp(31)))]).await.unwrap(), [at(0, 3)]);
    assert_eq!(reset(&[to(Some(0), Destination::Time(Timestamp(11)))]).await.unwrap(), [at(0, 1)]);

    let beyond = reset(&[to(None, Destination::Offset(Offset(2)))]).await.unwrap_err();
    assert_eq!(beyond.to_string(), "partition 1 of topic orders takes offsets 0 to 0, not 2");
    let twice = reset(&[to(None, Destination::Latest), to(Some(1), Destination::Earliest)]).await;
    assert!(matches!(twice, Err(AssignedError::NamedTwice { partition: 1, .. })));
    assert_eq!(progress(&broker).await, [(Some(1), 2, None), (Some(0), 0, None)]);
}

#[tokio::test(start_paused = true)]
async fn a_group_is_reset_or_deleted_only_while_it_has_no_members() {
    let broker = broker_with(1).await;
    let reader = Reader::join(&broker, "reader", &["orders"]).await;
    reader.commit(&broker, &[at(0, 0)]).await.unwrap();
    let reset = broker.reset_group(GROUP, &[to(None, Destination::Latest)], None).await;
    assert_eq!(reset, Err(AssignedError::HasMembers));
    assert_eq!(broker.delete_group(GROUP, None).await, Err(AssignedError::HasMembers));

    reader.leave(&broker).await;
    assert_eq!(broker.group_report(GROUP).await.unwrap().occupancy, Occupancy::Empty);
    for _ in 0..2 {
        broker.delete_group(GROUP, key("delete")).await.unwrap();
    }
    assert_eq!(broker.delete_group(GROUP, None).await, Err(AssignedError::UnknownGroup));
}

#[tokio::test(start_paused = true)]
async fn a_listing_of_several_pages_has_each_group_once() {
    let broker = broker_with(50_000).await;
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        broker.join_group(name, ACCOUNT, joining("reader", &["orders"]), None).await.unwrap();
    }
    let mut listed = Vec::new();
    broker.visit_groups(|report| listed.push(report.name)).await.unwrap();
    listed.sort();
    assert_eq!(listed, names);
}
