//! The login rules, and the first account.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::{Home, Kafka, Server, eventually};

const PASSWORD: &str = "a first password";

/// The status of a request that needs a login, as `admin` with this password if there is one.
fn status(server: &Server, password: Option<&str>) -> String {
    let basic =
        |password| format!("\r\nAuthorization: Basic {}", STANDARD.encode(format!("admin:{password}")));
    let headers = format!("Host: localhost{}", password.map(basic).unwrap_or_default());
    server.request("GET /v1/topics", &headers, "")[9..12].to_owned()
}

fn with_first_account(home: &Home, flags: &str) -> Server {
    Server::start(home.command(flags).env("PHEME_ADMIN_PASSWORD", PASSWORD))
}

#[test]
fn a_store_without_an_account_is_refused_beyond_loopback_and_told_how_to_make_one() {
    let home = Home::new();
    home.start("").stop();
    for flag in ["--kafka", "--http"] {
        let advice = [flag, "no account", "--admin-password-file", "pheme account create"];
        home.refusal(&format!("{flag} 0.0.0.0:0")).expect(2, &advice);
    }
}

#[test]
fn the_first_start_makes_an_account_from_a_file_and_later_ones_leave_it_alone() {
    let home = Home::new();
    let flags = "--kafka 0.0.0.0:0 --http 0.0.0.0:0";
    for password in [PASSWORD, "another password"] {
        home.write("password", &format!("{password}\r\n"));
        let server = home.start(&format!("{flags} --admin-password-file password"));
        assert_eq!([status(&server, None), status(&server, Some(PASSWORD))], ["401", "200"]);
        let log = server.stop();
        assert!(log.contains("in the clear on --kafka") && !log.contains(password), "{log}");
    }
    let server = home.start(flags);
    let mut stranger = Kafka::connect(&server.reported("kafka").replace("0.0.0.0", "127.0.0.1"));
    assert_eq!(stranger.produce("orders", "key", "value"), None);
    assert!(server.stop().contains("must log in"));
}

#[test]
fn an_unusable_first_password_is_refused_before_anything_is_created() {
    let home = Home::new();
    let refusal =
        |flags, password| Server::refusal(home.command(flags).env("PHEME_ADMIN_PASSWORD", password));
    refusal("", "short").expect(2, &["PHEME_ADMIN_PASSWORD", "from 8"]);
    refusal("--admin-password-file password", PASSWORD).expect(2, &["keep one"]);
    home.refusal("--admin-password-file missing").expect(2, &["cannot read", "missing"]);
    assert!(home.is_empty());
}

#[test]
fn allowing_anonymous_clients_keeps_them_in_after_the_first_account() {
    let home = Home::new();
    let server = with_first_account(&home, "--allow-anonymous");
    assert_eq!(server.kafka().partition_count("orders"), 1);
    assert!(!server.stop().contains("in the clear"));
}

#[test]
fn a_joining_node_gets_its_accounts_from_the_cluster() {
    let home = Home::new();
    let first = with_first_account(&home, "--name first");
    let second = home.join(&first, "--name second --http 0.0.0.0:0");
    assert_eq!([status(&second, None), status(&second, Some(PASSWORD))], ["401", "200"]);
}

#[test]
fn a_member_beyond_loopback_serves_nothing_until_its_cluster_has_an_account() {
    let home = Home::new();
    let first = home.start("--name first");
    let join = format!("--join {}", first.reported("peer"));
    let mut second = Server::spawn(&mut home.command(&format!("--name second --http 0.0.0.0:0 {join}")));
    assert!(second.reaches("peer"));
    eventually(|| first.cluster().filter(|cluster| cluster.nodes.len() == 2 && cluster.is_settled));
    assert!(!second.is_ready() && status(&second, None) != "200");

    let _third = with_first_account(&home, &format!("--name third {join}"));
    assert!(second.reaches("ready"));
    assert_eq!(status(&second, Some(PASSWORD)), "200");
}

#[test]
fn a_lost_credential_is_replaced_by_a_flag_that_prints_the_new_one() {
    let home = Home::new();
    with_first_account(&home, "").stop();
    let server = home.start("--reset-admin admin");
    let secret = server.reported("secret").to_owned();
    assert_eq!([status(&server, Some(PASSWORD)), status(&server, Some(&secret))], ["401", "200"]);
    assert!(!server.stop().contains(&secret));
    assert!(!Server::start(home.command("").env("PHEME_RESET_ADMIN", "admin")).reports("secret"));
}
