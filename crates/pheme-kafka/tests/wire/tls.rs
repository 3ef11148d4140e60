//! Kafka inside TLS.

#[path = "../../../pheme-net/tests/listener/certificates.rs"]
mod certificates;

use std::net::SocketAddr;

use kafka_protocol::ResponseError;
use pheme_broker::access::{Action, NewCredential};
use pheme_kafka::{KafkaOptions, KafkaServer};
use pheme_net::{Listener, Tls};
use tokio::net::TcpListener;

use self::certificates::Authority;
use crate::support::*;

/// A second port of the server's broker, with TLS.
async fn secure(server: &TestServer, authority: &Authority) -> SocketAddr {
    let tls = Tls::load(authority.install(tempfile::tempdir().unwrap().path(), false)).unwrap();
    let listener = Listener { tls: Some(tls), ..TcpListener::bind("127.0.0.1:0").await.unwrap().into() };
    let address = listener.socket.local_addr().unwrap();
    let kafka = KafkaServer::new(server.broker.clone(), KafkaOptions::default());
    tokio::spawn(kafka.serve(listener, server.stop.clone()));
    address
}

/// A plain client whose bytes are carried on in TLS, with a certificate for this name.
async fn tunnelled(address: SocketAddr, authority: &Authority, name: Option<&str>) -> Client {
    let identity = name.map(|name| authority.issue(name));
    let mut far = authority.connect(address, &rustls::version::TLS13, identity.as_ref()).await.unwrap();
    let entrance = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::connect(entrance.local_addr().unwrap()).await;
    let (mut near, _) = entrance.accept().await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
    client
}

#[tokio::test]
async fn pipelined_requests_and_replies_larger_than_every_buffer_arrive_whole() {
    let (server, authority) = (TestServer::start().await, Authority::new());
    let topic = server.topic("events", 1).await;
    let mut client = tunnelled(secure(&server, &authority).await, &authority, None).await;
    let sizes = [1, 9000, 20, 20, 1_000_000, 5, 900_000, 800_000, 1_000_000, 1_000_000, 1_000_000, 7];
    let requests =
        sizes.map(|size| frame(9, 0, &produce_request(&topic, [batch_of_size(size)]).with_acks(0)));
    client.send_bytes(&requests.concat()).await;

    let mut tickets = Vec::new();
    for _ in 0..4 {
        tickets.push(client.send(12, &fetch_request(&topic, 0)).await);
    }
    for ticket in tickets {
        let values = values_in(&client.receive(ticket).await.responses[0].partitions[0]);
        assert_eq!(values.iter().map(String::len).collect::<Vec<_>>(), sizes);
    }
}

#[tokio::test]
async fn a_certificate_logs_in_to_its_account_unless_sasl_names_another() {
    let (server, authority) = (TestServer::start_guarded().await, Authority::new());
    let (address, topic) = (secure(&server, &authority).await, server.topic("orders", 1).await);
    server.account("billing", NewCredential::Certificate, &[on_topic(Action::Write, "orders")]).await;
    let secret = server.account("sensor-1", NewCredential::Secret, &[]).await;

    let mut client = tunnelled(address, &authority, Some("billing")).await;
    assert_eq!(client.produce(&topic, batch(&["a"])).await.error_code, 0);

    for (name, cause) in [(Some("admin"), "certificate for \"admin\" was refused"), (None, "must log in")] {
        let mut client = tunnelled(address, &authority, name).await;
        client.send(9, &produce_request(&topic, [batch(&["a"])])).await;
        assert!(client.is_closed().await);
        assert!(take_warnings()[0].contains(cause));
    }

    let mut client = tunnelled(address, &authority, Some("billing")).await;
    assert_eq!(client.try_plain(format!("\0sensor-1\0{secret}")).await.error_code, 0);
    let denied = ResponseError::TopicAuthorizationFailed.code();
    assert_eq!(client.produce(&topic, batch(&["a"])).await.error_code, denied);
}
