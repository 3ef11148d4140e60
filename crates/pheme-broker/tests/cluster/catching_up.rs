use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use pheme_broker::NodeId;
use pheme_storage::TestDisk;

use crate::load::{Load, TOPIC, read_through};
use crate::support::{Stream, files, segment_bytes};
use crate::world::World;

/// Has these nodes drop their journals' entries, so that a copy which lacks those needs a snapshot.
fn forget_entries(world: &mut World, machines: &[usize]) {
    for &machine in machines.iter().chain(machines) {
        world.on(machine, async |broker| broker.cluster().checkpoint().await).unwrap();
    }
}

#[test]
fn a_far_behind_copy_catches_up_while_writes_go_on() {
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);
    world.crash(3);
    load.goes_on(&mut world);
    forget_entries(&mut world, &[1, 2]);

    world.start(3);
    world.settle(&[1, 2, 3]);

    world.leave_only(3);
    load.finish(&mut world, 3);
}

#[test]
fn an_interrupted_catch_up_goes_on_from_where_it_was() {
    const RECORDS: usize = 40;
    const RECORD_BYTES: usize = 200_000;
    const BYTES: u64 = (RECORDS * RECORD_BYTES) as u64;
    let mut world = World::cluster_of(3);
    world.on(1, async |broker| drop(Stream::create(&broker, "bulk", &[]).await));
    world.on(3, async |broker| broker.cluster().hand_over().await);
    world.crash(3);
    world.on_stream(1, "bulk", async |stream| {
        for number in 0..RECORDS {
            stream.put(&number.to_string(), Some(&"v".repeat(RECORD_BYTES))).await;
        }
    });
    forget_entries(&mut world, &[1, 2]);
    let held = |world: &World| segment_bytes(&world[3].disk.borrow());

    world.start(3);
    world.at_once_when("some has arrived", |world| held(world) > BYTES / 3);
    world.isolate(3);
    world.pass(Duration::from_secs(3));
    assert!(held(&world) < BYTES);
    let received = world.received_bytes(3);
    world.heal();
    world.settle(&[1, 2, 3]);

    assert!(world.received_bytes(3) - received < BYTES * 3 / 4);
    world.leave_only(3);
    let keys: Vec<_> = world.read(3, "bulk").into_iter().map(|(_, key, _)| key).collect();
    assert_eq!(keys, Vec::from_iter((0..RECORDS).map(|number| number.to_string())));
}

#[test]
fn a_copy_that_missed_a_deletion_does_not_bring_the_key_back() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "500"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "1000"),
    ];
    let mut world = World::cluster_of(3);
    world.on(1, async move |broker| {
        Stream::create(&broker, "state", &settings).await.put("gone", Some("1")).await
    });
    world.on(3, async |broker| broker.cluster().hand_over().await);
    forget_entries(&mut world, &[3]);
    world.crash(3);
    world.on_stream(1, "state", async |stream| {
        stream.put("gone", None).await;
        for _ in 0..8 {
            tokio::time::sleep(Duration::from_secs(1)).await;
            stream.put("kept", Some("2")).await;
        }
    });
    assert!(world.read(1, "state").iter().all(|row| row.0 > 0), "the leader has compacted");
    forget_entries(&mut world, &[1, 2]);

    world.start(3);
    world.settle(&[1, 2, 3]);
    world.leave_only(3);

    let state: BTreeMap<_, _> =
        world.read(3, "state").into_iter().map(|(_, key, value)| (key, value)).collect();
    assert_eq!(Vec::from_iter(state.iter().filter_map(|(key, value)| value.as_ref().map(|_| key))), ["kept"]);
}

/// Damage to a segment is found only by reading it.
fn can_read_everything(world: &mut World) -> bool {
    world.on(1, async |broker| {
        let read = async |partition| read_through(&Stream::of(&broker, TOPIC, partition)).await;
        join_all((0..3).map(read)).await.iter().all(Result::is_ok)
    })
}

/// `harm` acts on the crashed third machine. Returns whether its store was set aside.
fn is_replaced_after(harm: impl FnOnce(&mut World)) -> bool {
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);
    forget_entries(&mut world, &[3]);
    load.goes_on(&mut world);
    world.crash(3);

    harm(&mut world);
    world.start(3);

    world.until("it is back as a new node", |world| {
        can_read_everything(world);
        world.status(3).is_some_and(|status| status.node == NodeId(4))
    });
    world.settle(&[1, 2, 3]);
    world.leave_only(3);
    load.finish(&mut world, 3);
    world[3].has_set_aside()
}

