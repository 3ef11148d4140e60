//! Topics' settings, as the cluster changes.

use std::time::Duration;

use pheme_broker::PublishError;
use pheme_broker::batch::Compression;

use crate::support::{Stream, batch_of, segment_bytes};
use crate::world::World;

#[test]
fn writes_are_refused_while_a_removal_leaves_fewer_copies_than_min_insync_replicas() {
    let mut world = World::cluster_of(2);
    world.on(1, async |broker| {
        Stream::create(&broker, "careful", &[("min.insync.replicas", "2")]).await.put("before", None).await
    });

    world.leave_only(1);

    let batch = batch_of(Compression::None, None, &[(0, "refused", None)]);
    let sent = world.on_stream(1, "careful", async |stream| stream.send(batch).await);
    assert_eq!(sent, Err(PublishError::TooFewCopies { wanted: 2, synced: 1 }));

    world.wipe(2);
    world.join(2, 1);
    world.settle(&[1, 2]);
    assert_eq!(world.on_stream(1, "careful", async |stream| stream.put("after", None).await), 1);
}

#[test]
fn retention_goes_on_under_a_new_leader_and_reaches_the_old_one() {
    const VALUE_BYTES: usize = 20_000;
    let mut world = World::cluster_of(3);
    let settings = [("retention.ms", "15000"), ("segment.bytes", "20000")];
    world.on(1, async move |broker| drop(Stream::create(&broker, "brief", &settings).await));
    let write_ten = async |stream: Stream| {
        for _ in 0..10 {
            stream.put("key", Some(&"v".repeat(VALUE_BYTES))).await;
        }
    };
    let start = |world: &mut World, machine| {
        let bounds = async |stream: Stream| stream.broker.bounds(stream.partition).ok();
        world.on_stream(machine, "brief", bounds).map(|bounds| bounds.start.0)
    };
    world.on_stream(1, "brief", write_ten);
    world.pass(Duration::from_secs(12));
    world.on_stream(1, "brief", write_ten);
    let old = world.leader(1, "brief").unwrap();
    world.until("the first ten go", |world| start(world, old) == Some(10));

    world.crash(old);

    let (other, mut new) = (old % 3 + 1, old);
    world.until("another leads", |world| {
        new = world.leader(other, "brief").unwrap_or(old);
        new != old
    });
    assert_eq!(start(&mut world, new), Some(10));
    world.until("the rest go", |world| start(world, new) == Some(20));
    world.start(old);
    world.settle(&[1, 2, 3]);
    assert_eq!(start(&mut world, old), Some(20));
    world.until("every node has freed its disk", |world| {
        world.nodes.iter().all(|node| segment_bytes(&node.disk.borrow()) < 2 * VALUE_BYTES as u64)
    });
}
