use std::net::TcpListener;

use pheme_broker::cluster::Status;
use rustix::process::Signal;

use crate::support::{Home, Server, eventually, read, settled, write};

#[test]
fn fresh_nodes_are_added_by_either_address_and_the_founder_is_drained_through_itself() {
    let home = Home::new();
    let [first, second, third] =
        ["first", "second", "third"].map(|name| home.start(&format!("--name {name}")));
    write(&first, "from before the cluster");

    let added = home.ask(&first, &format!("add http://{}", second.reported("http")));
    assert!(added.starts_with("node 2 has joined"), "{added}");
    assert_eq!(home.ask(&first, &format!("add {} --json", third.reported("peer"))), "{\"node\":3}\n");
    settled(&[&first, &second, &third]);
    assert!(home.ask(&first, &format!("add {}", third.reported("http"))).contains("already"));

    let table = home.ask(&second, "status");
    let row = table.lines().find(|line| line.contains("third")).unwrap();
    assert!(
        row.contains(" up ") && row.contains(third.reported("kafka")) && table.contains("LAG"),
        "{table}"
    );

    // The node has opened its broker twice by now.
    second.kafka().metadata("orders");
    let metrics = second.get("/metrics");
    assert_eq!(metrics.matches("# TYPE pheme_kafka_requests ").count(), 1);
    assert!(
        metrics.contains("{api=\"Metadata\"} 1\n") && metrics.contains("\npheme_cluster_nodes 3\n"),
        "{metrics}"
    );

    assert_eq!(home.ask(&first, "remove first"), "node 1 is removed\n");
    let exit = first.wait();
    assert!(exit.status == Some(0) && exit.log.contains("was removed"), "{exit:?}");
    settled(&[&second, &third]);
    read(&second, "from before the cluster");
}

#[test]
fn one_node_of_two_refuses_writes_until_it_takes_over_and_the_other_returns_as_a_backup() {
    let home = Home::new();
    let primary = home.start("--name primary --replication-factor 2");
    let backup = home.join(&primary, "--name backup");
    settled(&[&primary, &backup]);
    write(&primary, "on both");
    home.ask_in_vain(&backup, "takeover").expect(21, &["node 1 is up"]);

    primary.signal(Signal::KILL);
    eventually(|| backup.cluster()?.problem.filter(|problem| problem.contains("takeover")));
    home.ask_in_vain(&backup, "status").expect(22, &["writes are refused", "pheme cluster takeover"]);
    assert_eq!(backup.kafka().produce("orders", "key", "refused"), None);

    assert!(home.ask(&backup, "takeover").starts_with("serving without node 1"));
    assert!(backup.is_ready());
    read(&backup, "on both");
    write(&backup, "on one");

    let returned = home.start("--name primary");
    assert_eq!(settled(&[&returned, &backup]).epoch, 1);
    home.ask(&returned, "remove backup");
    read(&returned, "on one");
}

#[test]
fn a_stopping_node_hands_over_and_nodes_that_all_restart_on_free_ports_find_each_other() {
    let home = Home::new();
    let first = home.start("--name first");
    let [second, third] = ["--name second", "--name third"].map(|flags| home.join(&first, flags));
    let before = settled(&[&first, &second, &third]);
    write(&first, "kept");

    // Without a hand-over, it would be listed as a leader until it was seen to be down.
    first.stop();
    let groups = second.cluster().unwrap().groups;
    assert!(groups.iter().all(|group| group.leader != Some(before.node)), "{groups:?}");
    second.stop();
    third.stop();

    let mut first = Server::spawn(&mut home.command("--name first"));
    assert!(first.reaches("peer"));
    eventually(|| first.get("/readyz").contains("no leader that reaches a majority").then_some(()));
    assert!(!first.is_ready() && first.cluster().is_some());
    first.stop();

    let mut nodes =
        ["first", "second", "third"].map(|name| Server::spawn(&mut home.command(&format!("--name {name}"))));
    assert!(nodes.iter_mut().all(|node| node.reaches("ready")));
    // Each has a new Kafka port, which the others hear of a moment after it is ready.
    let ports = nodes.each_ref().map(|node| node.reported("kafka").to_owned());
    let is_current = |status: &Status| status.nodes.iter().all(|node| ports.contains(&node.clients["kafka"]));
    eventually(|| nodes[0].cluster().filter(is_current));
    read(&nodes[0], "kept");
}

#[test]
fn a_tiebreaker_has_no_kafka_listener() {
    let home = Home::new();
    let first = home.start("--name first");
    let tiebreaker = home.join(&first, "--name small --role tiebreaker");
    assert!(!tiebreaker.reports("kafka"));
    let status: Status =
        serde_json::from_str(&home.ask_at(tiebreaker.reported("http"), "status --json").1).unwrap();
    assert_eq!(status.nodes[1].clients.keys().collect::<Vec<_>>(), ["http"]);
}

#[test]
fn a_command_that_fails_says_why_and_has_its_own_status() {
    let home = Home::new();
    let server = home.start("");
    home.ask_in_vain(&server, "remove no/such?node").expect(21, &["no node has", "no/such?node"]);
    home.ask_in_vain(&server, "remove 1").expect(21, &["last node"]);
    home.ask_in_vain(&server, "takeover").expect(21, &["two voting nodes"]);
    home.ask_at("ftp://localhost:1", "status").0.expect(2, &["http://HOST:PORT"]);

    let other_program = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other_program.local_addr().unwrap().to_string();
    std::thread::spawn(move || other_program.accept());
    home.ask_at(&address, "status").0.expect(20, &[&address, "--server"]);
}
