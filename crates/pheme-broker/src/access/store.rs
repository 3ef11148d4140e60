//! The catalog's accounts, and the rules for changing them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use pheme_cluster::Step;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::limits::{ACCOUNT_MAX_PERMISSIONS, MAX_ACCOUNTS, MAX_PERMISSIONS};
use super::principal::{Gate, Seat};
use super::saved::{self, Author, Change, Creation, Founding, Permitting, SavedAccount};
use super::{Account, AccountCommand, AccountError, AccountSnapshot, Denied};
use crate::Timestamp;

/// The account as the command left it, or as it was when deleted, and the command's seed.
#[derive(Serialize, Deserialize)]
pub(crate) struct AccountReply(pub(super) Result<(Account, Bytes), Refusal>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Refusal {
    Denied,
    AlreadyExists,
    Unknown,
    NotGranted,
    LastAdmin,
    Full,
}

impl From<Refusal> for AccountError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Denied => Self::Denied(Denied),
            Refusal::AlreadyExists => Self::AlreadyExists,
            Refusal::Unknown => Self::Unknown,
            Refusal::NotGranted => Self::NotGranted,
            Refusal::LastAdmin => Self::LastAdmin,
            Refusal::Full => Self::Full,
        }
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) account: Arc<Account>,
    pub(super) credential: Arc<Credential>,
    pub(super) seat: Arc<Seat>,
}

#[derive(Clone, Default)]
struct Table {
    by_name: BTreeMap<Arc<str>, Entry>,
    names_by_secret: BTreeMap<Vec<u8>, Arc<str>>,
    admin_count: usize,
    permission_count: usize,
}

#[derive(Clone, Default)]
pub(crate) struct AccountStore {
    table: Arc<Table>,
    last_serial: u64,
    pub(super) founding: Founding,
    pub(super) gate: Arc<Gate>,
}

impl AccountStore {
    pub(super) fn named(&self, name: &str) -> Option<&Entry> {
        self.table.by_name.get(name)
    }

    pub(super) fn with_secret(&self, digest: &[u8]) -> Option<&Entry> {
        self.named(self.table.names_by_secret.get(digest)?)
    }

    pub(super) fn after(&self, name: &str) -> impl Iterator<Item = &Arc<Account>> {
        let later = self.table.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.map(|(_, entry)| &entry.account)
    }

    /// Takes all of the catalog's MQTT routes, each as a topic and a filter.
    pub(crate) fn show_routes(&self, routes: Vec<(String, String)>) {
        self.gate.show_routes(routes);
    }

    pub(crate) fn apply(&mut self, step: Step, command: AccountCommand) -> AccountReply {
        let AccountCommand { author, name, change, seed } = command;
        let change = change.expect("the store's format version covers its commands");
        let changed = self.change(&author, name, change, step.now);
        AccountReply(changed.map(|account| (Account::clone(&account), seed)))
    }

    fn change(
        &mut self,
        author: &Author,
        name: String,
        change: Change,
        now: Timestamp,
    ) -> Result<Arc<Account>, Refusal> {
        if !self.is_allowed(author, &name, &change) {
            return Err(Refusal::Denied);
        }
        let entry = match (change, self.named(&name).cloned()) {
            (Change::Create(_), Some(_)) => return Err(Refusal::AlreadyExists),
            (Change::Create(creation), None) => self.create(name, *creation, now)?,
            (_, None) => return Err(Refusal::Unknown),
            (Change::Delete(()), Some(entry)) => {
                self.check_admin_can_go(&entry.account)?;
                Arc::make_mut(&mut self.table).remove(&name);
                entry.seat.show(None);
                return Ok(entry.account);
            }
            (Change::SetCredential(credential), Some(entry)) => {
                self.seat(Account { login: credential.kind(), ..Account::clone(&entry.account) }, *credential)
            }
            (Change::Permit(permitting), Some(entry)) => {
                Entry { account: Arc::new(self.permitted(&entry.account, permitting)?), ..entry }
            }
        };
        let account = entry.account.clone();
        self.put(entry);
        Ok(account)
    }

    fn is_allowed(&self, author: &Author, name: &str, change: &Change) -> bool {
        let own = self.named(&author.name).filter(|entry| entry.seat.serial == author.credential_serial);
        let is_own_password = |own: &Entry| {
            author.name == name
                && !own.credential.is_certificate
                && matches!(change, Change::SetCredential(new) if !new.is_certificate)
        };
        author.is_operator
            || self.table.by_name.is_empty()
            || own.is_some_and(|own| own.account.is_admin || is_own_password(own))
    }

