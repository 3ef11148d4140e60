//! `pheme pub`, `pheme sub` and `pheme mqtt`.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use crate::run::Run;
use crate::support::Home;

#[test]
fn a_subscriber_gets_what_is_retained_and_then_what_is_published() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("pub bedroom/mode heat --retain --property by=admin").text();
    let mut subscriber = pheme("sub bedroom/# garden/+").begin();
    assert_eq!(subscriber.line(), "bedroom/mode heat");

    pheme("pub garden/valve never --delay 1h").text();
    for qos in 0..3 {
        pheme(&format!("pub bedroom/temperature -{qos} --qos {qos}")).text();
        assert_eq!(subscriber.line(), format!("bedroom/temperature -{qos}"));
    }
    pheme("pub garden/valve close --delay 50ms --ttl 1h").text();
    assert_eq!(subscriber.line(), "garden/valve close");
    assert_eq!(subscriber.signal(Signal::INT).status, Some(0));

    let kept = json!({ "topic": "bedroom/mode", "payload": "heat", "is_retained": true, "properties": [["by", "admin"]] });
    assert_eq!(pheme("sub bedroom/mode -n 1").json(), kept);
    pheme("pub image --retain").given(b"\xff\n");
    assert_eq!(pheme("sub image -n 1").json()["payload_base64"], "/wo=");
}

#[test]
fn a_member_of_a_shared_subscription_takes_only_what_it_prints() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("pub ready yes --retain").text();
    let mut members =
        ["-n 2", ""].map(|flags| pheme(&format!("sub $share/workers/jobs ready {flags}")).begin());
    members.iter_mut().for_each(|member| assert_eq!(member.line(), "ready yes"));
    let mut sent = BTreeSet::new();
    while !members[0].has_ended() {
        let line = format!("jobs {}", sent.len());
        pheme(&format!("pub {line}")).text();
        sent.insert(line);
    }
    let printed = (0..sent.len()).map(|number| members[number.min(1)].line());
    assert_eq!(printed.collect::<BTreeSet<_>>(), sent);
}

#[test]
fn a_refusal_names_its_cause_at_every_qos() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    for qos in 0..3 {
        pheme(&format!("pub a b --delay 1h --ttl 1s --qos {qos}")).failure().expect(21, &["expire"]);
    }
    pheme("pub a/# b").failure().expect(21, &[]);
    pheme("sub a#").failure().expect(21, &["filter"]);
    pheme("pub a").feed(vec![0; 15 << 20]).0.expect(21, &["at most"]);
    home.pheme(&home.start("--name s2 --mqtt off"), "pub a b").failure().expect(20, &["--mqtt off"]);
}

#[test]
fn a_route_moves_messages_until_it_is_removed() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("mqtt route set sensors/+/# telemetry").text();
    assert_eq!(pheme("mqtt route list").text(), "FILTER       TOPIC\nsensors/+/#  telemetry\n");
    pheme("pub sensors/1/heat 68 --qos 2").text();
    assert_eq!(pheme("consume telemetry -K =").text(), "sensors/1/heat=68\n");

    pheme("mqtt route remove sensors/+/#").text();
    pheme("mqtt route remove sensors/+/#").failure().expect(25, &["no route"]);
    pheme("pub sensors/1/heat 69").text();
    assert_eq!(pheme("consume mqtt").text(), "69\n");
}

#[test]
fn the_shell_prints_messages_between_commands() {
    let home = Home::new();
    let server = home.start("");
    let mut shell = home.pheme(&server, "shell one").begin();
    for (command, line) in [
        ("sub bedroom/#", "one subscribed bedroom/#"),
        ("pub bedroom/temperature 68 (rising)", "bedroom/temperature 68 (rising)"),
        (r#"pub "bedroom/big lamp" "on\u{1b}""#, r"bedroom/big lamp on\u{1b}"),
        ("unsub bedroom/#", "one unsubscribed bedroom/#"),
        ("pub bedroom/temperature 69\nunsub bedroom/#", "Error: there has been no `sub bedroom/#`"),
        ("pub bedroom/temperature", "Error: the payload is missing; for example: pub bedroom/temperature 68"),
    ] {
        shell.send(command);
        assert_eq!(shell.line(), line);
    }
}

#[test]
fn the_saved_login_is_used_and_permissions_hold() {
    let (home, stranger) = (Home::new(), Home::new());
    let server = home.start("");
    home.pheme(&server, "account create admin").text();
    home.pheme(&server, "pub bedroom/mode heat --retain").text();
    assert_eq!(home.pheme(&server, "sub bedroom/# -n 1").text(), "bedroom/mode heat\n");

    let secret = home.pheme(&server, "account create sensor-1 --grant write:mqtt:sensors/#").text();
    let sensor = |words: &str| stranger.pheme(&server, &format!("{words} --token-file -")).feed(&secret).0;
    assert_eq!(sensor("pub sensors/1 68").status, Some(0));
    sensor("pub bedroom/mode off").expect(24, &["may not write"]);
    sensor("sub bedroom/#").expect(24, &["may not read"]);
    stranger.pheme(&server, "pub sensors/1 68").failure().expect(24, &["pheme login"]);
}
