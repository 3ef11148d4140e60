use std::time::Duration;

use pheme_broker::OpenError;
use pheme_broker::cluster::AdminError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use turmoil::net::TcpStream;

use crate::load::Load;
use crate::node::Exit;
use crate::world::World;

#[test]
fn a_node_with_another_secret_can_neither_join_nor_be_added_nor_add() {
    let mut world = World::new(3);
    world.form(2);
    let before = world.settle(&[1, 2]);
    world[3].secret.set([2; 32]);
    let is_about_the_secret = |error: AdminError| error.to_string().contains("another cluster secret");

    world.join(3, 1);
    let Exit::NotOpened(OpenError::Refused { refusal, .. }) = world.exit(3) else {
        panic!("it was not refused")
    };
    assert!(is_about_the_secret(refusal));

    world.configure(3, |options| options.join = None);
    world.start(3);
    world.ready(3);
    for (asked, named) in [(1, 3), (3, 1)] {
        let address = world[named].address();
        let added = world.on(asked, async move |broker| broker.cluster().add(&address).await);
        assert!(is_about_the_secret(added.unwrap_err()));
    }
    assert_eq!(world.status(1).unwrap(), before);
}

#[test]
fn junk_and_silence_on_the_peer_port_learn_and_change_nothing() {
    /// The size of a TLS alert.
    const ANSWER_MAX_BYTES: usize = 7;
    let mut world = World::cluster_of(3);
    let load = Load::start(&mut world);
    let terms =
        |world: &mut World| Vec::from_iter(world.settle(&[1, 2, 3]).groups.iter().map(|group| group.term));
    let before = terms(&mut world);

    let visits = (0..150).map(|number| {
        let address = world[1].address();
        let mut junk =
            [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &[22, 3, 3, 0, 60], &[255; 8]][number % 4].to_vec();
        junk.extend((0..number % 3 * 200).map(|_| world.random.u8(..)));
        async move {
            let mut socket = TcpStream::connect(address).await.unwrap();
            let mut answer = Vec::new();
            // Being hung up on is as good as an alert.
            drop(socket.write_all(&junk).await);
            let closed = tokio::time::timeout(Duration::from_secs(3), socket.read_to_end(&mut answer)).await;
            assert!(closed.is_ok() && answer.len() <= ANSWER_MAX_BYTES, "{junk:?} got {answer:?}");
        }
    });
    let visits = futures_util::future::join_all(visits);
    world.run(visits);

    assert_eq!(terms(&mut world), before);
    load.finish(&mut world, 1);
}
