//! A client that keeps its side of a session across connections, as the specification asks.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::wire::*;
use super::{Client, Node};

pub(crate) struct Device {
    hello: Hello,
    pub(crate) client: Option<Client>,
    has_session: bool,
    /// Its messages that the server is not done with, and whether each has had its PUBREC.
    unfinished: VecDeque<(Message, bool)>,
    /// The ids of QoS 2 messages that await their PUBREL.
    unreleased: BTreeSet<u16>,
    /// What its application has been given.
    pub(crate) delivered: Vec<Message>,
}

impl Device {
    pub(crate) fn new(hello: Hello) -> Self {
        let (unfinished, unreleased, delivered) = Default::default();
        Self { hello, client: None, has_session: false, unfinished, unreleased, delivered }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.client.is_some() && self.unfinished.is_empty() && self.unreleased.is_empty()
    }

    /// An earlier connection stays open until this one is answered.
    pub(crate) async fn connect(&mut self, node: &Node) {
        self.client = node.try_connect(&self.hello).await.ok();
        let Some(client) = &mut self.client else { return };
        assert!(client.is_resumed || !self.has_session, "{} lost its session", self.hello.client_id);
        (self.has_session, client.quiet) = (true, Duration::from_millis(150));
        for (message, is_received) in &self.unfinished {
            match is_received {
                true => client.ack(PUBREL, message.packet_id).await,
                false => drop(client.send(Message { is_repeat: true, ..message.clone() }).await),
            }
        }
    }

    /// Takes the lowest packet id that is free, so that one remembered for too long loses a message.
    pub(crate) async fn publish(&mut self, message: Message) {
        let is_free = |id: &u16| self.unfinished.iter().all(|(other, _)| other.packet_id != *id);
        let message = Message { packet_id: (1..).find(is_free).unwrap(), ..message };
        self.unfinished.push_back((message.clone(), false));
        if let Some(client) = &mut self.client {
            client.send(message).await;
        }
    }

    /// Subscribes at QoS 2, or unsubscribes, and says whether that was confirmed.
    pub(crate) async fn set_subscription(&mut self, filter: &str, is_wanted: bool) -> bool {
        let Some(client) = &mut self.client else { return false };
        match is_wanted {
            true => client.send_subscribe(&[(filter, 2)], &[]).await,
            false => client.send_unsubscribe(filter).await,
        }
        while let Some(client) = &mut self.client {
            match client.next().await {
                Some(Packet::Suback(_) | Packet::Unsuback(_)) => return true,
                Some(packet) => self.take(packet).await,
                None => self.client = None,
            }
        }
        false
    }

    /// Deals with up to this many packets, and says how many came before the connection went quiet or closed.
    pub(crate) async fn work(&mut self, most: usize) -> usize {
        for count in 0..most {
            let Some(client) = &mut self.client else { return count };
            let Some(packet) = client.next_soon().await else {
                self.client.take_if(|client| client.is_closed);
                return count;
            };
            self.take(packet).await;
        }
        most
    }

    async fn take(&mut self, packet: Packet) {
        let client = self.client.as_mut().unwrap();
        match packet {
            Packet::Publish(message) => {
                client.accept(&message).await;
                if message.qos < 2 || self.unreleased.insert(message.packet_id) {
                    self.delivered.push(message);
                }
            }
            Packet::Ack(PUBREL, packet_id, _) => {
                self.unreleased.remove(&packet_id);
                client.ack(PUBCOMP, packet_id).await;
            }
            Packet::Ack(kind, packet_id, reason) => {
                assert_eq!(reason, 0);
                let at =
                    self.unfinished.iter().position(|(message, _)| message.packet_id == packet_id).unwrap();
                if kind == PUBREC {
                    self.unfinished[at].1 = true;
                    client.ack(PUBREL, packet_id).await;
                } else {
                    self.unfinished.remove(at);
                }
            }
            Packet::Disconnect(_) => self.client = None,
            other => panic!("{other:?} came unasked"),
        }
    }
}
