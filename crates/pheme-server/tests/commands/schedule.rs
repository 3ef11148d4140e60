//! The commands for held messages, which make each of the client's calls for them.

use serde_json::json;

use crate::run::Run;
use crate::support::{Home, eventually};

#[test]
fn a_held_message_is_listed_shown_moved_and_cancelled() {
    let home = Home::new();
    let server = home.start("--name s1");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("produce orders --deliver-at 2090-01-02T00:00:00Z --id late --key k").given("a\u{1b}[2J\n");
    let binary = json!({"id_base64": "/wA=", "deliver_at": 3_786_912_000_000_i64, "value": "b".repeat(49)});
    pheme("produce orders --format json").given(binary.to_string());

    let listed = pheme("schedule list orders").text();
    let rows = Vec::from_iter(listed.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    let first = format!(r"2090-01-01T00:00:00.000Z 0 \xff\0 - {}...", "b".repeat(48));
    assert_eq!(rows, ["DUE PARTITION ID KEY VALUE", &first, r"2090-01-02T00:00:00.000Z 0 late k a\u{1b}[2J"]);
    let counted = pheme("schedule count orders --window 1h").text();
    assert!(
        counted.starts_with("2 messages held, of 2 in total; the next is due at 2090-01-01T"),
        "{counted}"
    );
    assert!(counted.contains("peak load: 2 held or released in 3600000 ms"), "{counted}");
    let shown = pheme("schedule show orders late").text();
    assert!(
        shown.contains("value      a\\u{1b}[2J\n") && shown.contains("header     pheme-id=late"),
        "{shown}"
    );

    let moved = pheme("schedule move orders late --deliver-at 2091-01-01T00:00:00Z").text();
    assert_eq!(moved, "the message for partition 0 is now due at 2091-01-01T00:00:00.000Z\n");
    assert!(pheme("schedule cancel orders late").text().contains("is cancelled; it was due at 2091"));
    pheme("schedule cancel orders late").failure().expect(25, &["no message with this id"]);
    pheme("schedule show orders ? --base64").failure().expect(2, &["standard base64"]);
    assert_eq!(pheme("schedule move orders late").failure().status, Some(2));

    pheme("schedule reschedule orders /wA= --base64 --delay 0s").text();
    eventually(|| (pheme("consume orders").text() == "b".repeat(49) + "\n").then_some(()));
    let counts = pheme("schedule count orders").json();
    assert_eq!([&counts["held"], &counts["total"]], [0, 2]);
}

#[test]
fn a_listing_spans_the_servers_pages_and_says_how_to_go_on() {
    let home = Home::new();
    let server = home.start("--name s1");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("produce orders --delay 1h")
        .given(String::from_iter((0..1003).map(|number| format!("{number}\n"))));

    let (exit, listed) = pheme("schedule list orders --count 1001").feed("");
    assert_eq!(String::from_utf8(listed).unwrap().lines().count(), 1002);
    let cursor = exit.log.split_once("--cursor ").unwrap().1;
    let rest = pheme(&format!("schedule list orders --cursor {cursor}")).json();
    let values = Vec::from_iter(rest["messages"].as_array().unwrap().iter().map(|held| &held["value"]));
    assert_eq!(values, ["1001", "1002"]);
    assert!(rest["cursor"].is_null());
}
