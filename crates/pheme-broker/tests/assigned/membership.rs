use std::time::Duration;

use futures_util::future::join_all;
use pheme_broker::assigned::{AssignedError, Caller, Joining, Start};
use pheme_storage::TestDisk;
use tokio::time::{Instant, sleep, timeout};

use crate::readers::*;
use crate::support::{new_topic, open};

#[tokio::test(start_paused = true)]
async fn members_hear_at_once_as_others_come_and_go_and_one_too_many_waits() {
    let broker = broker_with(2).await;
    let mut first = Reader::join(&broker, "first", &["orders"]).await;
    assert_eq!(shares(&first.0), "orders [0, 1]");

    let began = Instant::now();
    let (heard, second) =
        tokio::join!(first.next_shares(&broker), Reader::join(&broker, "second", &["refunds", "orders"]));
    assert_eq!([heard.unwrap(), shares(&second.0)], ["orders [0]", "orders [1] refunds [0]"]);
    assert!(began.elapsed() < Duration::from_millis(100));

    let mut third = Reader::join(&broker, "third", &["orders"]).await;
    assert_eq!(shares(&third.0), "orders []");
    let dropped = vec!["orders".into(), "never subscribed".into()];
    let rest = broker.resubscribe(second.caller(), &[], dropped, Start::Earliest, None).await.unwrap();
    assert_eq!(shares(&rest), "refunds [0]");
    assert_eq!(third.next_shares(&broker).await.unwrap(), "orders [1]");
    assert!(timeout(SESSION / 2, first.next_shares(&broker)).await.is_err());

    first.leave(&broker).await;
    assert_eq!(third.next_shares(&broker).await.unwrap(), "orders [0, 1]");
}

#[tokio::test(start_paused = true)]
async fn a_silent_member_times_out_while_waiting_keeps_another_alive_without_a_write() {
    let disk = TestDisk::new(1);
    let broker = open(&disk).await;
    create_topics(&broker, 1).await;
    let silent = Reader::join(&broker, "silent", &["orders"]).await;
    let mut waiting = Reader::join(&broker, "waiting", &["orders"]).await;

    let began = Instant::now();
    assert_eq!(waiting.next_shares(&broker).await.unwrap(), "orders [0]");
    assert_eq!(began.elapsed().as_secs_f32().round(), SESSION.as_secs_f32());
    assert_eq!(silent.shares(&broker).await, Err(AssignedError::UnknownMember));

    sleep(SESSION / 2).await;
    let changes = disk.changes();
    assert!(waiting.try_poll(&broker, up_to(1), 4 * SESSION, None).await.unwrap().runs.is_empty());
    assert_eq!(disk.changes(), changes);
}

#[tokio::test(start_paused = true)]
async fn a_name_has_one_holder_whom_neither_its_predecessor_nor_another_account_can_act_as() {
    let broker = broker_with(1).await;
    let old = Reader::join(&broker, "worker", &["orders"]).await;
    let namesake = Reader::try_join(&broker, "worker", &[]).await;
    assert_eq!(namesake.err(), Some(AssignedError::NameTaken("worker".into())));
    sleep(2 * SESSION).await;
    let new = Reader::join(&broker, "worker", &["orders"]).await;

    for caller in [old.caller(), Caller { account: "admin", ..new.caller() }] {
        let refusals = [
            broker.commit_as_member(caller, vec![at(0, 1)], None).await,
            broker.resubscribe(caller, &[], vec!["orders".into()], Start::Earliest, None).await.map(drop),
            broker.watch_assignment(caller, None, Duration::ZERO).await.map(drop),
            broker.leave_group(caller, None).await,
        ];
        assert_eq!(refusals, [const { Err(AssignedError::UnknownMember) }; 4]);
    }
    assert_eq!(new.shares(&broker).await.unwrap(), "orders [0]");
}

#[tokio::test(start_paused = true)]
async fn a_refused_join_leaves_nothing_and_a_repeated_one_gets_the_same_place() {
    let broker = broker_with(1).await;
    let join = |joining, once| broker.join_group(GROUP, ACCOUNT, joining, once);
    let hasty = Joining { session_timeout_ms: Some(999), ..Joining::default() };
    assert_eq!(join(hasty, None).await, Err(AssignedError::InvalidSessionTimeout));
    assert_eq!(join(joining("", &[]), None).await, Err(AssignedError::InvalidName));
    let unknown = join(joining("a", &["orders", "missing"]), None).await;
    assert_eq!(unknown, Err(AssignedError::UnknownTopic("missing".into())));
    assert_eq!(broker.group_report(GROUP).await.err(), Some(AssignedError::UnknownGroup));

    let first = join(Joining::default(), key("join")).await.unwrap();
    assert_eq!(join(Joining::default(), key("join")).await.unwrap(), first);
    assert_eq!(broker.group_report(GROUP).await.unwrap().members.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_leaves_no_subscription_or_offset_for_a_new_one_of_its_name() {
    let broker = broker_with(2).await;
    let mut reader = Reader::join(&broker, "reader", &["orders", "refunds"]).await;
    reader.commit(&broker, &[at(0, 5)]).await.unwrap();

    broker.delete_topic_named("orders", None).await.unwrap();
    broker.create_topic(new_topic("orders", 2, &[])).await.unwrap();
    assert_eq!(reader.next_shares(&broker).await.unwrap(), "refunds [0]");
    assert_eq!(reader.commit(&broker, &[at(0, 6)]).await, Err(AssignedError::NotSubscribed("orders".into())));
    assert!(broker.committed_offsets(GROUP).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn members_and_their_seniority_outlast_a_crash_and_a_checkpoint() {
    let mut disk = TestDisk::new(1);
    let mut broker = open(&disk).await;
    create_topics(&broker, 1).await;
    let mut readers = Vec::new();
    for name in ["c", "b", "a"] {
        readers.push(Reader::join(&broker, name, &["orders"]).await);
    }
    for is_orderly in [false, true] {
        if is_orderly {
            broker.close().await.unwrap();
        }
        drop(broker);
        disk = disk.reboot();
        sleep(3 * SESSION).await;
        broker = open(&disk).await;
        sleep(SESSION / 2).await;
        for reader in &readers {
            let now = broker.watch_assignment(reader.caller(), None, Duration::ZERO).await;
            assert_eq!(now.as_ref(), Ok(&reader.0));
        }
    }
    readers[0].leave(&broker).await;
    assert_eq!(readers[1].shares(&broker).await.unwrap(), "orders [0]");
}

#[tokio::test(start_paused = true)]
async fn members_that_join_together_share_evenly_and_time_out_together() {
    let broker = broker_with(1000).await;
    let names = Vec::from_iter((0..100).map(|number| format!("reader {number}")));
    join_all(names.iter().map(|name| Reader::join(&broker, name, &["orders"]))).await;

    let report = broker.group_report(GROUP).await.unwrap();
    assert!(report.members.iter().all(|member| member.topics[0].partitions.len() == 10));
    assert_eq!(report.partitions.len(), 1000);
    sleep(2 * SESSION).await;
    assert_eq!(broker.group_report(GROUP).await.err(), Some(AssignedError::UnknownGroup));
}
