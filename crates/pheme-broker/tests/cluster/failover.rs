use std::time::Duration;

use pheme_broker::batch::Compression;
use pheme_broker::cluster::Role;
use pheme_broker::group::Committed;
use pheme_broker::{NodeId, Offset, PublishError, ReadError, Timestamp};

use crate::load::{LIMIT, Load, TOPIC};
use crate::support::{Stream, batch_of};
use crate::world::{World, now};

#[test]
fn three_nodes_survive_the_crash_of_each_in_turn_and_of_all() {
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);

    for machine in 1..=3 {
        world.crash(machine);
        load.goes_on(&mut world);
        world.start(machine);
        world.settle(&[1, 2, 3]);
    }
    (1..=3).for_each(|machine| world.crash(machine));
    (1..=3).for_each(|machine| world.start(machine));

    load.finish(&mut world, 1);
}

#[test]
fn any_node_publishes_fetches_waits_and_looks_up_times() {
    let mut world = World::cluster_of(3);
    world.on(2, async |broker| drop(Stream::create(&broker, "events", &[]).await));
    world.until("every node has the topic", |world| {
        (1..=3).all(|machine| world.on(machine, async |broker| broker.topic("events").is_some()))
    });

    for (offset, machine) in (0..).zip(1..=3) {
        let wait = async move |broker| {
            let stream = Stream::of(&broker, "events", 0);
            broker.wait_for_records(&[(stream.partition, Offset(offset))]).await;
        };
        let mut waits: Vec<_> = world.nodes.iter().map(|node| Box::pin(node.call(wait))).collect();
        world.pass(Duration::from_millis(500));
        assert!(waits.iter_mut().all(|wait| futures_util::FutureExt::now_or_never(wait).is_none()));

        let (batch, sent_at) = (batch_of(Compression::None, None, &[(100 * offset, "key", None)]), now());
        let appended = world.on_stream(machine, "events", async |stream| stream.send(batch).await);
        assert_eq!(appended.unwrap().base_offset, Offset(offset));
        waits.into_iter().for_each(|wait| world.run(wait).unwrap());
        assert!(now() - sent_at < Duration::from_millis(500));
    }

    for machine in 1..=3 {
        assert_eq!(world.read(machine, "events").len(), 3);
        let found = world.on_stream(machine, "events", async |Stream { broker, partition, .. }| {
            [
                broker.offset_for_time(partition, Timestamp(50)).await,
                broker.offset_of_max_timestamp(partition).await,
            ]
        });
        assert_eq!(found.map(|found| found.unwrap().unwrap().offset), [Offset(1), Offset(2)]);
    }
}

#[test]
fn any_node_commits_offsets_and_reads_what_another_committed() {
    let mut world = World::cluster_of(3);
    world.on(1, async |broker| drop(Stream::create(&broker, "events", &[]).await));
    world.until("every node has the topic", |world| {
        (1..=3).all(|machine| world.on(machine, async |broker| broker.topic("events").is_some()))
    });

    for machine in 1..=3 {
        let committed = Committed::new(Offset(machine as i64), None, "note").unwrap();
        let sent = committed.clone();
        let outcome = world.on_stream(machine, "events", async |stream| {
            stream.broker.commit_offsets("readers", vec![(stream.partition, sent)]).await
        });
        assert_eq!(outcome, Ok(vec![Ok(())]));
        let found = world.on(machine % 3 + 1, async |broker| broker.committed_offsets("readers").await);
        assert_eq!(found.unwrap().into_values().collect::<Vec<_>>(), [committed]);
    }
}

/// `cut` is given the leader and one other machine.
fn cut_off_the_leader(cut: impl Fn(&World, usize, usize)) {
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);
    let old = world.leader(1, TOPIC).unwrap();
    let other = old % 3 + 1;

    [other, other % 3 + 1].into_iter().for_each(|other| cut(&world, old, other));
    let batch = batch_of(Compression::None, None, &[(0, "cut off", None)]);
    let sent = world[old].call(async move |broker| Stream::of(&broker, TOPIC, 0).send(batch).await);
    world.until("another leads", |world| world.leader(other, TOPIC).is_some_and(|new| new != old));

    let fetch = async |stream: Stream| stream.broker.fetch(stream.partition, Offset(0), LIMIT).await;
    assert!(matches!(world.on_stream(old, TOPIC, fetch), Err(ReadError::Unavailable(_))));
    assert!(matches!(world.run(sent), Some(Err(PublishError::Unavailable(_)))));
    load.goes_on(&mut world);
    world.heal();
    world.settle(&[1, 2, 3]);
    load.finish(&mut world, old);
}

#[test]
fn a_cut_off_leader_acknowledges_and_serves_nothing() {
    cut_off_the_leader(|world, leader, _| world.isolate(leader));
}

#[test]
fn a_leader_that_cannot_hear_acknowledges_and_serves_nothing() {
    cut_off_the_leader(|world, leader, other| world.cut(other, leader));
}

#[test]
fn a_leader_that_is_not_heard_acknowledges_and_serves_nothing() {
    cut_off_the_leader(World::cut);
}

#[test]
fn a_tiebreaker_that_wins_an_election_hands_the_lead_on() {
    let mut world = World::new(3);
    world.configure(3, |options| options.profile.set_role(Role::Tiebreaker));
    world.form(3);
    let load = Load::start(&mut world);

    // Node 2 falls behind, so that only the tiebreaker can win.
    world.crash(2);
    load.goes_on(&mut world);
    world.crash(1);
    world.start(2);

    world.until("the full node leads every group", |world| {
        world.status(3).unwrap().groups.iter().all(|group| group.leader == Some(NodeId(2)))
    });
    load.finish(&mut world, 2);
}

#[test]
fn a_node_that_hands_over_leaves_no_group_without_a_leader() {
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);

    for machine in 1..=3 {
        let began = now();
        world.on(machine, async |broker| broker.cluster().hand_over().await);
        assert!(now() - began < Duration::from_millis(400), "it took {:?}", now() - began);
        world.on(machine, async |broker| broker.close().await).unwrap();
        world.crash(machine);

        let groups = world.status(machine % 3 + 1).unwrap().groups;
        assert!(groups.iter().all(|group| group.leader.is_some_and(|id| id != NodeId(machine as i32))));
        world.start(machine);
        world.settle(&[1, 2, 3]);
    }
    load.finish(&mut world, 1);
}
