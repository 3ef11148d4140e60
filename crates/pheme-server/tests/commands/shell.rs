//! `pheme shell`, fed from pipes.

use rustix::process::Signal;

use crate::run::{Run, Running};
use crate::support::{BINARY, Home, Server, eventually};

/// A shell that is told of no server.
fn shell(home: &Home, name: &str) -> Running {
    home.program(BINARY).args(["shell", name]).begin()
}

/// The port in the line that a named server prints.
fn port(server: &Server, name: &str) -> String {
    server.reported(name).strip_prefix("at IP address 127.0.0.1 and port number: ").unwrap().to_owned()
}

fn add(name: &str, ip: &str, server: &Server) -> String {
    format!("(name={name} ip={ip} port={})", port(server, name))
}

impl Running {
    #[track_caller]
    fn says(&mut self, line: &str) {
        assert_eq!(self.line(), line);
    }

    #[track_caller]
    fn answers(&mut self, command: &str, line: &str) {
        self.send(command);
        self.says(line);
    }

    #[track_caller]
    fn refuses(&mut self, command: &str, words: &str) {
        self.send(command);
        let line = self.line();
        assert!(line.starts_with("Error: ") && line.contains(words), "{line}");
    }
}

#[test]
fn two_shells_share_the_partitions_of_two_hosts_and_outlive_one_of_them() {
    let home = Home::new();
    let [s1, s2] = ["--name s1 --verbose", "--name s2 --verbose"].map(|flags| home.start(flags));
    let [mut one, mut two] = ["client_1", "client_2"].map(|name| shell(&home, name));

    one.send(&format!("add {} {}", add("s1", "127.0.0.1", &s1), add("s2", "localhost", &s2)));
    // Without this file, the next commands would go to whatever is at the default address.
    eventually(|| home.path("config/pheme/shell/hosts").exists().then_some(()));
    one.send("create (topic=topic_1 partitions=2) (topic=t2)");
    one.answers("subscribe (topic=topic_1)", "client_1 subscribed topic_1 and can get partition 0 and 1");
    two.answers(
        "subscribe (topic=topic_1) (topic=t2)",
        "client_2 subscribed topic_1 and can get partition 1",
    );
    two.says("client_2 subscribed t2 and can get partition 0");
    one.says("client_1 subscribed topic_1 and can get partition 0");

    // Kafka's clients are told the same leaders.
    let metadata = s1.kafka().metadata("topic_1");
    let [zero, first] = [0, 1].map(|index| format!("s{}", metadata.topics[0].partitions[index].leader_id.0));
    assert_ne!(zero, first);
    two.answers(
        "publish (topic=topic_1 partition=1 key=def value=1)",
        &format!("put (\"def\", 1) to topic_1 on partition 1 on {first}"),
    );
    two.answers(
        "publish (topic=topic_1 key=abc value=3)",
        &format!("put (\"abc\", 3) to topic_1 on partition 0 on {zero} and partition 1 on {first}"),
    );
    two.answers(
        "get (topic=topic_1 partition=1)",
        &format!("get (\"def\", 1) from topic_1 and partition 1 on {first}"),
    );
    two.answers("get (topic=t2 partition=0)", "Error: topic t2 has no data left");
    one.answers(
        "get (topic=topic_1 partition=0)",
        &format!("get (\"abc\", 3) from topic_1 and partition 0 on {zero}"),
    );

    one.refuses("delete (name=s3)", "s1 and s2");
    one.send("delete (name=s1)");
    one.answers("publish (topic=t2 key=k value=v)", "put (\"k\", \"v\") to t2 on partition 0 on s2");
    let exit = s1.wait();
    assert_eq!(exit.status, Some(0));
    for event in ["has joined", "created a topic", "new assignment", "put topic", "get topic", "been removed"]
    {
        eventually(|| (exit.log.contains(event) || s2.log().contains(event)).then_some(()));
    }
    two.answers("get (topic=topic_1 partition=1)", "get (\"abc\", 3) from topic_1 and partition 1 on s2");

    let s3 = home.start("--name s3");
    let mut later = shell(&home, "client_3");
    later.send(&format!("add {}", add("s3", "127.0.0.1", &s3)));
    assert_eq!(later.finish().status, Some(0));
    assert_eq!(s2.cluster().unwrap().nodes.len(), 2);
}

