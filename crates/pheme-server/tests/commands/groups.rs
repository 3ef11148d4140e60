//! The commands for groups.

use crate::run::Run;
use crate::support::Home;

fn words(text: String) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_group_is_listed_with_its_lag_reset_and_deleted() {
    let home = Home::new();
    let server = home.start("--name s1");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("produce orders").given("a\nb\nc\n");
    assert_eq!(pheme("consume orders --group billing --count 2").text(), "a\nb\n");
    assert_eq!(words(pheme("group list").text()), "GROUP STATE MEMBERS LAG TOPICS billing empty 0 1 orders");

    let offset_after =
        |place| pheme(&format!("group reset billing {place}")).json()["offsets"][0]["offset"].clone();
    assert_eq!(
        ["--to end", "--since 1h", "--topic orders --partition 0 --offset 1"].map(offset_after),
        [3, 0, 1]
    );
    assert_eq!(pheme("consume orders --group billing").text(), "b\nc\n");
    pheme("group reset billing --offset 9").failure().expect(21, &["0 to 3"]);
    assert_eq!(pheme("group reset billing").failure().status, Some(2));

    assert_eq!(pheme("group delete billing").text(), "group billing is deleted\n");
    pheme("group show billing").failure().expect(25, &["no such group"]);
}

#[test]
fn a_live_member_is_shown_logged_and_keeps_its_group_from_being_changed() {
    let home = Home::new();
    let server = home.start("--name s1");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("topic create orders").text();
    let mut shell = pheme("shell client_1").begin();
    shell.send("subscribe (topic=orders)");
    while !shell.line().contains("subscribed") {}

    let shown = words(pheme("group show shell").text());
    assert!(shown.starts_with("group shell (assigned): 1 member, lag 0"), "{shown}");
    assert!(shown.contains("orders 0 - 0 0 client_1") && shown.contains("client_1 1 - client_1-"), "{shown}");
    pheme("group reset shell --to end").failure().expect(21, &["has members"]);
    pheme("group delete shell").failure().expect(21, &["has members"]);

    shell.finish();
    let events = [
        "a member joined its group",
        "a member has a new assignment",
        "orders: 0",
        "a member left its group",
    ];
    let log = server.stop();
    assert!(events.iter().all(|event| log.contains(event)), "{log}");
}
