//! Reports that nodes exchange, and the view of the cluster that each builds from them.
//!
//! The view is how a node knows who is up and who leads the groups it has no copy of. Nothing that
//! must be safe rests on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use openraft::LogIdOptionExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::host::Host;
use crate::identity::CopyId;
use crate::limits::{DOWN_AFTER, RECENT_ENTRIES_BYTES, ROOMY_AFTER, ROUND_INTERVAL, STEADY_AFTER};
use crate::node::Node;
use crate::peer::{CallError, Hello, Lane, Request};
use crate::raft::Metrics;
use crate::{Leadership, NodeId, Role, Term, joining};

/// A follower is in step if it has what the leader had applied this many rounds ago.
const IN_STEP_ROUNDS: usize = 4;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) node: NodeId,
    /// Whether it may be handed leadership.
    pub(crate) can_lead: bool,
    pub(crate) is_damaged: bool,
    /// Whether its disk is too full for new records.
    pub(crate) is_full: bool,
    /// For each group, the copy that it runs.
    pub(crate) copies: Vec<Option<CopyReport>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CopyReport {
    pub(crate) term: Term,
    pub(crate) applied_count: u64,
    pub(crate) voters: BTreeSet<CopyId>,
    /// Present while it is the serving leader: every member's progress.
    pub(crate) followers: Option<BTreeMap<CopyId, Progress>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) lag_entries: u64,
    pub(crate) is_in_step: bool,
}

struct Heard {
    report: Report,
    at: Instant,
    up_since: Instant,
    full_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct View {
    /// The latest report of each node that is up, this one included.
    heard: Mutex<BTreeMap<NodeId, Heard>>,
    /// When each node was last found to be down.
    fell_at: Mutex<BTreeMap<NodeId, Instant>>,
    /// Changes when this node has news that should not wait for the next round.
    news: watch::Sender<()>,
}

impl View {
    pub(crate) fn is_up(&self, node: NodeId) -> bool {
        self.heard.lock().contains_key(&node)
    }

    pub(crate) fn fell_at(&self, node: NodeId) -> Option<Instant> {
        self.fell_at.lock().get(&node).copied()
    }

    pub(crate) fn can_lead(&self, node: NodeId) -> bool {
        self.heard.lock().get(&node).is_some_and(|heard| heard.report.can_lead)
    }

    /// Whether a node is up and knows of no damage to its store.
    pub(crate) fn is_sound(&self, node: NodeId) -> bool {
        self.heard.lock().get(&node).is_some_and(|heard| !heard.report.is_damaged)
    }

    pub(crate) fn is_steady(&self, node: NodeId) -> bool {
        self.heard.lock().get(&node).is_some_and(|heard| heard.up_since.elapsed() >= STEADY_AFTER)
    }

    pub(crate) fn was_full_lately(&self, node: NodeId) -> bool {
        self.heard
            .lock()
            .get(&node)
            .and_then(|heard| heard.full_at)
            .is_some_and(|at| at.elapsed() < ROOMY_AFTER)
    }

    /// Whether full disks keep these nodes from having a majority that can take new records.
    fn lack_room(&self, nodes: &[NodeId]) -> bool {
        let heard = self.heard.lock();
        let up = || nodes.iter().filter_map(|node| heard.get(node));
        let with_room = up().filter(|heard| !heard.report.is_full).count();
        with_room < up().count() && 2 * with_room <= nodes.len()
    }

    /// The report on a group that is most likely to be current, and whose it is.
    pub(crate) fn best_report(&self, group: usize) -> Option<(NodeId, CopyReport)> {
        let heard = self.heard.lock();
        let reports =
            heard.iter().filter_map(|(&node, heard)| Some((node, heard.report.copies.get(group)?.as_ref()?)));
        let best = reports.max_by_key(|(_, copy)| (copy.followers.is_some(), copy.term, copy.applied_count));
        best.map(|(node, copy)| (node, copy.clone()))
    }

