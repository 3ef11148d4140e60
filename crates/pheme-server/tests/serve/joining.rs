use std::fs;
use std::net::TcpListener;

use crate::support::{Home, Server, eventually, files, read, settled, write};

#[test]
fn a_node_with_another_secret_is_refused_and_one_with_the_same_in_a_variable_joins() {
    let home = Home::new();
    home.write("ours", &"1a".repeat(32));
    let first = home.start("--name first --cluster-secret-file ours");
    let join = format!("--name second --join {}", first.reported("peer"));
    home.refusal(&join).expect(13, &["another cluster secret", "--cluster-secret-file"]);

    let stranger = home.start("--name stranger");
    home.ask_in_vain(&first, &format!("add {}", stranger.reported("http")))
        .expect(21, &["another cluster secret"]);
    assert_eq!(first.cluster().unwrap().nodes.len(), 1);

    let second = Server::start(home.command(&join).env("PHEME_CLUSTER_SECRET", "1A".repeat(32)));
    settled(&[&first, &second]);
}

#[test]
fn a_secret_that_is_missing_or_malformed_is_refused_before_anything_is_created() {
    let home = Home::new();
    home.refusal("--cluster-secret-file absent").expect(11, &["absent", "--cluster-secret-file"]);
    let exit = Server::refusal(home.command("").env("PHEME_CLUSTER_SECRET", "hunter2"));
    exit.expect(11, &["PHEME_CLUSTER_SECRET", "64 hexadecimal digits"]);
    assert!(!exit.log.contains("hunter2") && home.is_empty());
}

#[test]
fn nodes_that_start_together_make_one_secret() {
    let home = Home::new();
    let mut nodes: Vec<_> =
        (0..6).map(|number| Server::spawn(&mut home.command(&format!("--name {number}")))).collect();
    assert!(nodes.iter_mut().all(|node| node.reaches("ready") && node.reports("peer")));
    let logs: String = nodes.into_iter().map(Server::stop).collect();
    assert_eq!(logs.matches("created a cluster secret").count(), 1);
}

#[test]
fn without_a_place_for_the_secret_only_a_lone_node_starts() {
    let home = Home::new();
    let first = home.start("--name first --key-file key");
    let second = home.join(&first, "--name second --key-file key");
    settled(&[&first, &second]);
    second.stop();
    fs::remove_dir_all(home.path("config")).unwrap();
    home.write("config", "a file where the folder should be");

    let lone = home.start("--name lone --key-file key");
    assert!(!lone.reports("peer") && lone.stop().contains("the peer port is off"));
    home.refusal("--name second --key-file key").expect(11, &["--cluster-secret-file"]);
    let join = format!("--name third --key-file key --join {}", first.reported("peer"));
    home.refusal(&join).expect(11, &["--cluster-secret-file"]);
}

#[test]
fn an_address_that_others_cannot_use_stays_out_of_a_cluster() {
    let home = Home::new();
    let first = home.start("--name first");
    let join = format!("--join {}", first.reported("peer"));
    for (flags, fix) in [
        ("--peer 0.0.0.0:0", "--peer-advertise"),
        ("--kafka 0.0.0.0:0 --allow-anonymous", "--kafka-advertise"),
    ] {
        home.refusal(&format!("--name open {flags} {join}")).expect(2, &[fix]);

        let open = home.start(&format!("--name open {flags}"));
        let peer = open.reported("peer").replace("0.0.0.0", "127.0.0.1");
        home.ask_in_vain(&first, &format!("add {peer}")).expect(21, &[fix]);
        home.ask_in_vain(&open, &format!("add {}", first.reported("peer"))).expect(21, &[fix]);
        home.refusal(&format!("--name joiner --join {peer}")).expect(13, &[fix]);
    }

    let second = home.join(&first, "--name second");
    settled(&[&first, &second]);
    second.stop();
    home.refusal("--name second --peer 0.0.0.0:0").expect(2, &["--peer-advertise"]);
    home.refusal("--name second --peer off").expect(2, &["--peer off"]);
}

#[test]
fn a_node_with_data_is_refused_and_keeps_it() {
    let home = Home::new();
    let (first, used) = (home.start("--name first"), home.start("--name used"));
    write(&used, "precious");
    home.ask_in_vain(&first, &format!("add {}", used.reported("http"))).expect(21, &["holds data"]);
    used.stop();
    home.refusal(&format!("--name used --join {}", first.reported("peer")))
        .expect(12, &["holds data", "--data-dir"]);
    read(&home.start("--name used"), "precious");
}

#[test]
fn a_join_that_waits_is_not_ready_and_stops_on_a_signal() {
    let home = Home::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut server = Server::spawn(&mut home.command(&format!("--join {}", silent.local_addr().unwrap())));
    assert!(server.reaches("peer"));
    eventually(|| server.get("/readyz").contains("joining").then_some(()));
    home.ask_in_vain(&server, "status").expect(22, &["joining"]);
    server.stop();
}

#[test]
fn the_replication_factor_is_fixed_at_the_first_start() {
    let home = Home::new();
    home.start("--replication-factor 2").stop();
    home.refusal("--replication-factor 3").expect(2, &["replication factor of 2", "--replication-factor"]);
    assert_eq!(home.start("").cluster().unwrap().replication_factor, 2);
}

#[test]
fn a_joiner_with_another_layout_is_refused_and_never_becomes_a_member() {
    let home = Home::new();
    let first = home.start("--name first");
    for flag in ["--shards", "--replication-factor"] {
        home.refusal(&format!("--name second {flag} 2 --join {}", first.reported("peer")))
            .expect(13, &[flag]);
    }
    assert_eq!(first.cluster().unwrap().nodes.len(), 1);
}

#[test]
fn a_damaged_keyring_is_set_aside_and_replaced_unless_the_key_is_wrong() {
    let home = Home::new();
    let first = home.start("--name first");
    write(&first, "kept");
    let second = home.join(&first, "--name second");
    let third = home.join(&first, "--name third --data-dir third");
    settled(&[&first, &second, &third]);
    let flags = format!("--name third --data-dir third --peer {}", third.reported("peer"));
    third.stop();
    fs::write(home.path("third/keyring"), [0; 4096]).unwrap();

    home.write("wrong", &"2b".repeat(32));
    let before = files(&home.path("third"));
    home.refusal(&format!("{flags} --key-file wrong")).expect(8, &["keyring"]);
    assert!(files(&home.path("third")) == before);

    let third = home.start(&flags);
    settled(&[&first, &second, &third]);
    assert!(home.path("third/set-aside-1/checkpoint").exists());
    third.stop();
    read(&home.start(&flags), "kept");
}
