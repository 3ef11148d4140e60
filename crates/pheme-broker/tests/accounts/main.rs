//! Accounts, logins and permissions on one node.

mod logins;
mod managing;
mod scram;

use std::net::{IpAddr, Ipv4Addr};

use pheme_broker::access::{Access, NewAccount, NewCredential, Origin, Principal};
use pheme_broker::{Broker, BrokerOptions};
use pheme_storage::{StoreSetup, TestDisk};

const LOCAL: Origin = Origin { address: IpAddr::V4(Ipv4Addr::LOCALHOST), is_loopback_listener: true };
const REMOTE: Origin =
    Origin { address: IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), is_loopback_listener: false };
const PASSWORD: &str = "correct, hörse=";

async fn open(disk: &TestDisk, allow_anonymous: bool) -> Broker {
    let options = BrokerOptions { shards: 1, allow_anonymous, ..BrokerOptions::default() };
    Broker::open(StoreSetup::in_memory(disk), options).await.unwrap()
}

/// A broker with the account `admin`, and its login.
async fn founded() -> (Broker, Access, Principal) {
    let broker = open(&TestDisk::new(1), false).await;
    let access = broker.access();
    let admin = access.with_token(REMOTE, with_secret(&access, "admin").await).await.unwrap();
    (broker, access, admin)
}

async fn with_secret(access: &Access, name: &str) -> String {
    let issued = access.create_account(&access.operator(), NewAccount::named(name), None).await.unwrap();
    issued.secret.unwrap().expose().to_owned()
}

async fn with_credential(access: &Access, name: &str, credential: NewCredential) {
    let new = NewAccount { credential, ..NewAccount::named(name) };
    assert!(access.create_account(&access.operator(), new, None).await.unwrap().secret.is_none());
}

fn password() -> NewCredential {
    NewCredential::Password(PASSWORD.into())
}
