//! Publishing and subscribing across failovers. The cluster keeps the client's state while it looks for a node.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::connection::{self, Connection, Miss, Place, check, problem};
use super::packet::{self, PUBACK, PUBCOMP, PUBLISH, PUBREC, SUBACK, UNSUBACK};
use super::{MqttMessage, Qos};
use crate::api::Code;
use crate::limits::{FIRST_CONTACT_PATIENCE, MQTT_CLOSE_TIMEOUT, MQTT_STATE_MARGIN, PAUSE_MAX, PAUSE_MIN};
use crate::{Client, Error};

struct Session {
    client: Client,
    id: String,
    /// Whether the cluster is to keep its state between connections.
    is_persistent: bool,
    /// Whether a new connection must find that state.
    has_state: bool,
    place: Place,
    connection: Option<Connection>,
    /// Since when attempts have failed, and how many.
    failures: Option<(Instant, u32)>,
}

impl Session {
    fn new(client: &Client, is_persistent: bool) -> Self {
        let (id, place) =
            (format!("pheme-{}", Uuid::new_v4().simple()), Place::first_of(client.route().nodes));
        Self {
            client: client.clone(),
            id,
            is_persistent,
            has_state: false,
            place,
            connection: None,
            failures: None,
        }
    }

    async fn connection(&mut self) -> Result<&mut Connection, Miss> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        Ok(self.connection.insert(connection))
    }

    async fn connect(&mut self) -> Result<Connection, Miss> {
        let route = self.client.route();
        self.place = Place::first_of(route.nodes);
        let kept = if self.is_persistent {
            self.client.patience.saturating_add(MQTT_STATE_MARGIN)
        } else {
            Duration::ZERO
        };
        let login = connection::login(route.authorization.as_ref());
        let connect = packet::connect(
            &self.id,
            !self.has_state,
            kept.as_secs().try_into().unwrap_or(u32::MAX),
            &login,
        )?;
        let (connection, is_resumed) = Connection::open(self.place.clone(), connect).await?;
        self.place.nodes.has_answered.store(true, Relaxed);
        if self.has_state && !is_resumed {
            let detail = "the cluster no longer has this client's state, so messages may have been missed";
            return Err(problem(Code::Conflict, detail.to_owned()).into());
        }
        Ok(connection)
    }

    /// Returns once it is time to try the next node, or fails if there is no point in that.
    async fn recover(&mut self, miss: Miss) -> Result<(), Error> {
        let nodes = &self.place.nodes;
        let addresses: Vec<_> = nodes.iter().map(|node| node.address.to_string()).collect();
        let patience = match miss {
            _ if nodes.has_answered.load(Relaxed) => self.client.patience,
            Miss::Other(_) => self.client.patience,
            Miss::Lost(_) => self.client.patience.min(FIRST_CONTACT_PATIENCE),
            Miss::Absent(_) => Duration::ZERO,
        };
        let error = match miss {
            Miss::Absent(reason) | Miss::Lost(reason) => {
                Error::NoAnswer { addresses: addresses.join(", "), reason }
            }
            Miss::Other(error) if error.is_transient() => error,
            Miss::Other(error) => return Err(error),
        };
        self.connection = None;
        nodes.pass_over(self.place.node());
        let (since, count) = self.failures.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        if count.is_multiple_of(addresses.len() as u32) {
            if since.elapsed() >= patience {
                return Err(error);
            }
            sleep(PAUSE_MIN.saturating_mul(*count).min(PAUSE_MAX)).await;
        }
        Ok(())
    }

    /// If this fails, the cluster forgets the client by itself.
    async fn close(self, mut last_packets: Vec<u8>) {
        last_packets.extend(packet::GOODBYE);
        if let Some(connection) = self.connection {
            let _ = timeout(MQTT_CLOSE_TIMEOUT, connection.close(last_packets)).await;
        }
    }
}

/// How far a message has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unsent,
    Sent,
    Received,
}

