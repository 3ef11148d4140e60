//! SASL, and who gets in without it.

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest, SaslAuthenticateRequest};
use pheme_broker::BrokerOptions;
use pheme_broker::access::{Action, NewCredential};
use pheme_kafka::KafkaOptions;

use crate::support::*;

const PASSWORD: &str = "pässword, with = and spaces";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

async fn start() -> TestServer {
    let server = TestServer::start_guarded().await;
    let password = NewCredential::Password(PASSWORD.into());
    server.account("billing", password, &[on_topic(Action::Write, "orders")]).await;
    server
}

/// Sends a token in this version of SaslAuthenticate, or bare. `None` if it was refused.
async fn exchange(client: &mut Client, version: Option<i16>, token: String) -> Option<Bytes> {
    let Some(version) = version else {
        client.send_bytes(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat()).await;
        return client.receive_frame().await;
    };
    let response =
        client.call(version, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await;
    if response.error_code == 0 {
        return Some(response.auth_bytes);
    }
    assert_eq!(response.error_code, ResponseError::SaslAuthenticationFailed.code());
    assert!(response.error_message.unwrap().contains("login failed"));
    None
}

async fn log_in(
    client: &mut Client,
    mechanism: &'static str,
    version: Option<i16>,
    password: &str,
) -> Option<()> {
    assert_eq!(client.call(version.is_some().into(), &handshake_request(mechanism)).await.error_code, 0);
    let (hash, derivation) = match mechanism {
        "PLAIN" => return exchange(client, version, format!("\0billing\0{password}")).await.map(drop),
        "SCRAM-SHA-256" => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    };
    let greeting = "n=billing,r=nonce";
    let challenge =
        String::from_utf8(exchange(client, version, format!("n,,{greeting}")).await?.into()).unwrap();
    let [nonce, salt, rounds] = [0, 1, 2].map(|index| &challenge.split(',').nth(index).unwrap()[2..]);

    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hash, key), text.as_bytes());
    let mut salted = vec![0; hash.digest_algorithm().output_len()];
    let salt = STANDARD.decode(salt).unwrap();
    pbkdf2::derive(derivation, rounds.parse().unwrap(), &salt, password.as_bytes(), &mut salted);
    let (key, transcript) = (sign(&salted, "Client Key"), format!("{greeting},{challenge},c=biws,r={nonce}"));
    let signature = sign(digest::digest(hash.digest_algorithm(), key.as_ref()).as_ref(), &transcript);
    let proof: Vec<_> =
        key.as_ref().iter().zip(signature.as_ref()).map(|(left, right)| left ^ right).collect();

    let verdict = exchange(client, version, format!("c=biws,r={nonce},p={}", STANDARD.encode(proof))).await?;
    assert_eq!(
        verdict,
        format!("v={}", STANDARD.encode(sign(sign(&salted, "Server Key").as_ref(), &transcript)))
    );
    Some(())
}

#[tokio::test]
async fn every_mechanism_logs_in_with_bare_tokens_and_in_every_version() {
    let server = start().await;
    let (orders, other) = (server.topic("orders", 1).await, server.topic("other", 1).await);
    let versions = server.client().await.versions(ApiKey::SaslAuthenticate).await;
    for mechanism in MECHANISMS {
        for version in versions.clone().map(Some).chain([None]) {
            let mut client = server.client().await;
            log_in(&mut client, mechanism, version, PASSWORD).await.expect(mechanism);
            assert_eq!(client.produce(&orders, batch_of_size(100_000)).await.error_code, 0);
            assert_ne!(client.produce(&other, batch(&["a"])).await.error_code, 0);
        }
    }
}

#[tokio::test]
async fn a_wrong_password_closes_the_connection_and_is_not_logged() {
    let server = start().await;
    for mechanism in MECHANISMS {
        for version in [None, Some(2)] {
            let mut client = server.client().await;
            assert_eq!(log_in(&mut client, mechanism, version, "not the password").await, None);
            assert!(client.is_closed().await);
            let warnings = take_warnings();
            assert!(matches!(&warnings[..], [line] if line.contains("login failed")), "{warnings:?}");
            assert!(!warnings[0].contains("not the password"));
        }
    }
}

#[tokio::test]
async fn a_plain_token_must_be_whole_and_act_as_its_own_account() {
    let server = start().await;
    for (token, is_accepted) in [
        (format!("billing\0billing\0{PASSWORD}"), true),
        (format!("admin\0billing\0{PASSWORD}"), false),
        (format!("billing\0{PASSWORD}"), false),
        (format!("\0billing\0{PASSWORD}\0"), false),
        (String::new(), false),
    ] {
        assert_eq!(
            server.client().await.try_plain(token.clone()).await.error_code == 0,
            is_accepted,
            "{token:?}"
        );
    }
}

