//! The shell's `pub`, `sub` and `unsub`. Each filter has a connection and a task of its own.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use pheme_client::{Client, MqttMessage, MqttSubscription, Qos};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::syntax::Item;
use crate::commands::CommandError;
use crate::commands::limits::{SHELL_MAX_FILTERS, SHELL_WAITING_LINES};
use crate::commands::output::{harmless, harmless_bytes};

pub(super) async fn publish(client: &Client, item: &Item) -> Result<(), CommandError> {
    let (topic, payload) = (item.text("topic").to_owned(), item.text("payload").to_owned().into());
    Ok(client
        .mqtt_publish(&MqttMessage { topic, payload, ..MqttMessage::default() }, Qos::AtLeastOnce)
        .await?)
}

pub(super) struct Filters {
    tasks: BTreeMap<String, (CancellationToken, JoinHandle<()>)>,
    sender: mpsc::Sender<String>,
    /// What is to be printed. While it is full, messages wait at the server.
    pub(super) lines: mpsc::Receiver<String>,
}

impl Filters {
    pub(super) fn new() -> Self {
        let (sender, lines) = mpsc::channel(SHELL_WAITING_LINES);
        Self { tasks: BTreeMap::new(), sender, lines }
    }

    pub(super) async fn add(&mut self, client: &Client, filter: &str) -> Result<(), CommandError> {
        self.tasks.retain(|_, (_, task)| !task.is_finished());
        if self.tasks.contains_key(filter) {
            return Ok(());
        }
        if self.tasks.len() >= SHELL_MAX_FILTERS {
            return Err(CommandError::Refused(format!(
                "a shell has at most {SHELL_MAX_FILTERS} filters; unsub one"
            )));
        }
        let (subscription, stop) =
            (client.mqtt_subscribe(&[filter.to_owned()], true).await?, CancellationToken::new());
        let task = tokio::spawn(follow(subscription, filter.to_owned(), self.sender.clone(), stop.clone()));
        self.tasks.insert(filter.to_owned(), (stop, task));
        Ok(())
    }

    pub(super) async fn remove(&mut self, filter: &str) -> Result<(), CommandError> {
        let missing = || CommandError::Refused(format!("there has been no `sub {filter}`"));
        end(self.tasks.remove(filter).ok_or_else(missing)?).await;
        Ok(())
    }

    pub(super) async fn close(self) {
        join_all(self.tasks.into_values().map(end)).await;
    }
}

async fn end((stop, task): (CancellationToken, JoinHandle<()>)) {
    stop.cancel();
    let _ = task.await;
}

async fn follow(
    mut subscription: MqttSubscription,
    filter: String,
    lines: mpsc::Sender<String>,
    stop: CancellationToken,
) {
    let pass_on = async {
        let error = loop {
            match subscription.receive(SHELL_WAITING_LINES).await {
                Ok(messages) => {
                    for MqttMessage { topic, payload, .. } in messages {
                        lines.send(format!("{} {}", harmless(&topic), harmless_bytes(&payload))).await?;
                    }
                }
                Err(error) => break error,
            }
        };
        lines.send(harmless(&format!("Error: sub {filter} has ended: {error}"))).await
    };
    stop.run_until_cancelled(pass_on).await;
    subscription.close().await;
}
