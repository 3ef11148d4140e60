//! A client that has logged in, and the one check of what it may do.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio::sync::Notify;

use super::credential::Fingerprint;
use super::{Account, Action, Permission, Resource, Scope};

/// Takes the MQTT messages that no route sends elsewhere.
const DEFAULT_MQTT_TOPIC: &str = "mqtt";

/// The client may not do that. It says nothing of whether the thing exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this login does not have the permission for that; an administrator can grant it")]
pub struct Denied;

/// Who a client is. It follows changes to the account.
#[derive(Clone)]
pub struct Principal {
    pub(super) who: Who,
    pub(super) gate: Arc<Gate>,
}

#[derive(Clone)]
pub(super) enum Who {
    Account(Arc<Seat>),
    Anonymous {
        /// Whether the login outlasts the first account's creation.
        is_lasting: bool,
    },
    /// Repeats the request that created the first account, and can get nothing but its reply.
    Founder,
    Operator,
}

/// What all logins with one credential share. A change to one account so wakes only its own connections.
pub(super) struct Seat {
    pub(super) name: Arc<str>,
    /// No other credential in the cluster, past or present, has the same.
    pub(super) serial: u64,
    /// The password, once a slow hash has confirmed it.
    pub(super) password: OnceLock<Fingerprint>,
    /// `None` once the credential has been replaced or the account deleted.
    account: RwLock<Option<Arc<Account>>>,
    changed: Notify,
}

impl Seat {
    pub(super) fn new(name: &str, serial: u64) -> Self {
        let (password, account, changed) = Default::default();
        Self { name: name.into(), serial, password, account, changed }
    }

    pub(super) fn show(&self, account: Option<Arc<Account>>) {
        *self.account.write() = account;
        self.changed.notify_waiters();
    }

    pub(super) fn is_held(&self) -> bool {
        self.account.read().is_some()
    }
}

/// What bears on all of a node's logins.
#[derive(Default)]
pub(super) struct Gate {
    has_accounts: AtomicBool,
    is_cut_off: AtomicBool,
    /// The MQTT filters that lead to each topic.
    routes: RwLock<BTreeMap<String, Vec<String>>>,
    changed: Notify,
}

impl Gate {
    pub(super) fn has_accounts(&self) -> bool {
        self.has_accounts.load(Ordering::Acquire)
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.is_cut_off.load(Ordering::Acquire)
    }

    pub(super) fn note_account(&self) {
        self.set(&self.has_accounts, true);
    }

    pub(super) fn show_routes(&self, pairs: Vec<(String, String)>) {
        let mut routes = BTreeMap::<_, Vec<_>>::new();
        pairs.into_iter().for_each(|(topic, filter)| routes.entry(topic).or_default().push(filter));
        *self.routes.write() = routes;
        self.changed.notify_waiters();
    }

    /// A topic that holds MQTT messages must not be a way around the permissions on those.
    fn allows(&self, account: &Account, action: Action, resource: Resource<'_>) -> bool {
        let has = |resource: Resource<'_>| {
            account.permissions.iter().any(|granted| granted.allows(action, resource))
        };
        has(resource)
            && match (action, resource) {
                (Action::Read | Action::Write, Resource::Topic(topic)) => {
                    let routes = self.routes.read();
                    let mut filters = routes
                        .get(topic)
                        .into_iter()
                        .flatten()
                        .map(String::as_str)
                        .chain((topic == DEFAULT_MQTT_TOPIC).then_some("#"));
                    filters.all(|filter| has(Resource::Mqtt(filter)))
                }
                _ => true,
            }
    }

    /// Returns what it was before.
    pub(super) fn set_cut_off(&self, is_cut_off: bool) -> bool {
        self.set(&self.is_cut_off, is_cut_off)
    }

    fn set(&self, flag: &AtomicBool, value: bool) -> bool {
        let before = flag.swap(value, Ordering::AcqRel);
        if before != value {
            self.changed.notify_waiters();
        }
        before
    }
}

impl Principal {
    /// The account's name, or `""` if it is anonymous.
    pub fn name(&self) -> &str {
        self.seat().map_or("", |seat| &seat.name)
    }

    /// The account as it is now, unless the client is anonymous or revoked.
    pub fn account(&self) -> Option<Arc<Account>> {
        self.seat()?.account.read().clone()
    }

    /// Whether the client may do this now.
    pub fn check(&self, action: Action, resource: Resource<'_>) -> Result<(), Denied> {
        let is_allowed = match &self.who {
            Who::Account(seat) => seat
                .account
                .read()
                .as_ref()
                .is_some_and(|account| account.is_admin || self.gate.allows(account, action, resource)),
            Who::Anonymous { is_lasting } => {
                !self.gate.has_accounts() || (*is_lasting && resource != Resource::Accounts)
            }
            Who::Founder => false,
            Who::Operator => true,
        };
        is_allowed.then_some(()).ok_or(Denied)
    }

    /// Whether there is any topic that the client may write to. Kafka gives producer ids to those.
    pub fn may_write_some_topic(&self) -> bool {
        let writes = |granted: &Permission| {
            granted.action == Action::Write && matches!(granted.scope, Scope::Topic(_))
        };
        self.check(Action::Write, Resource::Topic("")).is_ok()
            || self.account().is_some_and(|account| account.permissions.iter().any(writes))
    }

    /// Whether this node has gone too long without hearing of changes to vouch for the account. That is no fault of
    /// the client's, so [`Principal::check`] ignores it: send the client to another node, as if this one were down.
    pub fn is_unconfirmed(&self) -> bool {
        self.seat().is_some() && self.gate.is_cut_off()
    }

    /// Whether the login no longer holds, or [is unconfirmed](Principal::is_unconfirmed).
    pub fn is_revoked(&self) -> bool {
        match &self.who {
            Who::Account(seat) => !seat.is_held() || self.gate.is_cut_off(),
            Who::Anonymous { is_lasting } => !is_lasting && self.gate.has_accounts(),
            Who::Founder => true,
            Who::Operator => false,
        }
    }

    /// Waits until the login [is revoked](Principal::is_revoked). Close the connection then.
    pub async fn revoked(&self) {
        self.until(|| self.is_revoked()).await;
    }

    /// Waits until the login is revoked or may no longer do this. It is for streams and long polls.
    pub async fn denied(&self, action: Action, resource: Resource<'_>) {
        self.until(|| self.is_revoked() || self.check(action, resource).is_err()).await;
    }

    async fn until(&self, is_over: impl Fn() -> bool) {
        loop {
            let of_node = self.gate.changed.notified();
            let of_account = self.seat().map(|seat| seat.changed.notified());
            if is_over() {
                return;
            }
            match of_account {
                Some(of_account) => tokio::select! { biased; () = of_account => {}, () = of_node => {} },
                None => of_node.await,
            }
        }
    }

    pub(super) fn seat(&self) -> Option<&Seat> {
        if let Who::Account(seat) = &self.who { Some(seat) } else { None }
    }
}

impl fmt::Debug for Principal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Principal").field(&self.name()).finish()
    }
}
