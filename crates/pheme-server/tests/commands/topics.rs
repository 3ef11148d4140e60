//! `pheme topic`, and what all commands share.

use std::net::TcpListener;

use crate::run::Run;
use crate::support::{BINARY, Home};

#[test]
fn a_topic_is_created_shown_and_deleted_and_each_failure_has_its_status() {
    let home = Home::new();
    let server = home.start("--name s1");
    let pheme = |words: &str| home.pheme(&server, words);
    let created = pheme("topic create orders --partitions 2 --set retention.ms=60000").text();
    assert_eq!(created, "topic orders is created, with 2 partitions\n");
    pheme("topic create orders").failure().expect(21, &["exists"]);
    assert_eq!(pheme("topic create orders --if-not-exists").json()["partition_count"], 2);
    pheme("topic create other --set colour=red").failure().expect(21, &["colour"]);
    assert_eq!(pheme("topic list").text(), "TOPIC   PARTITIONS\norders  2\n");

    pheme("produce orders --partition 1").given("a\nb\n");
    let shown = pheme("topic show orders").text().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("0 s1 0 0 1 1 s1 0 2 1") && shown.contains("retention.ms 60000 topic"), "{shown}");

    assert_eq!(pheme("topic delete orders").text(), "topic orders is deleted\n");
    pheme("topic show orders").failure().expect(25, &["orders"]);
    assert_eq!(pheme("topic delete orders --if-exists").json()["is_deleted"], false);
}

#[test]
fn a_command_tries_each_server_and_no_proxy_for_loopback() {
    let home = Home::new();
    let server = home.start("");
    let broken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = broken.local_addr().unwrap();
    std::thread::spawn(move || broken.incoming().for_each(drop));

    let mut command =
        home.pheme(&server, &format!("topic --server {address},{} list", server.reported("http")));
    assert_eq!(command.env("http_proxy", format!("http://{address}")).text(), "TOPIC  PARTITIONS\n");
    let secure = format!("topic list --server https://{address} --ca-file missing.pem");
    home.pheme(&server, &secure).failure().expect(2, &["missing.pem"]);
}

#[test]
fn help_has_examples_and_completions_know_the_commands() {
    let home = Home::new();
    for command in ["produce", "consume", "shell", "topic", "cluster", "completions"] {
        assert!(home.program(BINARY).args([command, "--help"]).text().contains("Examples:\n"), "{command}");
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(home.program(BINARY).args(["completions", shell]).text().contains("key-separator"));
    }
}
