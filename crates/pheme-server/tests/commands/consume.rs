//! `pheme consume`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;

use crate::run::Run;
use crate::support::{Home, eventually};

#[test]
fn reading_starts_and_stops_where_it_is_told_to() {
    let home = Home::new();
    let server = home.start("--default-partitions 2");
    let pheme = |words: &str| home.pheme(&server, words);
    let line = |number: u32| format!("{{\"value\":\"{number}\",\"timestamp\":{}}}\n", number * 1000);
    pheme("produce events --json -p 1").given((0..4).map(line).collect::<String>());

    assert_eq!(pheme("consume events").text(), "0\n1\n2\n3\n");
    assert_eq!(pheme("consume events -p 0").text(), "");
    assert_eq!(pheme("consume events -p 1 --offset 1 --count 2").text(), "1\n2\n");
    assert_eq!(pheme("consume events --since 1970-01-01T00:00:02Z").text(), "2\n3\n");
    assert_eq!(pheme("consume events --since 1h").text(), "");
    pheme("consume events -p 2").failure().expect(25, &["partition"]);
    pheme("consume nothing").failure().expect(25, &["nothing"]);

    let mut follower = pheme("consume events --from end --count 1").begin();
    eventually(|| {
        pheme("produce events").given("new");
        follower.has_ended().then_some(())
    });
    assert_eq!(follower.line(), "new");
}

#[test]
fn a_follower_ends_quietly_when_its_reader_goes() {
    let home = Home::new();
    let server = home.start("");
    home.pheme(&server, "produce events").given("one");
    let mut command = home.pheme(&server, "consume events --follow");
    let mut follower = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(follower.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "one");

    eventually(|| follower.try_wait().unwrap());
    let output = follower.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_group_goes_on_where_its_last_member_stopped() {
    let home = Home::new();
    let server = home.start("");
    let pheme = |words: &str| home.pheme(&server, words);
    pheme("produce events").given("1\n2\n3\n");
    assert_eq!(pheme("consume events --group billing --count 2").text(), "1\n2\n");
    assert_eq!(pheme("consume events --group billing").text(), "3\n");

    let mut follower = pheme("consume events --group billing --follow").begin();
    pheme("produce events").given("4");
    assert_eq!(follower.line(), "4");
    assert_eq!(follower.signal(Signal::INT).status, Some(0));
    pheme("produce events").given("5");
    assert_eq!(pheme("consume events --group billing").text(), "5\n");
}
