use pheme_broker::{
    CreateTopicError, DeleteTopicError, Draft, NewTopic, Offset, Once, OnceError, Place, PublishError,
    SendError,
};
use pheme_storage::TestDisk;

use crate::support::{Stream, new_topic, open, pass_seconds};
use crate::timed::draft;

fn once(key: &str, request: &str) -> Option<Once> {
    Some(Once::new("billing", key.as_bytes(), b"scope", request.as_bytes()))
}

#[tokio::test(start_paused = true)]
async fn a_large_request_is_split_to_fit_the_topic_and_keeps_its_order() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[("max.message.bytes", "500")]).await;
    let values: Vec<_> = (0..100).map(|number| number.to_string().repeat(number * 2)).collect();

    let sent =
        stream.broker.send(&stream.topic, values.iter().map(|value| draft(value, &[])).collect(), None).await;

    assert!(sent.unwrap().iter().map(|sent| sent.place).eq((0..100).map(|offset| Place::At(Offset(offset)))));
    assert_eq!(stream.values().await, values);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_stored_if_any_message_fails_its_checks() {
    let broker = open(&TestDisk::new(0)).await;
    let topic = broker.create_topic(new_topic("t", 2, &[("max.message.bytes", "500")])).await.unwrap();
    let to = |partition, draft| Draft { partition: Some(partition), ..draft };

    for (bad, reason) in [
        (to(2, draft("", &[])), "its partitions are 0 to 1"),
        (to(1, draft(&"x".repeat(500), &[])), "max.message.bytes is 500"),
        (to(1, draft("", &[("pheme-ttl-ms", "x")])), "record 1: pheme-ttl-ms"),
    ] {
        let refusal = broker.send(&topic, vec![to(0, draft("good", &[])), bad], None).await.unwrap_err();
        assert!(refusal.to_string().contains(reason), "{refusal}");
    }
    assert_eq!(Stream::of(&broker, "t", 0).bounds(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_repeated_request_gets_its_first_reply_across_a_power_cut_until_two_minutes_have_passed() {
    let disk = TestDisk::new(0);
    let broker = open(&disk).await;
    let topic = broker.create_topic(new_topic("t", 4, &[])).await.unwrap();
    let keyed = |key: u8| Draft { key: Some(vec![key].into()), ..draft("keyed", &[]) };
    let unkeyed = [draft("plain", &[]), draft("held", &[("pheme-delay-ms", "900000")]), draft("plain", &[])];
    let drafts = || (0..9).map(keyed).chain(unkeyed.clone()).collect();
    let first = broker.send(&topic, drafts(), once("key", "body")).await.unwrap();
    broker.cluster().checkpoint().await.unwrap();
    disk.cut_power();

    pass_seconds(119).await;
    let broker = open(&disk.reboot()).await;
    let count = || topic.partitions().map(|partition| broker.bounds(partition).unwrap().end.0).sum::<i64>();
    assert_eq!(broker.send(&topic, drafts(), once("key", "body")).await, Ok(first));
    let changed = broker.send(&topic, drafts(), once("key", "another body")).await;
    assert_eq!((changed, count()), (Err(SendError::Publish(PublishError::Once(OnceError::Mismatch))), 11));

    pass_seconds(3).await;
    broker.send(&topic, drafts(), once("key", "body")).await.unwrap();
    assert_eq!(count(), 22);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_creation_or_deletion_succeeds_again_and_does_nothing() {
    let broker = open(&TestDisk::new(0)).await;
    let create = async |key| {
        broker
            .create_topic(NewTopic { once: once(key, ""), ..NewTopic::named("t") })
            .await
            .map(|topic| topic.id)
    };
    let first = create("create").await.unwrap();
    assert_eq!(
        (create("create").await, create("other").await),
        (Ok(first), Err(CreateTopicError::AlreadyExists))
    );

    broker.delete_topic_named("t", once("delete", "")).await.unwrap();
    assert_eq!(create("create").await, Ok(first));
    assert_eq!(broker.delete_topic_named("t", None).await, Err(DeleteTopicError::UnknownTopic));
    let second = create("again").await.unwrap();
    broker.delete_topic_named("t", once("delete", "")).await.unwrap();
    assert_eq!(broker.topic("t").map(|topic| topic.id), Some(second));
}

#[tokio::test(start_paused = true)]
async fn no_part_of_a_request_is_stored_after_one_of_its_partition_that_failed() {
    let stream = Stream::create(&open(&TestDisk::new(0)).await, "t", &[("max.message.bytes", "500")]).await;
    let value = "x".repeat(300);
    let held = || draft(&value, &[("pheme-id", "taken"), ("pheme-delay-ms", "900000")]);
    stream.broker.send(&stream.topic, vec![held()], None).await.unwrap();

    stream.broker.send(&stream.topic, vec![held(), draft(&value, &[])], None).await.unwrap_err();
    pass_seconds(1).await;
    assert_eq!(stream.bounds(), (0, 0));
}