    fn create(&mut self, name: String, creation: Creation, now: Timestamp) -> Result<Entry, Refusal> {
        if self.table.by_name.len() >= MAX_ACCOUNTS {
            return Err(Refusal::Full);
        }
        let Creation { credential, permitting, founding } = creation;
        let new = Account {
            name,
            login: credential.kind(),
            is_admin: false,
            permissions: Vec::new(),
            created: now,
        };
        let mut account = self.permitted(&new, permitting)?;
        if self.table.by_name.is_empty() {
            account.is_admin = true;
            self.founding = Founding { time_ms: now.0, ..founding };
        }
        Ok(self.seat(account, credential))
    }

    fn permitted(&self, account: &Account, permitting: Permitting) -> Result<Account, Refusal> {
        if permitting.is_admin == Some(false) {
            self.check_admin_can_go(account)?;
        }
        let mut permissions: BTreeSet<_> = account.permissions.iter().cloned().collect();
        let revoked: BTreeSet<_> = saved::load(permitting.revoke).collect();
        if !revoked.iter().all(|permission| permissions.remove(permission)) {
            return Err(Refusal::NotGranted);
        }
        permissions.extend(saved::load(permitting.grant));
        let total = self.table.permission_count - account.permissions.len() + permissions.len();
        if permissions.len() > ACCOUNT_MAX_PERMISSIONS || total > MAX_PERMISSIONS {
            return Err(Refusal::Full);
        }
        Ok(Account {
            name: account.name.clone(),
            is_admin: permitting.is_admin.unwrap_or(account.is_admin),
            permissions: permissions.into_iter().collect(),
            ..*account
        })
    }

    fn check_admin_can_go(&self, account: &Account) -> Result<(), Refusal> {
        if account.is_admin && self.table.admin_count == 1 { Err(Refusal::LastAdmin) } else { Ok(()) }
    }

    /// An entry for a new credential.
    fn seat(&mut self, account: Account, credential: Credential) -> Entry {
        self.last_serial += 1;
        let seat = Arc::new(Seat::new(&account.name, self.last_serial));
        Entry { account: Arc::new(account), credential: Arc::new(credential), seat }
    }

    /// Adds or replaces an account, and tells its connections.
    fn put(&mut self, entry: Entry) {
        let table = Arc::make_mut(&mut self.table);
        if let Some(old) = table.remove(&entry.seat.name).filter(|old| old.seat.serial != entry.seat.serial) {
            old.seat.show(None);
        }
        entry.seat.show(Some(entry.account.clone()));
        table.insert(entry);
        self.gate.note_account();
    }

    pub(crate) fn snapshot(&self) -> AccountSnapshot {
        let save = |Entry { account, credential, seat }: &Entry| SavedAccount {
            name: account.name.clone(),
            credential: Credential::clone(credential),
            credential_serial: seat.serial,
            is_admin: account.is_admin,
            permissions: saved::save(&account.permissions),
            created_ms: account.created.0,
        };
        let accounts = self.table.by_name.values().map(save).collect();
        AccountSnapshot { accounts, last_serial: self.last_serial, founding: self.founding.clone() }
    }

    /// Logins whose credential the snapshot still has go on, and the others end.
    pub(crate) fn restore(&mut self, snapshot: AccountSnapshot) {
        let mut before = Arc::unwrap_or_clone(std::mem::take(&mut self.table)).by_name;
        (self.last_serial, self.founding) = (snapshot.last_serial, snapshot.founding);
        for saved in snapshot.accounts {
            let SavedAccount { name, credential, credential_serial, is_admin, permissions, created_ms } =
                saved;
            let is_same = before.get(&*name).is_some_and(|old| old.seat.serial == credential_serial);
            let kept = is_same.then(|| before.remove(&*name)).flatten();
            let seat = kept.map_or_else(|| Arc::new(Seat::new(&name, credential_serial)), |kept| kept.seat);
            let permissions = saved::load(permissions).collect();
            let account = Account {
                name,
                login: credential.kind(),
                is_admin,
                permissions,
                created: Timestamp(created_ms),
            };
            self.put(Entry { account: Arc::new(account), credential: Arc::new(credential), seat });
        }
        before.values().for_each(|gone| gone.seat.show(None));
    }
}

impl Table {
    fn insert(&mut self, entry: Entry) {
        let name = entry.seat.name.clone();
        if let Some(digest) = &entry.credential.secret_digest {
            self.names_by_secret.insert(digest.clone(), name.clone());
        }
        self.admin_count += usize::from(entry.account.is_admin);
        self.permission_count += entry.account.permissions.len();
        self.by_name.insert(name, entry);
    }

