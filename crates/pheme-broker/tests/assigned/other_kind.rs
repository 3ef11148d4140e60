use pheme_broker::Offset;
use pheme_broker::assigned::{AssignedError, Occupancy};
use pheme_broker::group::{Committed, GroupError, GroupState};

use crate::readers::*;

#[tokio::test(start_paused = true)]
async fn the_two_kinds_take_turns_and_go_on_from_each_others_offsets() {
    let broker = broker_with(1).await;
    publish(&broker, 0, 5).await;
    let (groups, partition) = (broker.groups(), broker.topic("orders").unwrap().partition(0).unwrap());
    let offset = |offset| vec![(partition, Committed::new(Offset(offset), None, "").unwrap())];

    let kafka = KafkaReader::join(&broker).await.unwrap();
    groups.commit(GROUP, Some(kafka.caller()), offset(2)).await.unwrap();
    assert_eq!(Reader::try_join(&broker, "reader", &[]).await.err(), Some(AssignedError::HasKafkaMembers));
    assert_eq!(broker.delete_group(GROUP, None).await, Err(AssignedError::HasKafkaMembers));
    let report = broker.group_report(GROUP).await.unwrap();
    assert_eq!((report.occupancy, &*report.members[0].name), (Occupancy::Kafka, "consumer-1"));
    assert_eq!((report.partitions[0].owner, report.partitions[0].lag()), (Some(0), Some(3)));
    groups.leave(GROUP, &[kafka.caller().identity]).unwrap();

    let reader = Reader::join(&broker, "reader", &["orders"]).await;
    assert_eq!(places(&reader.poll(&broker, taking_one()).await), [(0, 2)]);
    assert_eq!(KafkaReader::join(&broker).await.err(), Some(GroupError::AssignedByServer));
    assert_eq!(groups.commit(GROUP, None, offset(0)).await, Err(GroupError::UnknownMember));
    assert_eq!(groups.list()[GROUP].state, GroupState::Stable);
    assert_eq!(groups.describe(GROUP).unwrap().unwrap().members[0].client_id, "reader");
    reader.leave(&broker).await;

    KafkaReader::join(&broker).await.unwrap();
    assert_eq!(groups.committed(GROUP, partition).unwrap().unwrap().offset(), Offset(3));
}

#[tokio::test(start_paused = true)]
async fn of_two_kinds_that_join_at_once_only_the_first_gets_in() {
    let broker = broker_with(1).await;
    let (assigned, kafka) =
        tokio::join!(biased; Reader::try_join(&broker, "reader", &[]), KafkaReader::join(&broker));
    assert_eq!(kafka.err(), Some(GroupError::AssignedByServer));
    assigned.unwrap().leave(&broker).await;

    let (kafka, assigned) =
        tokio::join!(biased; KafkaReader::join(&broker), Reader::try_join(&broker, "reader", &[]));
    assert_eq!((kafka.is_ok(), assigned.err()), (true, Some(AssignedError::HasKafkaMembers)));
}
