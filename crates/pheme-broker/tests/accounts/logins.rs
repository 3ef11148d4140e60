use futures_util::FutureExt;
use futures_util::future::join_all;
use pheme_broker::access::LoginError::{Failed, Required, TooManyAttempts};
use pheme_broker::access::{Action, Denied, NewCredential, Resource, limits};
use pheme_storage::TestDisk;

use crate::{LOCAL, PASSWORD, REMOTE, founded, open, password, with_credential, with_secret};

#[tokio::test(start_paused = true)]
async fn loopback_needs_no_login_until_the_first_account_exists() {
    let broker = open(&TestDisk::new(1), false).await;
    let access = broker.access();
    let anonymous = access.anonymous(LOCAL).unwrap();
    let mut revoked = anonymous.revoked().boxed();
    assert_eq!(access.anonymous(REMOTE).unwrap_err(), Required);
    assert_eq!(anonymous.check(Action::Manage, Resource::Accounts), Ok(()));
    assert_eq!((&mut revoked).now_or_never(), None);

    with_secret(&access, "admin").await;
    assert_eq!(revoked.now_or_never(), Some(()));
    assert_eq!(anonymous.check(Action::Describe, Resource::Topic("orders")), Err(Denied));
    assert_eq!(access.anonymous(LOCAL).unwrap_err(), Required);
}

#[tokio::test(start_paused = true)]
async fn allowing_anonymous_clients_gives_them_all_but_the_accounts() {
    let broker = open(&TestDisk::new(1), true).await;
    let anonymous = broker.access().anonymous(REMOTE).unwrap();
    with_secret(&broker.access(), "admin").await;

    assert!(!anonymous.is_revoked());
    assert_eq!(anonymous.check(Action::Manage, Resource::Cluster), Ok(()));
    assert_eq!(anonymous.check(Action::Describe, Resource::Accounts), Err(Denied));
}

#[tokio::test(start_paused = true)]
async fn each_credential_opens_its_own_account_in_its_own_way_after_a_crash_and_a_checkpoint() {
    let mut disk = TestDisk::new(1);
    let mut broker = open(&disk, false).await;
    let secret = with_secret(&broker.access(), "admin").await;
    with_credential(&broker.access(), "billing", password()).await;
    with_credential(&broker.access(), "sensor-1", NewCredential::Certificate).await;
    let key = broker.access().identity("", "").unwrap().public_key;

    for is_crash in [true, false] {
        if is_crash {
            disk.cut_power();
        }
        assert_eq!(broker.close().await.is_err(), is_crash);
        disk = disk.reboot();
        broker = open(&disk, false).await;
        let access = broker.access();

        assert_eq!(access.identity("", "").unwrap().public_key, key);
        assert_eq!(access.with_token(REMOTE, &secret).await.unwrap().name(), "admin");
        assert_eq!(access.with_password(REMOTE, "admin", &secret).await.unwrap().name(), "admin");
        assert_eq!(access.with_password(REMOTE, "billing", PASSWORD).await.unwrap().name(), "billing");
        assert_eq!(access.with_certificate(REMOTE, "sensor-1").unwrap().name(), "sensor-1");
        for (name, password) in
            [("billing", &*secret), ("admin", PASSWORD), ("sensor-1", ""), ("nobody", PASSWORD)]
        {
            assert_eq!(access.with_password(REMOTE, name, password).await.unwrap_err(), Failed, "{name}");
        }
        assert_eq!(access.with_token(REMOTE, PASSWORD).await.unwrap_err(), Failed);
        assert_eq!(access.with_certificate(REMOTE, "admin").unwrap_err(), Failed);
    }
}

#[tokio::test]
async fn a_crowd_with_one_password_gets_in_and_later_logins_wait_for_no_hash() {
    let mut setup = pheme_storage::StoreSetup::in_memory(&TestDisk::new(1));
    setup.options.io = pheme_storage::IoMode::Threads;
    let broker = pheme_broker::Broker::open(setup, Default::default()).await.unwrap();
    let access = broker.access();
    with_credential(&access, "admin", password()).await;
    let log_in = || access.with_password(REMOTE, "admin", PASSWORD);

    assert!(join_all((0..25).map(|_| log_in())).await.iter().all(Result::is_ok));
    assert!(log_in().now_or_never().unwrap().is_ok());
    assert_eq!(access.with_password(REMOTE, "admin", "wrong password").await.unwrap_err(), Failed);
}

#[tokio::test(start_paused = true)]
async fn guessing_pauses_that_password_at_that_address_and_nothing_else() {
    let (_broker, access, _) = founded().await;
    with_credential(&access, "billing", password()).await;
    let secret = with_secret(&access, "sensor-1").await;
    access.with_password(REMOTE, "billing", PASSWORD).await.unwrap();

    for guess in 0..12 {
        let expected = if guess < 10 { Failed } else { TooManyAttempts };
        assert_eq!(access.with_password(REMOTE, "billing", guess.to_string()).await.unwrap_err(), expected);
        assert_eq!(access.with_token(REMOTE, guess.to_string()).await.unwrap_err(), expected);
    }
    assert_eq!(access.with_password(REMOTE, "billing", PASSWORD).await.unwrap_err(), TooManyAttempts);
    access.with_password(LOCAL, "billing", PASSWORD).await.unwrap();
    access.with_token(REMOTE, &secret).await.unwrap();

    tokio::time::sleep(limits::RETRY_AFTER).await;
    access.with_password(REMOTE, "billing", PASSWORD).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_proof_of_identity_holds_for_one_challenge_and_one_address() {
    let (_broker, access, _) = founded().await;
    let mut identity = access.identity("challenge", "127.0.0.1:1").unwrap();

    assert!(identity.is_genuine("challenge", "127.0.0.1:1") && !identity.is_own_address);
    assert!(
        !identity.is_genuine("another", "127.0.0.1:1") && !identity.is_genuine("challenge", "127.0.0.1:2")
    );
    identity.is_own_address = true;
    assert!(!identity.is_genuine("challenge", "127.0.0.1:1"));
}