impl Client {
    /// Publishes one message through a connection of its own, and returns once it is durable. At QoS 0 it may
    /// be lost without an error.
    pub async fn mqtt_publish(&self, message: &MqttMessage, qos: Qos) -> Result<(), Error> {
        let (mut session, mut stage) = (Session::new(self, qos == Qos::ExactlyOnce), Stage::Unsent);
        let outcome = loop {
            let Err(miss) = publish(&mut session, message, qos, &mut stage).await else { break Ok(()) };
            if let Err(error) = session.recover(miss).await {
                break Err(error);
            }
        };
        session.close(Vec::new()).await;
        outcome
    }

    /// Subscribes to these filters at QoS 1. With `wants_retained`, their retained messages come first.
    pub async fn mqtt_subscribe(
        &self,
        filters: &[String],
        wants_retained: bool,
    ) -> Result<MqttSubscription, Error> {
        let (request, mut session) = (packet::subscribe(filters, wants_retained)?, Session::new(self, true));
        loop {
            let attempt =
                async { Ok(check(&session.connection().await?.ask(request.clone(), SUBACK).await?)?) };
            let Err(miss) = attempt.await else { break };
            if let Err(error) = session.recover(miss).await {
                session.close(Vec::new()).await;
                return Err(error);
            }
        }
        (session.has_state, session.failures) = (true, None);
        Ok(MqttSubscription { session, acknowledgements: Vec::new() })
    }
}

async fn publish(
    session: &mut Session,
    message: &MqttMessage,
    qos: Qos,
    stage: &mut Stage,
) -> Result<(), Miss> {
    if qos == Qos::AtMostOnce && *stage == Stage::Sent {
        return Ok(());
    }
    let request = packet::publish(message, qos, *stage == Stage::Sent)?;
    session.connection().await?;
    session.has_state = session.is_persistent;
    let connection = session.connection().await?;
    if *stage != Stage::Received {
        *stage = Stage::Sent;
        match qos {
            Qos::AtMostOnce => {
                connection.send(request).await?;
                return connection.ask(packet::BARRIER, UNSUBACK).await.map(drop);
            }
            Qos::AtLeastOnce => return Ok(check(&connection.ask(request, PUBACK).await?)?),
            Qos::ExactlyOnce => check(&connection.ask(request, PUBREC).await?)?,
        }
        *stage = Stage::Received;
    }
    // A repeated release is answered with "unknown packet id", which is as good.
    connection.ask(packet::RELEASE, PUBCOMP).await.map(drop)
}

/// The messages of some MQTT filters. After a failover none of QoS 1 or 2 is missed, and some may come again.
pub struct MqttSubscription {
    session: Session,
    /// For the messages that were last returned.
    acknowledgements: Vec<u8>,
}

impl MqttSubscription {
    /// Acknowledges what it returned before, and waits for at least one message and at most `most`.
    /// After dropping this future, only [`close`](Self::close) it.
    pub async fn receive(&mut self, most: usize) -> Result<Vec<MqttMessage>, Error> {
        let mut messages = Vec::new();
        while let Err(miss) = self.gather(&mut messages, most).await {
            self.acknowledgements.clear();
            self.session.recover(miss).await?;
        }
        Ok(messages)
    }

    async fn gather(&mut self, messages: &mut Vec<MqttMessage>, most: usize) -> Result<(), Miss> {
        self.session.connection().await?;
        self.session.failures = None;
        let connection = self.session.connection().await?;
        if !self.acknowledgements.is_empty() {
            connection.send(std::mem::take(&mut self.acknowledgements)).await?;
        }
        while messages.len() < most {
            match connection.take()? {
                Some(received) if received.kind == PUBLISH => {
                    received.id.inspect(|&id| packet::put_acknowledgement(&mut self.acknowledgements, id));
                    messages.push(received.message);
                }
                Some(_) => {}
                None if messages.is_empty() => connection.read().await?,
                None => break,
            }
        }
        Ok(())
    }

    /// Acknowledges what it last returned, and ends the subscription.
    pub async fn close(self) {
        self.session.close(self.acknowledgements).await;
    }
}
