//! Disks that are slow or full.

use std::time::Duration;

use pheme_broker::batch::Compression;
use pheme_broker::{NodeId, PublishError};

use crate::load::{Load, TOPIC};
use crate::support::{Stream, batch_of, files};
use crate::world::{World, now};

const RESERVE_BYTES: u64 = 8 << 20;
const VALUE_BYTES: usize = 200_000;

#[test]
fn a_slow_disk_holds_up_neither_writes_nor_heartbeats_and_loses_nothing() {
    const SYNC_TIME: Duration = Duration::from_millis(300);
    let mut world = World::new(3);
    world[3].store_options.borrow_mut().commit_delay = SYNC_TIME;
    world.form(3);
    let load = Load::start(&mut world);
    let terms =
        |world: &mut World| Vec::from_iter(world.settle(&[1, 2, 3]).groups.iter().map(|group| group.term));
    let before = terms(&mut world);

    for partition in 0..3 {
        let (began, batch) = (now(), batch_of(Compression::None, None, &[(0, "timed", None)]));
        let send = async move |broker| Stream::of(&broker, TOPIC, partition).send(batch).await;
        world.on(1, send).unwrap();
        assert!(now() - began < SYNC_TIME, "a write took {:?}", now() - began);
    }
    world.pass(Duration::from_secs(5));
    assert_eq!(terms(&mut world), before);

    // Now every write needs the slow disk, and then only it has them.
    world.crash(2);
    load.goes_on(&mut world);
    world.crash(1);
    world.crash(3);
    world[3].store_options.borrow_mut().commit_delay = Duration::ZERO;
    (2..=3).for_each(|machine| world.start(machine));
    load.finish(&mut world, 2);
}

fn with_bulk_topic() -> World {
    let mut world = World::new(3);
    world.nodes.iter().for_each(|node| node.store_options.borrow_mut().reserve_bytes = RESERVE_BYTES);
    world.form(3);
    world.on(1, async |broker| drop(Stream::create(&broker, "bulk", &[]).await));
    world
}

fn leave_free(world: &World, machine: usize, bytes: u64) {
    let disk = world[machine].disk.borrow();
    disk.set_capacity(files(&disk, "").iter().map(|(_, size)| size).sum::<u64>() + bytes);
}

fn write(world: &mut World) -> Result<(), PublishError> {
    let batch = batch_of(Compression::None, None, &[(0, "key", Some(&"v".repeat(VALUE_BYTES)))]);
    world.on_stream(1, "bulk", async |stream| stream.send(batch).await).map(drop)
}

#[test]
fn a_node_with_a_full_disk_hands_on_its_leaders_falls_behind_and_recovers() {
    const RECORDS: usize = 30;
    let mut world = with_bulk_topic();

    leave_free(&world, 3, RESERVE_BYTES * 5 / 8);
    world.until("it leads nothing", |world| {
        let groups = world.status(1).unwrap().groups;
        groups.iter().all(|group| group.leader.is_some_and(|leader| leader != NodeId(3)))
    });
    // More than it has free.
    assert!((0..RECORDS).all(|_| write(&mut world).is_ok()));
    world.pass(Duration::from_secs(3));

    let status = world.status(3).expect("it is up");
    let mut copies = status.groups.iter().flat_map(|group| &group.copies);
    assert!(copies.any(|copy| copy.node == NodeId(3) && !copy.is_in_step));

    leave_free(&world, 3, 10 * RESERVE_BYTES);
    world.settle(&[1, 2, 3]);
    world.leave_only(3);
    assert_eq!(world.read(3, "bulk").len(), RECORDS);
}

#[test]
fn a_majority_of_full_disks_refuses_records_until_a_topic_is_deleted() {
    for full in [&[1, 2, 3][..], &[2, 3]] {
        let mut world = with_bulk_topic();
        full.iter().for_each(|&machine| leave_free(&world, machine, RESERVE_BYTES * 3 / 2));
        world.until("writes are refused", |world| write(world) == Err(PublishError::DiskFull));

        world.on_stream(1, "bulk", async |stream| stream.broker.delete_topic(stream.topic.id).await).unwrap();

        world.on(1, async |broker| drop(Stream::create(&broker, "bulk", &[]).await));
        world.until("writes are taken", |world| write(world).is_ok());
        world.settle(&[1, 2, 3]);
    }
}
