//! `pheme work`, `pheme queue`, and the client's worker under them.

use std::process::Command;

use pheme_client::api::messages::{Header, NewMessage};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::run::Run;
use crate::support::{Exit, Home, Server, eventually};

/// A server with the topic `jobs`.
struct Shop {
    server: Server,
    home: Home,
}

impl Shop {
    fn with(messages: impl IntoIterator<Item = NewMessage>) -> Self {
        let home = Home::new();
        let server = home.start("");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(server.client().publish_batch("jobs", &Vec::from_iter(messages))).unwrap();
        Self { server, home }
    }

    fn pheme(&self, words: &str) -> Command {
        self.home.pheme(&self.server, words)
    }

    fn work(&self, flags: &str, script: &str) -> Command {
        let mut command = self.pheme(&format!("work jobs {flags} -- sh -c"));
        command.arg(script);
        command
    }

    /// Ready, leased, waiting and dead.
    fn counts(&self) -> [Value; 4] {
        let queue = self.pheme("queue show jobs").json();
        ["ready", "leased", "waiting", "dead"].map(|count| queue[count].clone())
    }
}

/// The worker ended well, and said this on the way.
#[track_caller]
fn assert_notes(exit: Exit, words: &str) {
    assert!(exit.status == Some(0) && exit.log.contains(words), "{exit:?}");
}

fn job(value: &'static str) -> NewMessage {
    NewMessage { value: Some(value.into()), ..NewMessage::default() }
}

#[test]
fn a_command_gets_the_value_as_input_and_the_facts_as_variables_and_no_shell_reads_them() {
    let first =
        NewMessage { key: Some("$(key)".into()), headers: vec![Header::new("a", "b")], ..job("one; two") };
    let unfit = NewMessage { key: Some("a\0b".into()), value: Some(vec![b'x'; 300_000].into()), ..job("") };
    let shop = Shop::with([first, unfit]);

    let script = r#"head -c 8; echo " $PHEME_MESSAGE_QUEUE $PHEME_MESSAGE_OFFSET $PHEME_MESSAGE_ATTEMPT" \
        "${PHEME_MESSAGE_KEY-none} ${PHEME_MESSAGE_HEADERS-none}""#;
    let printed = shop.work("--until-idle", script).text();
    let expected =
        [r#"one; two default 0 1 $(key) [{"name":"a","value":"b"}]"#, "xxxxxxxx default 1 1 none none"];
    assert_eq!(Vec::from_iter(printed.lines()), expected);
    assert_eq!(shop.counts(), [0, 0, 0, 0]);

    assert_eq!(shop.pheme("work jobs -q other --until-idle -- echo $HOME").text(), "$HOME\n$HOME\n");
}

#[test]
fn a_message_whose_command_keeps_failing_dies_and_can_be_sent_back_or_discarded() {
    let shop = Shop::with(["good", "bad", "worse"].map(job));
    let settings = shop.pheme("queue set jobs --max-attempts 2 --backoff 0s").json();
    assert_eq!(settings["dead_letter_topic"], "jobs.default.dead");

    let (exit, _) = shop.work("--until-idle", "test $(cat) = good || exit 3").feed("");
    assert_notes(exit, "message 0:1 failed attempt 2: exit status: 3");
    let listed = shop.pheme("queue dead jobs").text();
    assert_eq!(listed.lines().nth(1), Some("0:1      2         exit status: 3  bad"));
    assert_eq!(
        shop.pheme("queue list jobs").text().lines().nth(1),
        Some("default  0      0       0        2")
    );

    assert_eq!(shop.pheme("queue retry jobs 0:1 0:0").text(), "1 dead message sent back\n");
    assert_eq!(shop.pheme("queue discard jobs --all").json(), json!({"count": 1}));
    assert_eq!(shop.work("--until-idle", "cat").text(), "bad");

    shop.pheme("queue delete jobs").text();
    shop.pheme("queue show jobs").failure().expect(25, &["no such queue"]);
    shop.pheme("queue retry jobs").failure().expect(2, &["required"]);
    shop.pheme("work nothing -- true").failure().expect(25, &["no topic"]);
}

#[test]
fn commands_run_side_by_side_outlast_their_leases_and_finish_after_a_signal() {
    let shop = Shop::with(["a", "b", "c"].map(job));
    shop.pheme("queue set jobs --max-attempts 1").text();

    let mut worker = shop.work("--concurrency 2 --lease 4s", "echo begun; sleep 6").begin();
    assert_eq!([worker.line(), worker.line()], ["begun"; 2]);
    assert_notes(worker.signal(Signal::INT), "stopping");

    assert_eq!(shop.counts(), [1, 0, 0, 0]);
}

#[test]
fn a_command_that_hangs_or_cannot_start_returns_its_message() {
    let shop = Shop::with(["a", "b"].map(job));

    shop.pheme("work jobs -- ./no-such-program").failure().expect(26, &["cannot run", "no-such-program"]);
    assert_eq!(shop.counts(), [2, 0, 0, 0]);

    shop.pheme("queue set jobs --backoff 1h").text();
    assert_notes(shop.work("--timeout 100ms --until-idle", "sleep 600; true").feed("").0, "timed out");
    assert_eq!(shop.counts(), [0, 0, 2, 0]);
}

#[test]
fn a_second_signal_kills_the_command_and_frees_its_message() {
    let shop = Shop::with([job("a")]);
    // The command's parent is the worker.
    let mut worker = shop.work("", "kill -INT $PPID; kill -TERM $PPID; sleep 600; true").begin();

    assert_notes(worker.wait(), "the worker was stopped");
    eventually(|| (shop.counts() == [1, 0, 0, 0]).then_some(()));
}