    fn remove(&mut self, name: &str) -> Option<Entry> {
        let entry = self.by_name.remove(name)?;
        if let Some(digest) = &entry.credential.secret_digest {
            self.names_by_secret.remove(digest);
        }
        self.admin_count -= usize::from(entry.account.is_admin);
        self.permission_count -= entry.account.permissions.len();
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use prost::Message;

    use super::*;
    use crate::access::principal::Who;
    use crate::access::{Action, Permission, Principal, Resource, Scope};

    impl AccountStore {
        fn run_as(&mut self, author: Author, name: &str, change: Change) -> Result<(), Refusal> {
            self.change(&author, name.into(), change, Timestamp(0)).map(drop)
        }

        fn run(&mut self, name: &str, change: Change) {
            self.run_as(Author { is_operator: true, ..Author::default() }, name, change).unwrap();
        }

        fn log_in(&self, name: &str) -> Principal {
            Principal { who: Who::Account(self.named(name).unwrap().seat.clone()), gate: self.gate.clone() }
        }

        fn copy_from(&mut self, other: &Self) {
            self.restore(AccountSnapshot::decode(&*other.snapshot().encode_to_vec()).unwrap());
        }
    }

    fn create() -> Change {
        Change::Create(Box::default())
    }

    fn grant(scopes: impl IntoIterator<Item = Scope>) -> Change {
        let permissions: Vec<_> =
            scopes.into_iter().map(|scope| Permission { scope, action: Action::Read }).collect();
        Change::Permit(Permitting { grant: saved::save(&permissions), ..Permitting::default() })
    }

    #[test]
    fn a_snapshot_reaches_open_logins_as_its_commands_would_have() {
        let (mut leader, mut follower) = (AccountStore::default(), AccountStore::default());
        let anonymous = Principal { who: Who::Anonymous { is_lasting: false }, gate: follower.gate.clone() };
        let names = ["admin", "granted", "rekeyed", "deleted", "recreated"];
        names.iter().for_each(|name| leader.run(name, create()));
        follower.copy_from(&leader);
        assert!(anonymous.is_revoked());
        let logins = names.map(|name| follower.log_in(name));
        let mut waits = logins.each_ref().map(|login| login.revoked().boxed());
        assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));

        let scopes = ["a", "b*"].map(|text| [Scope::Topic(text.into()), Scope::Group(text.into())]);
        leader.run(
            "granted",
            grant(scopes.into_iter().flatten().chain([Scope::Mqtt("#".into()), Scope::Cluster])),
        );
        leader.run("rekeyed", Change::SetCredential(Box::default()));
        leader.run("deleted", Change::Delete(()));
        leader.run("recreated", Change::Delete(()));
        leader.run("recreated", create());
        follower.copy_from(&leader);

        assert_eq!(waits.map(|wait| wait.now_or_never().is_some()), [false, false, true, true, true]);
        assert_eq!(logins[1].check(Action::Read, Resource::Group("billing")), Ok(()));
        assert!(follower.after("").eq(leader.after("")));
    }

    #[test]
    fn a_command_from_a_node_that_had_not_heard_of_a_change_is_refused() {
        let mut store = AccountStore::default();
        let admin = || Author { name: "admin".into(), credential_serial: 1, is_operator: false };
        store.run_as(Author::default(), "admin", create()).unwrap();
        assert_eq!(store.run_as(Author::default(), "second", create()), Err(Refusal::Denied));

        store.run_as(admin(), "admin", Change::SetCredential(Box::default())).unwrap();
        assert_eq!(store.run_as(admin(), "second", create()), Err(Refusal::Denied));
    }

    #[test]
    fn a_topic_that_holds_mqtt_messages_needs_leave_for_those_too() {
        let mut store = AccountStore::default();
        ["admin", "billing"].iter().for_each(|name| store.run(name, create()));
        store.run("billing", grant([Scope::Topic("*".into()), Scope::Mqtt("sensors/#".into())]));
        let billing = store.log_in("billing");
        let mut denied = billing.denied(Action::Read, Resource::Topic("telemetry")).boxed();
        let routes =
            |filters: &[&str]| filters.iter().map(|&filter| ("telemetry".into(), filter.into())).collect();

        store.show_routes(routes(&["sensors/+/heat"]));
        assert_eq!((&mut denied).now_or_never(), None);
        store.show_routes(routes(&["sensors/+/heat", "doors/#"]));
        assert_eq!(denied.now_or_never(), Some(()));
        assert_eq!(billing.check(Action::Read, Resource::RoutedTopic("telemetry")), Ok(()));
        assert_eq!(billing.check(Action::Describe, Resource::Topic("telemetry")), Ok(()));
        assert_eq!(billing.check(Action::Read, Resource::Topic("mqtt")), Err(Denied));
    }

    #[test]
    fn an_account_s_permissions_are_bounded() {
        let mut store = AccountStore::default();
        store.run("admin", create());
        store.run("admin", grant((0..ACCOUNT_MAX_PERMISSIONS).map(|number| Scope::Mqtt(number.to_string()))));

        let admin = Author { name: "admin".into(), credential_serial: 1, is_operator: false };
        assert_eq!(store.run_as(admin, "admin", grant([Scope::Cluster])), Err(Refusal::Full));
    }
}