#[test]
fn a_waiting_client_takes_over_where_the_other_stopped() {
    let home = Home::new();
    let server = home.start("--name s1 --default-partitions 3");
    let named = |name: &str| home.pheme(&server, &format!("shell {name}"));
    let [mut one, mut two] = ["a", "b"].map(|name| named(name).begin());
    one.send("create (topic=t)");
    one.answers("subscribe (topic=t)", "a subscribed t and can get partition 0");
    named("a").failure().expect(21, &["another client is called a"]);
    two.answers(
        "subscribe (topic=t)",
        "b subscribed t and is waiting, as other clients have all its partitions",
    );
    two.refuses("get (topic=t partition=0)", "is waiting");
    two.refuses("get (topic=t)", "is waiting");

    home.pheme(&server, "produce t").given("1\n2\n3\n");
    one.answers("get (topic=t partition=0)", "get (null, 1) from t and partition 0 on s1");
    one.answers("unsubscribe (topic=t)", "a unsubscribed t");
    two.says("b subscribed t and can get partition 0");
    two.answers("get (topic=t partition=0)", "get (null, 2) from t and partition 0 on s1");

    one.answers(
        "subscribe (topic=t)",
        "a subscribed t and is waiting, as other clients have all its partitions",
    );
    two.signal(Signal::TERM);
    assert_eq!(named("b").text(), "", "its name is free at once");
    one.says("a subscribed t and can get partition 0");
    one.answers("get (topic=t)", "get (null, 3) from t and partition 0 on s1");
}

#[test]
fn an_error_says_what_is_valid() {
    let home = Home::new();
    let [server, namesake] = ["--name s1", "--name s1 --data-dir other"].map(|flags| home.start(flags));
    let [mut one, mut two] = ["a", "b"].map(|name| home.pheme(&server, &format!("shell {name}")).begin());
    one.send("create (topic=t partitions=2)");
    one.refuses("get (topic=t partition=0)", "a has not subscribed t");
    one.answers("subscribe (topic=t)", "a subscribed t and can get partition 0 and 1");
    two.answers("subscribe (topic=t)", "b subscribed t and can get partition 1");

    two.refuses("get (topic=t partition=0)", "b cannot get partition 0 of t: it can get partition 1");
    two.refuses("get (topic=t partition=2)", "only partition 0 and 1");
    two.refuses("publish (topic=t partition=-1 value=1)", "only partition 0 and 1");
    two.refuses("publish (topic=other value=1)", "other");
    two.refuses("subscribe (topic=other)", "other");
    two.refuses("create (topic=t)", "exists");
    two.refuses("create (topic=u partitions=two)", "number");
    two.refuses(&format!("add (name=s9 ip=127.0.0.1 port={})", port(&server, "s1")), "is called s1");
    two.refuses(&format!("add {}", add("s1", "127.0.0.1", &namesake)), "another host is called s1");
}

#[test]
fn a_script_goes_on_after_an_error_and_exits_with_the_status_of_the_first() {
    let home = Home::new();
    let server = home.start("--name s1");
    let script = r#"
        # Any text is a value.
        create (topic=t)
        get (topic=nothing)
        publish (topic=t key=two words value="a) \"b\"\n\u{1b}")
        nonsense
        exit
        create (topic=never)
    "#;
    let (exit, output) = home.pheme(&server, "shell script").feed(script);
    exit.expect(25, &["2 commands failed", "line 4"]);
    let put = r#"put ("two words", "a) \"b\"\n\u{1b}") to t on partition 0 on s1"#;
    assert_eq!(String::from_utf8(output).unwrap().lines().nth(1), Some(put));
    assert_eq!(home.pheme(&server, "consume t -K =").text(), "two words=a) \"b\"\n\u{1b}\n");
    assert!(!home.pheme(&server, "topic list").text().contains("never"));
    assert!(home.pheme(&server, "shell script").given("help").contains("unsubscribe (topic="));
}

#[test]
fn a_saved_login_follows_the_shell_to_new_hosts_and_a_stranger_is_kept_out() {
    let home = Home::new();
    let [s1, s2] = ["--name s1", "--name s2"].map(|flags| home.start(flags));
    home.pheme(&s1, "account create admin").text();
    Home::new().pheme(&s1, "shell stranger").failure().expect(24, &["pheme login"]);

    let hosts = format!("add {} {}", add("s2", "127.0.0.1", &s2), add("s1", "127.0.0.1", &s1));
    home.program(BINARY).args(["shell", "first"]).given(hosts);
    let script = "create (topic=t)\ndelete (name=s1)\npublish (topic=t key=k value=1)";
    let output = home.program(BINARY).args(["shell", "second"]).given(script);
    assert_eq!(output, "put (\"k\", 1) to t on partition 0 on s2\n");
}

#[test]
fn a_shell_keeps_its_subscriptions_when_its_server_returns_on_another_port() {
    let home = Home::new();
    let server = home.start("--name s1");
    home.program(BINARY).args(["shell", "first"]).given(format!("add {}", add("s1", "localhost", &server)));
    let mut one = shell(&home, "one");
    one.send("create (topic=t)");
    one.answers("subscribe (topic=t)", "one subscribed t and can get partition 0");

    // The old port stays the test's own, so that the shell's attempts reach no stranger.
    let old_address = server.reported("http").to_owned();
    server.stop();
    let old_port = std::net::TcpListener::bind(old_address).unwrap();
    std::thread::spawn(move || old_port.incoming().for_each(drop));
    let server = home.start("--name s1");
    one.send(&format!("add {}", add("s1", "localhost", &server)));
    one.answers("publish (topic=t value=1)", "put (null, 1) to t on partition 0 on s1");
    one.answers("get (topic=t)", "get (null, 1) from t and partition 0 on s1");
}
