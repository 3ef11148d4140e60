//! The Rust client, while nodes fail under it.

use std::collections::BTreeMap;

use futures_util::future::{join, join_all};
use pheme_client::Client;
use pheme_client::api::messages::{Message, NewMessage};
use pheme_client::api::reading::{ReadQuery, TailQuery};
use pheme_client::api::topics::NewTopic;
use rustix::process::{Signal, kill_process};

use crate::support::{Home, settled};

const WRITERS: usize = 8;
const WRITES: usize = 60;

/// Writes and tails through the first of three nodes, which gets `signal` with writes in flight.
async fn nothing_is_lost_or_repeated_through(signal: Signal) {
    let home = Home::new();
    let first = home.start("--name first");
    let [second, third] = ["--name second", "--name third"].map(|flags| home.join(&first, flags));
    settled(&[&first, &second, &third]);
    let client = Client::new([&first, &second, &third].map(|node| node.reported("http"))).unwrap();
    let topic = NewTopic { name: "orders".to_owned(), partitions: Some(6), ..NewTopic::default() };
    client.create_topic(&topic).await.unwrap();
    let mut tail = client.tail("orders", TailQuery::default()).await.unwrap();

    let write = async |writer: usize| {
        for number in 0..WRITES {
            let (key, value) = (Some(writer.to_string().into()), Some(number.to_string().into()));
            client.publish("orders", &NewMessage { key, value, ..NewMessage::default() }).await.unwrap();
        }
    };
    let follow = async {
        let mut tailed = Vec::new();
        while tailed.len() < WRITERS * WRITES {
            tailed.push(tail.message().await.unwrap());
            if tailed.len() == WRITES {
                kill_process(first.pid(), signal).unwrap();
            }
        }
        tailed
    };
    let (_, tailed) = join(join_all((0..WRITERS).map(write)), follow).await;

    let (mut reader, mut stored) = (client.reader("orders", ReadQuery::default()), Vec::new());
    loop {
        let page = reader.page(0).await.unwrap();
        stored.extend(page.messages);
        if page.is_at_end {
            break;
        }
    }
    let expected: BTreeMap<_, _> = (0..WRITERS).map(|writer| (writer, (0..WRITES).collect())).collect();
    assert_eq!(by_writer(stored), expected);
    assert_eq!(by_writer(tailed), expected);
}

fn by_writer(messages: Vec<Message>) -> BTreeMap<usize, Vec<usize>> {
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    for message in messages {
        let [writer, number] =
            [message.key, message.value].map(|text| str::from_utf8(&text.unwrap()).unwrap().parse().unwrap());
        numbers.entry(writer).or_default().push(number);
    }
    numbers
}

#[tokio::test]
async fn a_client_of_three_nodes_loses_and_repeats_nothing_when_one_is_killed() {
    nothing_is_lost_or_repeated_through(Signal::KILL).await;
}

#[tokio::test]
async fn a_client_of_three_nodes_loses_and_repeats_nothing_when_one_hangs() {
    nothing_is_lost_or_repeated_through(Signal::STOP).await;
}