fn flip_a_bit_in_each(world: &World, prefix: &str) {
    let disk = world[3].disk.borrow();
    files(&disk, prefix).iter().for_each(|(name, _)| disk.flip_bit(name, 300));
}

#[test]
fn a_wiped_node_that_is_told_to_join_is_replaced() {
    assert!(!is_replaced_after(|world| world.wipe(3)));
}

#[test]
fn a_wiped_node_that_starts_alone_is_taken_back() {
    assert!(!is_replaced_after(|world| {
        world.wipe(3);
        world.configure(3, |options| options.join = None);
    }));
}

#[test]
fn a_node_with_a_damaged_journal_sets_it_aside_and_is_replaced() {
    assert!(is_replaced_after(|world| flip_a_bit_in_each(world, "journal-")));
}

#[test]
fn a_node_with_a_damaged_segment_sets_it_aside_and_is_replaced() {
    assert!(is_replaced_after(|world| flip_a_bit_in_each(world, "segment-")));
}

#[test]
fn a_node_with_a_damaged_keyring_sets_it_aside_and_is_replaced() {
    assert!(is_replaced_after(|world| flip_a_bit_in_each(world, "keyring")));
}

#[test]
fn a_crash_between_readmission_and_setting_aside_leaves_no_ghost() {
    let (mut world, load) = with_hidden_damage(3);
    let intact = |world: &World| {
        let disk = world[3].disk.borrow();
        TestDisk::holding(
            0,
            files(&disk, "").into_iter().map(|(name, _)| (name.clone(), disk.contents(&name))),
        )
    };
    world.crash(3);
    let before = intact(&world);
    // Damage that is found at the start has it readmitted, and then the store that it had comes back.
    flip_a_bit_in_each(&world, "checkpoint");
    world.start(3);
    world.at_once_when("it is readmitted", |world| world[3].has_set_aside());
    world.crash(3);
    world[3].disk.replace(before);

    world.start(3);

    world.until("it is replaced", |world| world[3].has_set_aside());
    assert_eq!(world.settle(&[1, 2, 3]).nodes[2].id, NodeId(5));
    load.check(&mut world, 3);
}

/// A cluster whose third node has damaged segments that it has not yet read.
fn with_hidden_damage(replication_factor: u16) -> (World, Rc<Load>) {
    let mut world = World::keeping(replication_factor, 3);
    let load = Load::start(&mut world);
    load.finish(&mut world, 1);
    forget_entries(&mut world, &[3]);
    world.crash(3);
    flip_a_bit_in_each(&world, "segment-");
    world.start(3);
    world.settle(&[1, 2, 3]);
    (world, load)
}

#[test]
fn a_damaged_node_hands_on_its_groups_and_stays_while_its_vote_is_needed() {
    let (mut world, load) = with_hidden_damage(3);
    world.crash(2);
    world.until("it is missed", |world| !world.on(3, async |broker| broker.cluster().is_up(NodeId(2))));

    world.until("the sound node serves", can_read_everything);
    assert_eq!(world.status(3).unwrap().node, NodeId(3));

    world.start(2);
    world.until("it is replaced", |world| world[3].has_set_aside());
    world.settle(&[1, 2, 3]);
    load.check(&mut world, 3);
}

#[test]
fn a_damaged_node_with_one_of_two_copies_among_three_nodes_can_be_drained() {
    let (mut world, load) = with_hidden_damage(2);

    world.until("sound nodes serve", can_read_everything);
    world.remove(3, 1);

    world.settle(&[1, 2]);
    load.check(&mut world, 1);
}

#[test]
fn a_wiped_node_cannot_help_a_stale_one_to_a_majority() {
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);
    world.crash(2);
    load.goes_on(&mut world);

    world.crash(1);
    world.wipe(3);
    world.start(2);
    world.join(3, 2);
    world.pass(Duration::from_secs(5));
    assert!(world.status(2).unwrap().groups.iter().all(|group| group.leader.is_none()));

    world.start(1);
    world.settle(&[1, 2, 3]);
    load.finish(&mut world, 3);
}
