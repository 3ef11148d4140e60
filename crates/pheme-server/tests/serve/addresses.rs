use std::net::TcpListener;

use crate::support::{Home, Kafka};

fn advertised(kafka: &mut Kafka) -> String {
    let broker = kafka.metadata("any").brokers.remove(0);
    format!("{}:{}", broker.host, broker.port)
}

#[test]
fn a_host_name_is_resolved_and_the_bound_address_printed() {
    let home = Home::new();
    let server = home.start("--kafka localhost:0");
    assert!(server.reported("kafka").starts_with("127.0.0.1:"));
    assert_eq!(advertised(&mut server.kafka()), server.reported("kafka"));
}

#[test]
fn a_listener_can_be_turned_off() {
    for (off, on) in [("kafka", "http"), ("http", "kafka")] {
        let home = Home::new();
        let server = home.start(&format!("--{off} off"));
        assert!(!server.reports(off) && server.reports(on));
        server.stop();
    }
}

#[test]
fn a_taken_port_is_refused_before_anything_is_created() {
    let home = Home::new();
    let other_program = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other_program.local_addr().unwrap().to_string();
    for flag in ["--kafka", "--http"] {
        home.refusal(&format!("{flag} {address}")).expect(3, &[&address, "taken", flag]);
    }
    assert!(home.is_empty());
}

#[test]
fn an_address_beyond_loopback_is_refused_before_anything_is_created() {
    let home = Home::new();
    for flag in ["--kafka", "--http"] {
        home.refusal(&format!("{flag} 0.0.0.0:0")).expect(2, &[flag, "--allow-anonymous"]);
    }
    home.refusal("--kafka 0.0.0.0:0 --allow-anonymous=false").expect(2, &["beyond loopback"]);
    assert!(home.is_empty());
}

#[test]
fn a_server_on_every_interface_advertises_the_address_that_the_client_reached() {
    let home = Home::new();
    let server = home.start("--kafka 0.0.0.0:0 --allow-anonymous");
    let address = server.reported("kafka").replace("0.0.0.0", "127.0.0.1");
    assert_eq!(advertised(&mut Kafka::connect(&address)), address);
}

#[test]
fn clients_are_told_the_advertised_address() {
    let home = Home::new();
    let server = home.start("--kafka-advertise localhost:19092");
    assert_eq!(advertised(&mut server.kafka()), "localhost:19092");

    home.refusal("--kafka-advertise 0.0.0.0:9092").expect(2, &["--kafka-advertise", "cannot connect"]);
}

#[test]
fn the_cluster_knows_a_node_by_its_advertised_http_address() {
    let home = Home::new();
    let server = home.start("--http-advertise localhost:18080");
    assert_eq!(server.cluster().unwrap().nodes[0].clients["http"], "localhost:18080");
}

#[test]
fn joining_another_machine_from_loopback_is_refused_with_the_flag_that_fixes_it() {
    let home = Home::new();
    // The missing secret ends both runs before they could connect to anything.
    let flags = "--join 192.0.2.1:7070 --cluster-secret-file missing";
    home.refusal(flags).expect(2, &["another machine", "give --peer"]);
    home.refusal(&format!("{flags} --peer-advertise localhost:17070")).expect(11, &["secret"]);
    assert!(home.is_empty());
}
