use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use pheme_broker::batch::Compression;
use pheme_broker::{ConfigError, CreateTopicError, NewTopic, PublishError, TopicConfig};
use pheme_storage::TestDisk;

use crate::support::{Stream, batch_of, new_topic, open, pass_seconds, segment_bytes};

#[tokio::test(start_paused = true)]
async fn a_topic_made_again_starts_empty_and_the_old_one_gives_its_disk_back() {
    let disk = TestDisk::new(0);
    let broker = open(&disk).await;
    let old = Stream::create(&broker, "t", &[]).await;
    for _ in 0..50 {
        old.put("k", Some(&"v".repeat(1000))).await;
    }
    assert!(segment_bytes(&disk) > 40_000);

    broker.delete_topic(old.topic.id).await.unwrap();
    let new = Stream::create(&broker, "t", &[]).await;
    pass_seconds(2).await;

    assert_eq!(
        old.send(batch_of(Compression::None, None, &[(0, "k", None)])).await,
        Err(PublishError::UnknownTopic)
    );
    assert_eq!(segment_bytes(&disk), 0);
    assert_eq!(new.put("k", None).await, 0);
}

#[tokio::test(start_paused = true)]
async fn topics_created_together_share_syncs_and_racing_creators_get_one_topic() {
    let disk = TestDisk::new(0);
    let broker = open(&disk).await;
    let syncs = disk.syncs();

    let names: Vec<_> = (0..40).map(|number| format!("t{}", number % 20)).collect();
    let topics = try_join_all(names.iter().map(|name| broker.topic_or_create(name))).await.unwrap();

    assert!(disk.syncs() - syncs < 10, "{} syncs", disk.syncs() - syncs);
    assert_eq!(broker.topics().len(), 20);
    assert!(
        (0..20).all(|number| topics[number].as_ref().unwrap().id == topics[number + 20].as_ref().unwrap().id)
    );
}

#[tokio::test(start_paused = true)]
async fn a_creation_whose_caller_went_away_is_finished() {
    let broker = open(&TestDisk::new(0)).await;

    assert!(broker.create_topic(NewTopic::named("t")).now_or_never().is_none());
    pass_seconds(2).await;

    assert_eq!(Stream::of(&broker, "t", 0).put("k", None).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_cannot_be_is_refused_with_the_reason() {
    let broker = open(&TestDisk::new(0)).await;
    let long = "x".repeat(250);
    let badly_named = ["", "..", "a/b", "é", &long].map(|name| broker.create_topic(NewTopic::named(name)));
    assert!(
        join_all(badly_named)
            .await
            .iter()
            .all(|created| matches!(created, Err(CreateTopicError::InvalidName(_))))
    );
    for asked in [0, 100_001] {
        let refusal = broker.create_topic(new_topic("t", asked, &[])).await.unwrap_err();
        assert_eq!(refusal, CreateTopicError::InvalidPartitions { asked });
    }
    let replicated = NewTopic { replication_factor: Some(3), ..NewTopic::named("t") };
    let refusal = broker.create_topic(replicated).await.unwrap_err();
    assert_eq!(refusal, CreateTopicError::InvalidReplicationFactor { asked: 3, kept: 1 });
    let refusal = broker.create_topic(new_topic("t", 1, &[("min.insync.replicas", "2")])).await.unwrap_err();
    assert_eq!(refusal, CreateTopicError::TooFewCopies { asked: 2, synced: 1 });
    assert!(broker.topics().is_empty());
}

#[test]
fn a_setting_that_would_not_be_enforced_is_refused_by_name() {
    assert_eq!(
        TopicConfig::parse([("preallocate", "true")]),
        Err(ConfigError::Unsupported("preallocate".into()))
    );
    let refused = [
        ("cleanup.policy", "archive"),
        ("compression.type", "zstd"),
        ("message.timestamp.type", "LogAppendTime"),
        ("min.cleanable.dirty.ratio", "NaN"),
        ("min.insync.replicas", "0"),
        ("retention.ms", "7d"),
        ("retention.bytes", "-2"),
    ];
    for (name, value) in refused {
        assert!(TopicConfig::parse([(name, value)]).unwrap_err().to_string().starts_with(name));
    }
}
