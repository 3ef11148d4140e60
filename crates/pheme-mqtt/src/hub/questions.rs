//! What one node asks of another, or of itself.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::FutureExt;
use pheme_broker::{Message, NodeId, Offset, Unavailable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::Hub;
use crate::keeper;
use crate::limits::{NODE_LEASE, TAKEOVER_WAIT};
use crate::packet::Reason;
use crate::shared::{self, Ask};
use crate::state::{Holder, Mark, Source};

#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    /// Closes a connection. Answered with `()` once it has let go of its session.
    Dismiss(Holder, Dismissal),
    /// Answered with whether the node is still in this run.
    RollCall { run: u64, is_retained_full: bool },
    /// For the keeper: a [`RetainedPage`] of those that match `filter` and came before `marks`.
    Retained { filter: String, marks: Vec<Mark>, after: Option<String> },
    /// For the keeper: a [`BacklogPage`].
    Backlog { session: String, source: Source, from: Offset },
    /// For the keeper: the messages at the first of these places, each if it can still be had.
    Bodies { session: String, places: Vec<(Option<Source>, Offset)> },
    /// For the keeper: answered with `()` once the letter with this number is in its topic.
    Posted(u64),
    /// For the keeper: a shared subscription's next messages, once there are any.
    Deal(Ask),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Dismissal {
    TakenOver,
    BacklogTooLarge,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RetainedPage {
    /// Their offsets are in the layer's log.
    pub(crate) messages: Vec<(Source, Message)>,
    /// The name to go on after, if there may be more.
    pub(crate) next: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BacklogPage {
    /// Their offsets are those that they had in the source.
    pub(crate) messages: Vec<Message>,
    pub(crate) next: Offset,
    /// Whether what follows is in the source.
    pub(crate) is_last: bool,
}

pub(super) fn answer_peers(hub: &Arc<Hub>) {
    let weak = Arc::downgrade(hub);
    hub.layer.answer_with(move |question| {
        let hub = weak.upgrade();
        async move { hub?.answer(postcard::from_bytes(&question).ok()?).await }.boxed()
    });
}

fn encode(message: &impl Serialize) -> Option<Bytes> {
    postcard::to_stdvec(message).ok().map(Bytes::from)
}

impl Hub {
    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        question: Question,
    ) -> Result<T, Unavailable> {
        let answer = match node == self.broker.node_id() {
            true => self.answer(question).await.ok_or(Unavailable)?,
            false => self.layer.ask(node, encode(&question).ok_or(Unavailable)?).await?,
        };
        postcard::from_bytes(&answer).map_err(|_| Unavailable)
    }

    pub(crate) async fn ask_keeper<T: DeserializeOwned>(&self, question: Question) -> Result<T, Unavailable> {
        self.ask(self.layer.leader().ok_or(Unavailable)?, question).await
    }

    /// Has a connection on any node closed, and waits a while for that.
    pub(crate) async fn dismiss(&self, holder: Holder, why: Dismissal) {
        if NodeId(holder.node) == self.broker.node_id() {
            self.dismiss_here(holder, why).await;
        } else if let Some(question) = encode(&Question::Dismiss(holder, why)) {
            let _ = timeout(TAKEOVER_WAIT, self.layer.ask(NodeId(holder.node), question)).await;
        }
    }

    async fn answer(&self, question: Question) -> Option<Bytes> {
        match question {
            Question::Dismiss(holder, why) => {
                self.dismiss_here(holder, why).await;
                encode(&())
            }
            Question::RollCall { run, is_retained_full } => {
                self.is_retained_full.store(is_retained_full, Ordering::Relaxed);
                let (is_led_here, mut live) = (self.layer.is_led_here(), self.live.lock());
                // A node that was paused finds old calls waiting, from a keeper that has since given up on it.
                if live.run == run && (is_led_here || live.last_roll_call.elapsed() < NODE_LEASE) {
                    live.last_roll_call = Instant::now();
                }
                encode(&(live.run == run))
            }
            Question::Retained { filter, marks, after } => {
                encode(&keeper::retained(self, &filter, &marks, after).await.ok()?)
            }
            Question::Backlog { session, source, from } => {
                encode(&keeper::backlog(self, &session, source, from).await.ok()?)
            }
            Question::Bodies { session, places } => {
                encode(&keeper::bodies(self, &session, places).await.ok()?)
            }
            Question::Deal(ask) => encode(&shared::ask(self, ask).await?),
            Question::Posted(number) => {
                encode(&timeout(TAKEOVER_WAIT, keeper::posted(self, number)).await.ok()?.ok()?)
            }
        }
    }

    async fn dismiss_here(&self, holder: Holder, why: Dismissal) {
        let (watcher, gone) = oneshot::channel();
        let cause = match why {
            Dismissal::TakenOver => Reason::TAKEN_OVER.because("another connection has this client id"),
            Dismissal::BacklogTooLarge => {
                Reason::QUOTA_EXCEEDED.because("this client fell too far behind, and its state is gone")
            }
        };
        {
            let mut live = self.live.lock();
            let is_this_run = live.run == holder.run;
            let Some(inbox) = live.inbox(holder).filter(|_| is_this_run) else { return };
            inbox.watchers.push(watcher);
            inbox.dismiss(cause);
        }
        let _ = timeout(TAKEOVER_WAIT, gone).await;
    }
}
