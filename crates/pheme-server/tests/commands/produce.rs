//! `pheme produce`.

use serde_json::Value;

use crate::run::Run;
use crate::support::Home;

#[test]
fn a_file_of_many_batches_is_stored_in_order() {
    let home = Home::new();
    let server = home.start("");
    let lines: String = (0..50_000).map(|number| format!("{number}\n")).collect();
    home.write("numbers.txt", &lines);
    assert_eq!(
        home.pheme(&server, "produce numbers numbers.txt").text(),
        "stored 50000 messages in numbers\n"
    );
    assert!(home.pheme(&server, "consume numbers").text() == lines);
}

#[test]
fn lines_are_read_as_windows_and_editors_leave_them() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme(r"produce keyed -K \t").given("\u{feff}a\t1\t2\r\n\r\n\tkeyless\r\nb\t");
    assert_eq!(pheme("consume keyed -K =").text(), "a=1\t2\n=keyless\nb=\n");
    pheme("produce plain -").given(b" a \n\n\xff\n");
    assert_eq!(pheme("consume plain").feed("").1, b" a \n\n\xff\n");
}

#[test]
fn json_lines_carry_any_bytes_from_one_topic_to_another() {
    let home = Home::new();
    let server = home.start("--default-partitions 2");
    let pheme = |words: &str| home.pheme(&server, words);
    let bytes: Vec<u8> = (0..=255).chain(*b"\r\n").collect();
    pheme("produce first --format whole -p 1 --key é -H a=1 -H a=2 --ttl 1h").given(&bytes);
    pheme("produce first --json").given(r#"{"partition":1,"key_base64":"/w==","headers":[{"name":"null"}]}"#);
    let first = pheme("consume first --json").text();
    assert!(
        first.contains(r#""key":"é""#) && first.contains("expires_at") && first.contains("/w=="),
        "{first}"
    );

    assert_eq!(pheme("produce second --json").given(&first), "{\"messages\":2,\"held\":0}\n");
    assert_eq!(pheme("consume second --json").text(), first);
    assert_eq!(pheme("consume second -n 1").feed("").1, [&bytes[..], b"\n"].concat());

    pheme("topic create narrow -p 1").text();
    pheme("produce narrow --json").feed(&first).0.expect(25, &["--repartition"]);
    pheme("produce narrow --json --repartition").given(&first);
}

#[test]
fn a_line_from_a_slow_pipe_is_stored_before_the_next_is_whole() {
    let home = Home::new();
    let server = home.start("");
    home.pheme(&server, "topic create events").text();
    let mut consumer = home.pheme(&server, "consume events --follow").begin();
    let mut producer = home.pheme(&server, "produce events").begin();
    for line in ["one", "two"] {
        producer.send(line);
        assert_eq!(consumer.line(), line);
    }
    assert_eq!(producer.finish().status, Some(0));
}

#[test]
fn a_delayed_message_is_held_under_its_id() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    assert!(pheme("produce alarms --delay 1h --id morning").given("late").contains("1 held"));
    let again = pheme("produce alarms --deliver-at 2100-01-01T00:00:00Z --id morning").feed("later").0;
    again.expect(21, &["line 1 ", "id"]);
    pheme("produce alarms --delay 50ms").given("soon");
    let due: Value = pheme("consume alarms --follow --count 1").json();
    assert_eq!(due["value"], "soon");
}

#[test]
fn an_error_names_its_line_and_what_is_stored() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("produce a -K :")
        .feed("k:1\n\nk:2\nthree\nk:4\n")
        .0
        .expect(26, &["line 4:", "2 messages, up to line 3"]);
    assert_eq!(pheme("consume a").text(), "1\n2\n");

    let misspelt = "{\"value\":\"1\"}\n{\"vaule\":\"2\"}\n";
    pheme("produce b --json").feed(misspelt).0.expect(26, &["line 2:", "vaule", "1 message,"]);
    let large = format!("small\n{}\nsmall\n", "x".repeat(2 << 20));
    pheme("produce c").feed(large).0.expect(21, &["line 2 ", "up to line 1"]);
    assert_eq!(pheme("consume c").text(), "small\n");
    pheme("topic create latest --set cleanup.policy=compact").text();
    pheme("produce latest -K :")
        .feed("k:1\n\n:2\nk:3\n")
        .0
        .expect(21, &["for line 3:", "nothing was stored"]);
    pheme("produce d missing.txt").failure().expect(26, &["missing.txt"]);
}

#[test]
fn the_messages_may_follow_a_token_on_standard_input() {
    let home = Home::new();
    let server = home.start("");
    let secret = home.pheme(&server, "account create admin").text();
    home.pheme(&server, "produce events --token-file -").given(secret + "one\ntwo\n");
    assert_eq!(home.pheme(&server, "consume events").text(), "one\ntwo\n");
}
