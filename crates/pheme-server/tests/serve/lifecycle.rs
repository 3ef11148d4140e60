use std::io::{self, Read, Write};
use std::net::TcpStream;

use rustix::process::{Signal, kill_process};

use crate::support::{Home, Server, eventually, holds};

#[test]
fn a_server_with_no_configuration_is_ready_and_reports_metrics() {
    let home = Home::new();
    let server = home.start("");
    assert_eq!(server.reported("data"), home.path("pheme-data").to_str().unwrap());
    assert!(server.get("/readyz").starts_with("HTTP/1.1 200 "));

    server.kafka().metadata("orders");
    let metrics = server.get("/metrics");
    assert!(metrics.contains("\npheme_kafka_requests_total{api=\"Metadata\"} 1\n"), "{metrics}");
}

#[test]
fn the_server_is_not_ready_until_its_store_is_open() {
    let home = Home::new();
    // A key that comes through a pipe holds the server at that step.
    assert!(home.program("/usr/bin/mkfifo").arg("key").status().unwrap().success());
    let mut server = Server::spawn(&mut home.command("--key-file key"));
    assert!(server.reaches("http"));
    assert!(server.get("/readyz").starts_with("HTTP/1.1 503 "));
    let mut early_client = server.kafka();

    home.write("key", &"5a".repeat(32));
    assert_eq!(early_client.partition_count("orders"), 1);
    assert!(server.get("/readyz").starts_with("HTTP/1.1 200 "));
}

#[test]
fn every_metric_is_documented() {
    let home = Home::new();
    let metrics = home.start("").get("/metrics");
    let names: Vec<_> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert!(names.contains(&"pheme_ready"));

    let manual = include_str!("../../../../docs/configuration.md");
    let missing: Vec<_> = names.iter().filter(|name| !manual.contains(&format!("`{name}"))).collect();
    assert!(missing.is_empty(), "docs/configuration.md lacks {missing:?}");
}

#[test]
fn either_stop_signal_ends_the_server_cleanly_with_a_client_connected() {
    let home = Home::new();
    for (offset, signal) in (0..).zip([Signal::TERM, Signal::INT]) {
        let server = home.start("");
        let mut kafka = server.kafka();
        kafka.metadata("orders");
        assert_eq!(kafka.produce("orders", "key", "value"), Some(offset));

        let exit = server.signal(signal);
        assert_eq!(exit.status, Some(0));
        assert!(exit.log.lines().all(|line| line.contains(" INFO pheme")), "{}", exit.log);
    }
}

#[test]
fn what_was_acknowledged_survives_kill_9_in_the_midst_of_writing() {
    let home = Home::new();
    let mut acknowledged = Vec::new();
    for round in 1..=3 {
        let server = home.start("");
        let mut kafka = server.kafka();
        kafka.metadata("orders");
        kafka.commit("billing", "orders", round);

        let (sender, receiver) = std::sync::mpsc::channel();
        let writer = std::thread::spawn(move || {
            for value in (0..10_000).map(|number| format!("<{round}.{number}>")) {
                let Some(offset) = kafka.produce("orders", "key", &value) else { break };
                sender.send((offset, value)).unwrap();
            }
        });
        acknowledged.extend(receiver.iter().take(30));
        server.signal(Signal::KILL);
        writer.join().unwrap();
        acknowledged.extend(receiver);
    }

    let server = home.start("");
    let mut kafka = server.kafka();
    assert!(acknowledged.len() >= 90 && acknowledged.is_sorted_by(|earlier, later| earlier.0 < later.0));
    for (offset, value) in acknowledged {
        assert!(holds(&kafka.fetch("orders", offset), &value), "{value} is not at offset {offset}");
    }
    assert_eq!(kafka.committed("billing"), 3);
}

#[cfg(target_os = "linux")]
mod under_limits {
    use rustix::process::{Resource, Rlimit, prlimit};

    use crate::support::{BINARY, Home, Server};

    fn start_after(home: &Home, shell_command: &str) -> Server {
        let script = format!("{shell_command}; exec \"$0\" serve --auto-ports");
        Server::start(home.program("/bin/sh").args(["-c", &script, BINARY]))
    }

    #[test]
    fn more_clients_are_served_than_the_soft_descriptor_limit_allows() {
        let home = Home::new();
        let server = start_after(&home, "ulimit -S -n 64");
        let mut clients: Vec<_> = (0..100).map(|_| server.kafka()).collect();
        assert!(clients.iter_mut().all(|kafka| kafka.partition_count("orders") == 1));
    }

    #[test]
    fn a_write_that_fails_is_not_acknowledged_and_ends_the_server_with_its_cause() {
        let home = Home::new();
        let server = start_after(&home, "trap '' XFSZ");
        let mut kafka = server.kafka();
        kafka.metadata("orders");
        assert_eq!(kafka.produce("orders", "key", "kept"), Some(0));

        prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        assert_eq!(kafka.produce("orders", "key", "refused"), None);
        server.wait().expect(10, &["File too large", "check the disk"]);

        assert_eq!(home.start("").kafka().produce("orders", "key", "next"), Some(1));
    }
}

#[test]
fn an_http_request_under_way_at_a_signal_is_answered() {
    let home = Home::new();
    let server = home.start("");
    let mut client = TcpStream::connect(server.reported("http")).unwrap();
    let head = "POST /v1/topics/orders/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n";
    write!(client, "{head}Expect: 100-continue\r\n\r\n").unwrap();
    client.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    kill_process(server.pid(), Signal::TERM).unwrap();
    eventually(|| server.log().contains("stopping").then_some(()));
    client.write_all(b"last").unwrap();
    let answer = io::read_to_string(client).unwrap();
    assert!(answer.starts_with("HTTP/1.1 20"), "{answer}");
    assert_eq!(server.wait().status, Some(0));
    assert!(holds(&home.start("").kafka().fetch("orders", 0), "last"));
}