    /// Returns whether the report says something new about who leads or is up.
    fn hear(&self, report: Report) -> bool {
        let leads = |report: &Report| -> Vec<_> {
            report
                .copies
                .iter()
                .map(|copy| copy.as_ref().and_then(|copy| copy.followers.as_ref().map(|_| copy.term)))
                .collect()
        };
        let mut heard = self.heard.lock();
        let before = heard.remove(&report.node);
        let is_news = before.as_ref().is_none_or(|before| {
            leads(&before.report) != leads(&report) || before.report.can_lead != report.can_lead
        });
        let full_at = report.is_full.then(Instant::now).or(before.as_ref().and_then(|before| before.full_at));
        let up_since = before.map_or_else(Instant::now, |before| before.up_since);
        heard.insert(report.node, Heard { report, at: Instant::now(), up_since, full_at });
        is_news
    }

    fn own_report(&self, node: &Node) -> Option<Report> {
        self.heard.lock().get(&node.id()).map(|heard| heard.report.clone())
    }
}

/// Keeps the view, and each group's [`Leadership`], up to date.
pub(crate) async fn keep_view(node: Arc<Node>) {
    let mut horizons = vec![[0; IN_STEP_ROUNDS]; node.hosts.len()];
    let mut next_round = Instant::now();
    loop {
        if Instant::now() >= next_round {
            next_round = Instant::now() + ROUND_INTERVAL;
            for (host, horizons) in node.hosts.iter().zip(&mut horizons) {
                horizons.rotate_left(1);
                horizons[IN_STEP_ROUNDS - 1] = host.replica.last_applied().next_index();
            }
        }
        refresh(&node, |group| horizons[group][0]);
        let _ = tokio::time::timeout_at(next_round, node.changed.notified()).await;
    }
}

/// `horizon` gives the number of entries that a follower must have to be in step.
pub(crate) fn refresh(node: &Node, horizon: impl Fn(usize) -> u64) {
    let view = &node.view;
    let is_silent = |id: &NodeId, heard: &mut Heard| *id != node.id() && heard.at.elapsed() >= DOWN_AFTER;
    let down: Vec<_> = view.heard.lock().extract_if(.., is_silent).collect();
    for (id, _) in down {
        tracing::warn!(node = %id, "a node is down");
        view.fell_at.lock().insert(id, Instant::now());
        node.drop_links(Some(id));
    }
    let copies = node.hosts.iter().map(|host| report_on(node, host, horizon(host.replica.group))).collect();
    let is_damaged = node.damage.get().is_some();
    let can_lead = !is_damaged
        && *node.is_ready.borrow()
        && !node.is_stopping()
        && node.options.profile.role() == Role::Full;
    if view.hear(Report { node: node.id(), can_lead, is_damaged, is_full: !node.store.has_room(), copies }) {
        view.news.send_replace(());
    }
    for host in &node.hosts {
        let before = host.leadership.borrow().clone();
        let now = leadership(node, host, &before);
        host.lacks_room.store(now.voters.len() > 1 && view.lack_room(&now.voters), Ordering::Relaxed);
        let needs_recent = now.leader == Some(node.id()) && host.with_metrics(has_followers) == Some(true);
        host.replica.log.lock().recent_max_bytes = if needs_recent { RECENT_ENTRIES_BYTES } else { 0 };
        if now != before {
            if now.leader != before.leader && now.voters.len() > 1 {
                let leader = now.leader.map(|leader| leader.0);
                tracing::debug!(
                    group = host.replica.group,
                    leader,
                    term = now.term.0,
                    "a group's leader changed"
                );
            }
            host.leadership.send_replace(now);
        }
    }
}

fn has_followers(metrics: &Metrics) -> bool {
    metrics.membership_config.nodes().count() > 1
}

fn report_on(node: &Node, host: &Host, horizon: u64) -> Option<CopyReport> {
    let is_serving = host.serving_term().is_some();
    host.with_metrics(|metrics| {
        let applied_count = metrics.last_applied.next_index();
        let progress = |(&copy, _)| {
            let matched = metrics.replication.as_ref().and_then(|matched| *matched.get(&copy)?).next_index();
            let is_up = copy == metrics.id || node.view.is_up(NodeId::of(copy));
            let is_in_step = is_up && matched >= horizon.max(1);
            (copy, Progress { lag_entries: applied_count.saturating_sub(matched), is_in_step })
        };
        CopyReport {
            term: Term(metrics.current_term),
            applied_count,
            voters: metrics.membership_config.voter_ids().collect(),
            followers: is_serving.then(|| metrics.membership_config.nodes().map(progress).collect()),
        }
    })
}

fn leadership(node: &Node, host: &Host, before: &Leadership) -> Leadership {
    let leaderless = |voters| Leadership { term: before.term, voters, ..Leadership::default() };
    let Some((reporter, report)) = node.view.best_report(host.replica.group) else {
        return leaderless(before.voters.clone());
    };
    let voters = report.voters.iter().map(|&copy| NodeId::of(copy)).collect();
    let Some(followers) = report.followers.filter(|_| report.term >= before.term) else {
        return leaderless(voters);
    };
    let in_step =
        report.voters.iter().filter(|copy| followers.get(copy).is_some_and(|progress| progress.is_in_step));
    Leadership {
        leader: Some(reporter),
        term: report.term,
        voters,
        in_step: in_step.map(|&copy| NodeId::of(copy)).collect(),
        is_whole: followers.values().all(|progress| progress.is_in_step),
    }
}

/// The answer to a report.
#[derive(Serialize, Deserialize)]
pub(crate) enum Standing {
    /// With the callee's own report, if it has one yet.
    Member(Option<Report>),
    Removed {
        is_replaced: bool,
    },
}

/// Takes a peer's report and gives this node's.
pub(crate) fn exchange(node: &Node, peer: &Hello, report: Report) -> Standing {
    if node.directory.machine().has_removed(report.node) {
        return Standing::Removed {
            is_replaced: node.directory.machine().has_replaced(report.node, &peer.address),
        };
    }
    take_report(node, report);
    Standing::Member(node.view.own_report(node))
}

fn take_report(node: &Node, report: Report) {
    if !node.view.is_up(report.node) {
        tracing::info!(node = %report.node, "a node is up");
    }
    if node.view.hear(report) {
        node.changed.notify_one();
    }
}

/// Keeps one conversation going with each other node of the directory.
pub(crate) async fn keep_talking(node: Arc<Node>) {
    let (mut conversations, mut talking) = (JoinSet::new(), BTreeSet::from([node.id()]));
    loop {
        let advanced = node.directory.host.replica.advanced.notified();
        let members: Vec<_> = node.directory.machine().members().map(|(id, _)| id).collect();
        for peer in members.into_iter().filter(|&peer| talking.insert(peer)) {
            conversations.spawn(converse(node.clone(), peer));
        }
        while conversations.try_join_next().is_some() {}
        advanced.await;
    }
}

async fn converse(node: Arc<Node>, peer: NodeId) {
    let mut news = node.view.news.subscribe();
    let mut last_complaint = None;
    while !node.directory.machine().has_removed(peer) {
        let complaint = exchange_with(&node, peer).await.err().map(|error| error.to_string());
        if let Some(reason) =
            complaint.as_ref().filter(|_| complaint != last_complaint && !node.view.is_up(peer))
        {
            tracing::warn!(node = %peer, "cannot reach a node: {reason}");
            last_complaint = complaint;
        }
        last_complaint.take_if(|_| node.view.is_up(peer));
        let _ = timeout(ROUND_INTERVAL, news.changed()).await;
    }
}

async fn exchange_with(node: &Node, peer: NodeId) -> Result<(), CallError> {
    let link = node.link(peer)?;
    let hello = link.hello().await?;
    if !node.meet(&hello) {
        return joining::invite_back(node, &link, &hello).await;
    }
    let report = node.view.own_report(node).ok_or(CallError::Declined)?;
    match link.call(Lane::Control, Request::Report(report)).await? {
        Standing::Removed { is_replaced } => node.note_removal(is_replaced),
        Standing::Member(report) => report.into_iter().for_each(|report| take_report(node, report)),
    }
    Ok(())
}
