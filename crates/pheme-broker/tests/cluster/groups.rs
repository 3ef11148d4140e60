//! Groups of both kinds, through changes of coordinator.

use std::time::Duration;

use futures_util::FutureExt;
use pheme_broker::assigned::{AssignedError, Destination, Move, Occupancy};
use pheme_broker::group::GroupError;

use crate::readers::*;
use crate::world::{World, now};

/// Three nodes, with `orders` spread over them, and the machine that coordinates the group.
fn cluster() -> (World, usize) {
    let mut world = World::cluster_of(3);
    world.on(1, async |broker| create_topics(&broker, 3).await);
    let coordinator = coordinator_among(&mut world, &[1, 2, 3]);
    (world, coordinator)
}

fn others(machine: usize) -> [usize; 2] {
    [machine % 3 + 1, (machine + 1) % 3 + 1]
}

/// Waits until one of these coordinates, and all of them know it.
fn coordinator_among(world: &mut World, machines: &[usize]) -> usize {
    let mut found = None;
    world.until("the group has a coordinator", |world| {
        found = machines.iter().copied().find(|&machine| {
            world.try_on(machine, async |broker| broker.groups().check_coordinator(GROUP)) == Some(Ok(()))
        });
        let mut view = |machine| world.try_on(machine, async |broker| broker.groups().coordinator(GROUP));
        found.is_some()
            && machines.iter().all(|&machine| view(machine).flatten().map(|id| id.0 as usize) == found)
    });
    found.unwrap()
}

fn member_names(world: &mut World, machine: usize) -> Vec<String> {
    match world.on(machine, async |broker| broker.group_report(GROUP).await) {
        Ok(report) => report.members.into_iter().map(|member| member.name).collect(),
        Err(AssignedError::UnknownGroup) => Vec::new(),
        Err(error) => panic!("{error}"),
    }
}

fn heartbeat(world: &mut World, machine: usize, reader: &KafkaReader) -> Result<(), GroupError> {
    let reader = reader.clone();
    world.on(machine, async move |broker| broker.groups().heartbeat(GROUP, reader.caller()))
}

#[test]
fn every_call_works_through_nodes_that_do_not_coordinate() {
    let (mut world, coordinator) = cluster();
    let [one, other] = others(coordinator);
    let reader = world.on(one, async |broker| Reader::join(&broker, "reader", &["orders"]).await);

    for partition in 0..3 {
        let waiting = reader.clone();
        let poll = async move |broker| waiting.try_poll(&broker, taking_one(), 10 * SESSION, None).await;
        let poll = world[other].call(poll);
        world.pass(SESSION / 2);
        let sent_at = now();
        world.on(one, async move |broker| publish(&broker, partition, 1).await);
        assert_eq!(places(&world.run(poll).unwrap().unwrap()), [(partition, 0)]);
        assert!(now() - sent_at < Duration::from_secs(1));
    }

    let lags = world.on(other, async move |broker| {
        reader.leave(&broker).await;
        let rewind = Move { topic: "orders".into(), partition: Some(1), to: Destination::Earliest };
        broker.reset_group(GROUP, &[rewind], None).await.unwrap();
        let mut lags = Vec::new();
        broker
            .visit_groups(|report| lags.extend(report.partitions.iter().map(|row| row.lag())))
            .await
            .unwrap();
        broker.delete_group(GROUP, None).await.unwrap();
        lags
    });
    assert_eq!(lags, [Some(0), Some(1), Some(0)]);
}

