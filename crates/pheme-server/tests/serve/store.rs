use std::fs;
use std::os::unix::fs::DirBuilderExt;

use rustix::process::{Signal, geteuid};

use crate::support::{Home, files, holds};

#[test]
fn nothing_that_a_client_sent_is_found_in_the_data_folder() {
    let secrets @ [topic, key, value, group] = ["secret-topic", "secret-key", "secret-value", "secret-group"];
    let home = Home::new();
    // A crash leaves it all in the journal; a clean stop moves it to segments and the checkpoint.
    for signal in [Signal::KILL, Signal::TERM] {
        let server = home.start("");
        let mut kafka = server.kafka();
        kafka.metadata(topic);
        kafka.produce(topic, key, value).unwrap();
        kafka.commit(group, topic, 1);
        assert!(holds(&kafka.fetch(topic, 0), value));
        server.signal(signal);

        let files = files(&home.path("pheme-data"));
        assert!(files.len() > 1);
        for (path, contents) in files {
            let everything = format!("{:?}{}", path.file_name(), String::from_utf8_lossy(&contents));
            assert_eq!(secrets.iter().find(|secret| everything.contains(**secret)), None, "in {path:?}");
        }
    }
}

#[test]
fn a_second_server_on_the_same_folder_is_refused_and_the_first_goes_on() {
    let home = Home::new();
    let first = home.start("");
    home.refusal("").expect(5, &["another server", "pheme-data", "--data-dir"]);
    assert_eq!(first.kafka().partition_count("orders"), 1);
}

#[test]
fn a_folder_that_cannot_be_written_is_refused_and_gets_no_key() {
    let home = Home::new();
    // Permissions would not stop root, but nobody can make a folder below a file.
    home.write("file", "");
    home.refusal("--data-dir file/data").expect(4, &["file/data", "--data-dir"]);
    if !geteuid().is_root() {
        fs::DirBuilder::new().mode(0o500).create(home.path("read-only")).unwrap();
        home.refusal("--data-dir read-only").expect(4, &["read-only", "Permission denied"]);
    }
    assert!(!home.path("config").exists());
}

#[test]
fn a_damaged_or_missing_file_is_named() {
    let home = Home::new();
    let server = home.start("");
    server.kafka().metadata("orders");
    server.stop();

    for name in ["keyring", "checkpoint"] {
        let path = home.path("pheme-data").join(name);
        let intact = fs::read(&path).unwrap();
        let mut flipped = intact.clone();
        flipped[40] ^= 1;
        fs::write(&path, flipped).unwrap();
        home.refusal("").expect(8, &[path.to_str().unwrap(), "damaged", "backup"]);

        fs::remove_file(&path).unwrap();
        home.refusal("").expect(8, &[name, "backup"]);
        fs::write(&path, intact).unwrap();
    }
    home.start("").stop();
}

#[test]
fn the_shard_count_is_fixed_by_the_first_start() {
    let home = Home::new();
    home.start("--shards 2").stop();
    home.refusal("--shards 6").expect(2, &["2 shards", "--shards"]);
    home.start("--shards 2").stop();
    home.start("").stop();
}
