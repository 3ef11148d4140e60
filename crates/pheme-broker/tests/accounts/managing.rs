use futures_util::FutureExt;
use pheme_broker::access::{
    AccountError, Action, Denied, NewAccount, NewCredential, Permission, PermissionChange, Resource, Scope,
};
use pheme_storage::TestDisk;

use crate::{LOCAL, PASSWORD, REMOTE, founded, open, password, with_credential, with_secret};

const ORDERS: Resource = Resource::Topic("orders.eu");
const DENIED: AccountError = AccountError::Denied(Denied);

fn reading(pattern: &str) -> Vec<Permission> {
    vec![Permission { scope: Scope::Topic(pattern.into()), action: Action::Read }]
}

fn admin_is(is_admin: bool) -> PermissionChange {
    PermissionChange { is_admin: Some(is_admin), ..PermissionChange::default() }
}

#[tokio::test(start_paused = true)]
async fn an_open_login_follows_grants_and_revocations() {
    let (_broker, access, admin) = founded().await;
    let billing = access.with_token(REMOTE, with_secret(&access, "billing").await).await.unwrap();
    let change = |grant, revoke| {
        access.change_permissions(&admin, "billing", PermissionChange { grant, revoke, is_admin: None }, None)
    };
    assert_eq!(billing.check(Action::Describe, ORDERS), Err(Denied));

    change(reading("orders.*"), vec![]).await.unwrap();
    let mut denied = billing.denied(Action::Read, ORDERS).boxed();
    assert_eq!(billing.check(Action::Write, ORDERS), Err(Denied));
    assert_eq!(change(reading("other"), reading("orders.eu")).await, Err(AccountError::NotGranted));
    assert_eq!(billing.account().unwrap().permissions, reading("orders.*"));
    assert_eq!((&mut denied).now_or_never(), None);

    change(vec![], reading("orders.*")).await.unwrap();
    assert_eq!(denied.now_or_never(), Some(()));
    assert!(!billing.is_revoked());
}

#[tokio::test(start_paused = true)]
async fn a_new_credential_or_a_deletion_ends_logins_for_good() {
    let (_broker, access, admin) = founded().await;
    with_credential(&access, "billing", password()).await;
    let by_password = access.with_password(REMOTE, "billing", PASSWORD).await.unwrap();

    let issued = access.set_credential(&by_password, "billing", NewCredential::Secret, None).await.unwrap();
    let secret = issued.secret.unwrap();
    assert!(by_password.is_revoked() && access.with_password(REMOTE, "billing", PASSWORD).await.is_err());
    assert!(!format!("{secret:?}").contains(secret.expose()));

    let by_secret = access.with_token(REMOTE, secret.expose()).await.unwrap();
    access.delete_account(&admin, "billing", None).await.unwrap();
    access
        .create_account(&admin, NewAccount { is_admin: true, ..NewAccount::named("billing") }, None)
        .await
        .unwrap();
    assert!(by_secret.is_revoked() && access.with_token(REMOTE, secret.expose()).await.is_err());
    assert_eq!(by_secret.check(Action::Read, ORDERS), Err(Denied));
}

#[tokio::test(start_paused = true)]
async fn there_is_always_an_administrator() {
    let (_broker, access, admin) = founded().await;
    let billing = access.with_token(REMOTE, with_secret(&access, "billing").await).await.unwrap();
    assert_eq!(access.delete_account(&admin, "admin", None).await, Err(AccountError::LastAdmin));
    assert_eq!(
        access.change_permissions(&admin, "admin", admin_is(false), None).await,
        Err(AccountError::LastAdmin)
    );

    access.change_permissions(&admin, "billing", admin_is(true), None).await.unwrap();
    let (first, second) = tokio::join!(
        access.delete_account(&admin, "billing", None),
        access.delete_account(&billing, "admin", None)
    );
    assert_ne!(first.is_ok(), second.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_ordinary_account_manages_nothing_but_its_own_password() {
    let (_broker, access, _) = founded().await;
    let billing = access.with_token(REMOTE, with_secret(&access, "billing").await).await.unwrap();

    assert!(access.account(&billing, "billing").is_ok());
    assert_eq!(access.accounts(&billing, "", 10), Err(DENIED));
    assert_eq!(access.change_permissions(&billing, "billing", admin_is(true), None).await, Err(DENIED));
    let certified = access.set_credential(&billing, "billing", NewCredential::Certificate, None).await;
    assert_eq!(certified.unwrap_err(), DENIED);
    for name in ["admin", "nobody"] {
        assert_eq!(access.account(&billing, name), Err(DENIED));
        assert_eq!(access.create_account(&billing, NewAccount::named(name), None).await.unwrap_err(), DENIED);
        assert_eq!(access.set_credential(&billing, name, password(), None).await.unwrap_err(), DENIED);
        assert_eq!(access.delete_account(&billing, name, None).await, Err(DENIED));
    }
}

#[tokio::test(start_paused = true)]
async fn of_anonymous_clients_that_race_to_be_first_one_gets_an_account() {
    let broker = open(&TestDisk::new(1), false).await;
    let access = broker.access();
    let anonymous = access.anonymous(LOCAL).unwrap();
    let create = |name| access.create_account(&anonymous, NewAccount::named(name), None);

    let (first, second) = tokio::join!(create("admin"), create("billing"));
    assert_ne!(first.is_ok(), second.is_ok());
    assert!(first.or(second).unwrap().account.is_admin);
    assert_eq!(access.create_first_account("late", PASSWORD.into()).await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn the_store_s_operator_can_get_back_in() {
    let (_broker, access, _) = founded().await;
    with_credential(&access, "billing", NewCredential::Certificate).await;

    for name in ["admin", "billing", "rescue"] {
        let secret = access.reset_admin(name).await.unwrap();
        let login = access.with_token(REMOTE, secret.expose()).await.unwrap();
        assert_eq!(login.check(Action::Manage, Resource::Accounts), Ok(()));
    }
}
