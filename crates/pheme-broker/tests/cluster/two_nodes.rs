use std::time::Duration;

use pheme_broker::batch::Compression;
use pheme_broker::cluster::AdminError;
use pheme_broker::{NodeId, PublishError};

use crate::load::{Load, TOPIC};
use crate::support::{Stream, batch_of};
use crate::world::{World, each_seed};

fn pair(takeover_after: Option<Duration>) -> World {
    pair_in(World::new(2), takeover_after)
}

fn pair_in(mut world: World, takeover_after: Option<Duration>) -> World {
    for machine in 1..=2 {
        world.configure(machine, |options| {
            (options.replication_factor, options.takeover_after) = (2, takeover_after);
        });
    }
    world.form(2);
    world
}

fn take_over(world: &mut World, machine: usize) -> Result<NodeId, AdminError> {
    // Waiting for the restart in the same breath would lose the answer.
    let (answer, answered) = tokio::sync::oneshot::channel();
    world.try_on(machine, async move |broker| drop(answer.send(broker.cluster().take_over())));
    world.run(answered).unwrap()
}

fn advises_takeover(world: &mut World, machine: usize) -> bool {
    let problem = world.status(machine).and_then(|status| status.problem);
    problem.is_some_and(|problem| problem.contains("is down") && problem.contains("pheme cluster takeover"))
}

#[test]
fn the_survivor_refuses_writes_until_it_takes_over_and_the_other_returns_as_a_backup() {
    for (lost, survivor) in [(1, 2), (2, 1)] {
        let mut world = pair(None);
        let load = Load::start(&mut world);
        assert_eq!(take_over(&mut world, survivor), Err(AdminError::PartnerUp(NodeId(lost as i32))));

        world.crash(lost);
        let batch = batch_of(Compression::None, None, &[(0, "refused", None)]);
        let sent = world.on_stream(survivor, TOPIC, async |stream| stream.send(batch).await);
        assert!(matches!(sent, Err(PublishError::Unavailable(_))));
        world.until("it says why", |world| advises_takeover(world, survivor));

        assert_eq!(take_over(&mut world, survivor), Ok(NodeId(lost as i32)));
        load.goes_on(&mut world);
        world.start(lost);
        assert_eq!(world.settle(&[1, 2]).epoch, 1);
        assert!(world[lost].has_set_aside() && !world[survivor].has_set_aside());
        world.leave_only(lost);
        load.finish(&mut world, lost);
    }
}

#[test]
fn a_node_of_three_cannot_take_over() {
    let mut world = World::cluster_of(3);
    (2..=3).for_each(|machine| world.crash(machine));
    world.until("it has no majority", |world| world.status(1).unwrap().problem.is_some());

    assert_eq!(take_over(&mut world, 1), Err(AdminError::NotTwo { voters: 3 }));
}

#[test]
fn each_takes_over_unattended_in_turn() {
    let mut world = pair(Some(Duration::from_secs(3)));
    let load = Load::start(&mut world);

    for (epoch, lost) in (1..).zip([1, 2]) {
        world.crash(lost);
        load.goes_on(&mut world);
        world.start(lost);
        assert_eq!(world.settle(&[1, 2]).epoch, epoch);
    }
    load.finish(&mut world, 1);
}

#[test]
fn a_wiped_node_of_two_is_taken_back() {
    for is_told_to_join in [true, false] {
        let mut world = pair(None);
        let load = Load::start(&mut world);

        world.wipe(2);
        world.configure(2, |options| options.join = options.join.take().filter(|_| is_told_to_join));
        world.start(2);

        world.until("it is back", |world| world.status(2).is_some_and(|status| status.node == NodeId(3)));
        world.settle(&[1, 2]);
        load.finish(&mut world, 2);
    }
}

#[test]
fn when_both_sides_of_a_split_took_over_the_first_goes_on() {
    let mut world = pair(None);
    world.on(1, async |broker| Stream::create(&broker, "events", &[]).await.put("before", None).await);
    world.isolate(1);
    for (machine, key) in [(2, "first"), (1, "second")] {
        world.until("the other is down", |world| advises_takeover(world, machine));
        take_over(&mut world, machine).unwrap();
        world.ready(machine);
        world.on_stream(machine, "events", async move |stream| stream.put(key, None).await);
    }

    world.heal();

    world.settle(&[1, 2]);
    assert!(world[1].has_set_aside() && !world[2].has_set_aside());
    world.leave_only(1);
    assert_eq!(Vec::from_iter(world.read(1, "events").into_iter().map(|row| row.1)), ["before", "first"]);
}

#[test]
fn a_split_that_both_sides_took_over_unattended_heals_into_one_cluster() {
    let mut world = pair(Some(Duration::from_secs(3)));

    world.isolate(1);
    for machine in 1..=2 {
        world.until("it takes over", |world| world.status(machine).is_some_and(|status| status.epoch == 1));
    }
    world.heal();

    world.settle(&[1, 2]);
    assert_ne!(world[1].has_set_aside(), world[2].has_set_aside());
}

#[test]
fn a_pause_shorter_than_the_patience_takes_nothing_over() {
    let mut world = pair(Some(Duration::from_secs(6)));
    let load = Load::start(&mut world);

    world.pause(1, Duration::from_secs(4));

    assert_eq!(world.settle(&[1, 2]).epoch, 0);
    load.finish(&mut world, 1);
}

/// Without a split only one side can take over, so nothing may be lost.
#[test]
fn no_history_of_crashes_and_unattended_takeovers_loses_a_record() {
    for seed in each_seed() {
        let mut world = pair_in(World::seeded(2, seed), Some(Duration::ZERO));
        let load = Load::start(&mut world);
        for _ in 0..24 {
            let machine = world.random.usize(1..=2);
            let has_ended = world[machine].exit.borrow().is_some();
            if has_ended || !world[machine].is_on.get() {
                world.crash(machine);
                world.start(machine);
            } else if world.random.bool() {
                world.crash(machine);
            }
            // This strikes in the middle of a takeover or a return as well.
            if world.random.u8(..3) == 0 {
                world.cut_power_soon(machine);
            }
            let time = world.random.choice([100, 700, 3500]).unwrap();
            world.pass(Duration::from_millis(time));
        }
        for machine in 1..=2 {
            world.crash(machine);
            world.start(machine);
        }
        world.settle(&[1, 2]);
        load.finish(&mut world, 1);
    }
}
