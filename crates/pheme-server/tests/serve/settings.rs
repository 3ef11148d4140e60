use crate::support::{BINARY, Home, Server, read, write};

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let home = Home::new();
    home.write("pheme.toml", "default-partitions = 2");
    let partitions = |topic, flags, variable: Option<&str>| {
        let mut command = home.command(flags);
        command.env("PHEME_CONFIG", "pheme.toml");
        command.envs(variable.map(|count| ("PHEME_DEFAULT_PARTITIONS", count)));
        Server::start(&mut command).kafka().partition_count(topic)
    };
    assert_eq!(partitions("file", "", None), 2);
    assert_eq!(partitions("variable", "", Some("3")), 3);
    assert_eq!(partitions("flag", "--default-partitions 4", Some("3")), 4);
}

#[test]
fn a_switch_can_be_set_either_way_from_every_source() {
    let home = Home::new();
    home.write("pheme.toml", "auto-create-topics = false");
    let creates = |topic, flags, variable: Option<&str>| {
        let mut command = home.command(flags);
        command.envs(variable.map(|value| ("PHEME_AUTO_CREATE_TOPICS", value)));
        Server::start(&mut command).kafka().partition_count(topic) > 0
    };
    assert!(!creates("a", "--config pheme.toml", None));
    assert!(creates("b", "--config pheme.toml", Some("1")));
    assert!(creates("c", "--auto-create-topics", Some("no")));
    assert!(!creates("d", "--auto-create-topics false", None));
}

#[test]
fn paths_in_the_file_start_at_its_folder_or_at_home() {
    let home = Home::new();
    home.write("etc/pheme.toml", "data-dir = 'data'\nkey-file = '~/key'");
    home.start("--config etc/pheme.toml").stop();
    assert!(home.path("etc/data").is_dir() && home.path("key").is_file());
}

#[test]
fn a_bad_or_missing_file_is_refused_before_anything_is_created() {
    let home = Home::new();
    home.refusal("--config pheme.toml").expect(2, &["pheme.toml", "cannot be read"]);
    home.write("pheme.toml", "# Production\ndatadir = 'data'");
    home.refusal("--config pheme.toml").expect(2, &["pheme.toml", "line 2", "\"datadir\"", "\"data-dir\""]);
    assert!(!home.path("pheme-data").exists());
}

#[test]
fn a_bad_value_is_traced_to_its_variable() {
    for (variable, value) in
        [("PHEME_KAFKA", "a:b"), ("PHEME_DATA_DIR", ""), ("PHEME_AUTO_CREATE_TOPICS", "maybe")]
    {
        let exit = Server::refusal(Home::new().command("").env(variable, value));
        assert!(exit.status == Some(2) && exit.log.contains(variable), "{exit:?}");
    }
}

#[test]
fn a_misspelt_variable_is_warned_of_and_a_strangers_is_not() {
    let home = Home::new();
    let log = Server::start(home.command("").env("PHEME_DATADIR", "a").env("PHEME_SERVICE_PORT", "1")).stop();
    assert!(log.contains("did you mean PHEME_DATA_DIR") && !log.contains("SERVICE"), "{log}");
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let home = Home::new();
    home.refusal("--rpc 127.0.0.1:0").expect(2, &["--rpc"]);
    home.start("--mqtt off --rpc off --peer off").stop();
}

#[test]
fn named_servers_run_side_by_side() {
    let home = Home::new();
    let (first, second) = (home.start("--name s1"), home.start("--name s2"));
    assert!(first.reported("data").ends_with("/pheme-data-s1"));
    for label in ["data", "key", "kafka", "http", "peer"] {
        assert_ne!(first.reported(label), second.reported(label));
    }
    let port = first.reported("http").strip_prefix("127.0.0.1:").unwrap();
    assert_eq!(first.reported("s1"), format!("at IP address 127.0.0.1 and port number: {port}"));
    assert!(second.get("/metrics").contains("name=\"s2\""));

    home.refusal("--name ../s3").expect(2, &["--name", "letters"]);
}

#[test]
fn the_log_level_silences_what_is_below_it() {
    assert_eq!(Home::new().start("--log-level WARN").stop(), "");
}

#[test]
fn only_a_verbose_server_logs_each_put_and_get() {
    for (flags, is_logged) in [("", false), ("--verbose", true)] {
        let home = Home::new();
        let server = home.start(flags);
        write(&server, "value");
        read(&server, "value");
        let log = server.stop();
        assert_eq!(
            ["traffic: put", "traffic: get"].map(|event| log.contains(event)),
            [is_logged; 2],
            "{log}"
        );
    }
}

#[test]
fn every_flag_is_documented() {
    let help = Home::new().program(BINARY).args(["serve", "-h"]).output().unwrap();
    assert!(help.status.success());
    let help = String::from_utf8(help.stdout).unwrap();
    let flags: Vec<_> =
        help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next()).collect();
    assert!(flags.contains(&"data-dir"), "{help}");

    let manual = include_str!("../../../../docs/configuration.md");
    let missing: Vec<_> = flags.iter().filter(|flag| !manual.contains(&format!("| `--{flag}"))).collect();
    assert!(missing.is_empty(), "docs/configuration.md lacks {missing:?}");
}