#[test]
fn a_new_coordinator_keeps_members_offsets_and_replies_and_gives_the_silent_a_whole_session() {
    let (mut world, old) = cluster();
    let [one, other] = others(old);
    let alive = world.on(one, async |broker| {
        let alive = Reader::join(&broker, "alive", &["orders"]).await;
        Reader::join(&broker, "silent", &["orders"]).await;
        publish(&broker, 0, 2).await;
        alive
    });
    let take = |world: &mut World, name: &'static str| {
        let alive = alive.clone();
        let take = async move |broker| alive.try_poll(&broker, taking_one(), SESSION, key(name)).await;
        places(&world.on(other, take).unwrap())
    };
    assert_eq!(take(&mut world, "first"), [(0, 0)]);
    world.pass(SESSION * 7 / 10);

    world.crash(old);
    coordinator_among(&mut world, &[one, other]);
    let elected_at = now();
    let mut watcher = alive.clone();
    let watch = async move |broker| {
        assert_eq!(watcher.next_shares(&broker).await.unwrap(), "orders [0, 1]");
        watcher.next_shares(&broker).await
    };
    let mut watch = Box::pin(world[one].call(watch));
    world.pass(SESSION / 2);
    assert_eq!([take(&mut world, "first"), take(&mut world, "second")], [[(0, 0)], [(0, 1)]]);
    assert_eq!(member_names(&mut world, other), ["alive", "silent"]);
    assert!((&mut watch).now_or_never().is_none());

    assert_eq!(world.run(watch).unwrap().unwrap(), "orders [0, 1, 2]");
    assert!((now() - elected_at).abs_diff(SESSION) < Duration::from_secs(2));
}

#[test]
fn a_coordinator_that_was_cut_off_does_not_time_out_members_who_went_on_without_it() {
    let (mut world, old) = cluster();
    let [one, other] = others(old);
    let reader = world.on(old, async |broker| Reader::join(&broker, "reader", &["orders"]).await);
    let shares_at = |world: &mut World, machine| {
        let reader = reader.clone();
        world.on(machine, async move |broker| reader.shares(&broker).await)
    };

    world.isolate(old);
    coordinator_among(&mut world, &[one, other]);
    for _ in 0..4 {
        assert!(shares_at(&mut world, one).is_ok());
        world.pass(SESSION / 3);
    }
    assert!(matches!(shares_at(&mut world, old), Err(AssignedError::Unavailable(_))));

    world.heal();
    world.until("the old coordinator is back in its place", |world| {
        drop(shares_at(world, one));
        world.on(old, async |broker| broker.groups().check_coordinator(GROUP).is_ok())
    });
    world.pass(SESSION / 2);
    assert_eq!(shares_at(&mut world, other).unwrap(), "orders [0, 1, 2]");
}

#[test]
fn a_kafka_coordinator_that_leaves_and_returns_knows_only_the_members_there_are_now() {
    let (mut world, old) = cluster();
    let first = world.on(old, async |broker| KafkaReader::join(&broker).await.unwrap());

    world.isolate(old);
    let stand_in = coordinator_among(&mut world, &others(old));
    assert_eq!(heartbeat(&mut world, old, &first), Err(GroupError::NotCoordinator));
    assert_eq!(heartbeat(&mut world, stand_in, &first), Ok(()));
    let leaver = first.clone();
    let second = world.on(stand_in, async move |broker| {
        broker.groups().leave(GROUP, &[leaver.caller().identity]).unwrap();
        KafkaReader::join(&broker).await.unwrap()
    });

    world.heal();
    world.until("the old coordinator serves the new member", |world| {
        drop(heartbeat(world, stand_in, &second));
        heartbeat(world, old, &second).is_ok()
    });
    assert_eq!(heartbeat(&mut world, old, &first), Err(GroupError::UnknownMember));
    assert_eq!(heartbeat(&mut world, stand_in, &second), Err(GroupError::NotCoordinator));
}

#[test]
fn a_kafka_session_expires_a_whole_time_out_after_a_failover_and_then_the_other_kind_may_join() {
    let (mut world, old) = cluster();
    let [one, other] = others(old);
    let silent = world.on(old, async |broker| KafkaReader::join(&broker).await.unwrap());
    let try_join =
        |world: &mut World| world.on(one, async |broker| Reader::try_join(&broker, "reader", &[]).await);
    world.pass(SESSION * 7 / 10);

    world.crash(old);
    let new = coordinator_among(&mut world, &[one, other]);
    world.pass(SESSION * 7 / 10);
    assert_eq!(try_join(&mut world).err(), Some(AssignedError::HasKafkaMembers));
    let report = world.on(other, async |broker| broker.group_report(GROUP).await.unwrap());
    assert_eq!(report.occupancy, Occupancy::Kafka);

    world.pass(SESSION * 4 / 10);
    assert_eq!(heartbeat(&mut world, new, &silent), Err(GroupError::UnknownMember));
    assert!(try_join(&mut world).is_ok());
}
