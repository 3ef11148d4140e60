use std::time::Duration;

use pheme_broker::{NodeId, Once, Place};

use crate::support::Stream;
use crate::timed::draft;
use crate::world::World;

const TOPIC: &str = "jobs";

fn create_topic(world: &mut World, machines: usize) {
    world.on(1, async |broker| drop(Stream::create(&broker, TOPIC, &[]).await));
    world.until("every node has the topic", |world| {
        (1..=machines).all(|machine| world.on(machine, async |broker| broker.topic(TOPIC).is_some()))
    });
}

fn leader(world: &mut World, asked: usize) -> Option<usize> {
    let leader =
        world.on_stream(asked, TOPIC, async |stream| stream.broker.leadership(stream.partition).leader);
    leader.map(|NodeId(id)| id as usize)
}

/// Holds 200 numbered messages, last first, that fall due 50 ms apart from `after_ms` on. A repeat changes nothing.
fn hold(world: &mut World, machine: usize, after_ms: u64) -> Vec<Place> {
    world.on_stream(machine, TOPIC, async move |stream| {
        let numbered = |number: u64| {
            let headers = [
                ("pheme-delay-ms", &*(after_ms + 50 * number).to_string()),
                ("pheme-id", &number.to_string()),
            ];
            draft(&format!("{number:0200}"), &headers)
        };
        let once = Once::new("billing", b"key", b"", b"");
        let sent =
            stream.broker.send(&stream.topic, (0..200).rev().map(numbered).collect(), Some(once)).await;
        sent.unwrap().into_iter().map(|sent| sent.place).collect()
    })
}

fn released(world: &mut World, machine: usize) -> Vec<u64> {
    let values = world.on_stream(machine, TOPIC, async |stream| stream.values().await);
    values.iter().map(|value| value.parse().unwrap()).collect()
}

#[test]
fn leaders_that_crash_in_the_middle_of_releasing_lose_and_repeat_nothing() {
    let mut world = World::cluster_of(3);
    create_topic(&mut world, 3);
    let first_leader = leader(&mut world, 1).unwrap();
    let other = first_leader % 3 + 1;
    let places = hold(&mut world, other, 1000);
    world.on_stream(other, TOPIC, async |stream| {
        stream.broker.cancel_held(&stream.topic, b"150", None).await.unwrap()
    });

    world.pass(Duration::from_millis(2000));
    assert!((15..=30).contains(&released(&mut world, other).len()));
    world.crash(first_leader);
    world.until("another node leads", |world| {
        leader(world, other).is_some_and(|leader| leader != first_leader)
    });
    assert_eq!(hold(&mut world, other, 1000), places);
    world.start(first_leader);
    world.settle(&[1, 2, 3]);
    (1..=3).for_each(|machine| world.crash(machine));
    (1..=3).for_each(|machine| world.start(machine));
    world.settle(&[1, 2, 3]);

    world.until("all are due", |world| {
        world.on_stream(other, TOPIC, async |stream| stream.held_count().await == 0)
    });
    assert_eq!(released(&mut world, other), Vec::from_iter((0..200).filter(|&number| number != 150)));
}

#[test]
fn a_node_that_joins_later_gets_the_held_bodies_and_releases_them() {
    let mut world = World::new(2);
    world.form(1);
    create_topic(&mut world, 1);
    hold(&mut world, 1, 25_000);
    for _ in 0..2 {
        world.on(1, async |broker| broker.cluster().checkpoint().await.unwrap());
    }

    world.join(2, 1);
    world.settle(&[1, 2]);
    world.remove(1, 2);
    world.settle(&[2]);

    let page = world.on_stream(2, TOPIC, async |stream| {
        stream.broker.list_held(&stream.topic, None, 1000).await.unwrap()
    });
    assert_eq!(page.messages.len(), 200);
    world.until("all are due", |world| {
        world.on_stream(2, TOPIC, async |stream| stream.held_count().await == 0)
    });
    assert_eq!(released(&mut world, 2), Vec::from_iter(0..200));
}