#[tokio::test]
async fn a_login_out_of_turn_or_by_another_mechanism_is_refused() {
    let server = TestServer::start().await;
    let illegal = ResponseError::IllegalSaslState.code();
    let mut client = server.client().await;
    let refusal = client.call(1, &handshake_request("GSSAPI")).await;
    assert_eq!(refusal.error_code, ResponseError::UnsupportedSaslMechanism.code());
    assert!(refusal.mechanisms.iter().map(|name| name.as_str()).eq(MECHANISMS) && client.is_closed().await);

    let mut client = server.client().await;
    assert_eq!(client.call(2, &SaslAuthenticateRequest::default()).await.error_code, illegal);
    assert!(client.is_closed().await);

    let mut client = server.client().await;
    client.call(9, &MetadataRequest::default()).await;
    assert_eq!(client.call(1, &handshake_request("PLAIN")).await.error_code, illegal);

    // Half a login does not fall back to none, though that would be allowed here.
    let mut client = server.client().await;
    client.call(1, &handshake_request("PLAIN")).await;
    client.send(9, &MetadataRequest::default().with_topics(None)).await;
    assert!(client.is_closed().await);
}

#[tokio::test]
async fn a_client_that_must_log_in_is_told_so_and_learns_nothing() {
    let server = start().await;
    server.topic("orders", 1).await;
    let mut client = server.client().await;
    let response = client.call(12, &metadata_request(["orders", "absent"])).await;
    let denied = ResponseError::TopicAuthorizationFailed.code();
    assert!(response.topics.iter().all(|topic| topic.error_code == denied && topic.topic_id.is_nil()));
    assert_eq!((response.topics.len(), response.brokers.len(), response.cluster_id), (2, 1, None));
    client.send(12, &MetadataRequest::default().with_topics(None)).await;
    assert!(client.is_closed().await && server.broker.topic("absent").is_none());
    assert!(take_warnings()[0].contains("must log in; set its security.protocol"));
}

#[tokio::test]
async fn before_the_login_frames_are_small_and_time_is_short() {
    let server = start().await;
    for key in [ApiKey::ApiVersions, ApiKey::SaslAuthenticate, ApiKey::Metadata, ApiKey::Produce] {
        let mut client = server.client().await;
        client.send_bytes(&announcing(9000, key as i16, 1)).await;
        assert!(client.is_closed().await, "{key:?}");
    }
    let mut client = server.client().await;
    client.call(0, &handshake_request("PLAIN")).await;
    client.send_bytes(&9000_i32.to_be_bytes()).await;
    assert!(client.is_closed().await);
    assert!(take_warnings().last().unwrap().contains("until the login"));

    let (mut stranger, mut known) = (server.client().await, server.client_of("sensor-1", &[]).await);
    stranger.call(3, &ApiVersionsRequest::default()).await;
    skip_time(31_000).await;
    assert!(stranger.is_closed().await);
    assert!(take_warnings()[0].contains("did not log in within"));
    known.call(9, &MetadataRequest::default()).await;
}

#[tokio::test]
async fn an_anonymous_client_may_idle_until_the_first_account_closes_it() {
    let server = TestServer::start().await;
    let mut client = server.client().await;
    client.call(3, &ApiVersionsRequest::default()).await;
    skip_time(31_000).await;
    client.call(9, &MetadataRequest::default()).await;

    server.account("admin", NewCredential::Secret, &[]).await;
    assert!(client.is_closed().await);
    assert!(take_warnings()[0].contains("must log in"));
}

#[tokio::test]
async fn one_port_serves_anonymous_clients_and_accounts_if_that_is_allowed() {
    let options = BrokerOptions { allow_anonymous: true, ..BrokerOptions::default() };
    let server = TestServer::start_with(options, KafkaOptions::default()).await;
    server.account("admin", NewCredential::Secret, &[]).await;
    let topic = server.topic("orders", 1).await;
    assert_eq!(server.client().await.produce(&topic, batch(&["a"])).await.error_code, 0);
    assert_ne!(server.client_of("billing", &[]).await.produce(&topic, batch(&["a"])).await.error_code, 0);
    assert_ne!(server.client().await.try_plain("\0billing\0not the password").await.error_code, 0);
}

#[tokio::test]
async fn revoking_a_login_closes_its_connections_whether_they_idle_or_poll() {
    let server = TestServer::start_guarded().await;
    let (access, topic) = (server.broker.access(), server.topic("orders", 1).await);
    let mut idle = server.client_of("sensor-1", &[]).await;
    let mut polling = server.client_of("billing", &[on_topic(Action::Read, "orders")]).await;
    polling.send(12, &fetch_request(&topic, 0).with_max_wait_ms(FOR_EVER_MS)).await;
    server.has_received("Fetch", 1).await;

    access.delete_account(&access.operator(), "billing", None).await.unwrap();
    assert!(polling.is_closed().await);
    idle.call(3, &ApiVersionsRequest::default()).await;
    access.set_credential(&access.operator(), "sensor-1", NewCredential::Secret, None).await.unwrap();
    assert!(idle.is_closed().await);
    assert!(take_warnings()[1].contains("\"sensor-1\" has been revoked"));
}
