//! The shell's commands and their fields, from which parsing, completion and help all work.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Add,
    Delete,
    Create,
    Subscribe,
    Unsubscribe,
    Publish,
    Get,
    Pub,
    Sub,
    Unsub,
    Help,
    Exit,
}

#[derive(Debug)]
pub(super) struct Verb {
    pub(super) name: &'static str,
    pub(super) action: Action,
    /// A verb with none of these takes no parentheses.
    pub(super) required: &'static [&'static str],
    pub(super) optional: &'static [&'static str],
    pub(super) example: &'static str,
    about: &'static str,
}

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "add",
        action: Action::Add,
        required: &["name", "ip", "port"],
        optional: &[],
        example: "add (name=s1 ip=127.0.0.1 port=9998)",
        about: "Form a cluster of these hosts, or grow it. The port is the host's HTTP port.",
    },
    Verb {
        name: "delete",
        action: Action::Delete,
        required: &["name"],
        optional: &[],
        example: "delete (name=s2)",
        about: "Remove a host. Its partitions move to the others.",
    },
    Verb {
        name: "create",
        action: Action::Create,
        required: &["topic"],
        optional: &["partitions"],
        example: "create (topic=orders partitions=2)",
        about: "Create a topic, with one partition unless told otherwise.",
    },
    Verb {
        name: "subscribe",
        action: Action::Subscribe,
        required: &["topic"],
        optional: &[],
        example: "subscribe (topic=orders)",
        about: "Share a topic's partitions with the other clients that subscribe to it.",
    },
    Verb {
        name: "unsubscribe",
        action: Action::Unsubscribe,
        required: &["topic"],
        optional: &[],
        example: "unsubscribe (topic=orders)",
        about: "Hand this client's partitions of a topic on.",
    },
    Verb {
        name: "publish",
        action: Action::Publish,
        required: &["topic", "value"],
        optional: &["partition", "key"],
        example: "publish (topic=orders partition=1 key=abc value=3)",
        about: "Put a message on a partition, or on every partition if none is given.",
    },
    Verb {
        name: "get",
        action: Action::Get,
        required: &["topic"],
        optional: &["partition"],
        example: "get (topic=orders partition=1)",
        about: "Take the next message of a partition that this client owns, or of any of them.",
    },
    Verb {
        name: "pub",
        action: Action::Pub,
        required: &["topic", "payload"],
        optional: &[],
        example: "pub bedroom/temperature 68",
        about: "Publish the rest of the line to an MQTT topic.",
    },
    Verb {
        name: "sub",
        action: Action::Sub,
        required: &["filter"],
        optional: &[],
        example: "sub bedroom/#",
        about: "Print the messages of these MQTT topics as they come, the retained ones first.",
    },
    Verb {
        name: "unsub",
        action: Action::Unsub,
        required: &["filter"],
        optional: &[],
        example: "unsub bedroom/#",
        about: "Stop printing them.",
    },
    Verb {
        name: "help",
        action: Action::Help,
        required: &[],
        optional: &[],
        example: "help",
        about: "Show this.",
    },
    Verb {
        name: "exit",
        action: Action::Exit,
        required: &[],
        optional: &[],
        example: "exit",
        about: "Leave, handing all partitions on. So do quit and Ctrl-D.",
    },
];

impl Verb {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        let name = if name.eq_ignore_ascii_case("quit") { "exit" } else { name };
        VERBS.iter().find(|verb| verb.name.eq_ignore_ascii_case(name))
    }

    /// Whether its fields are given in order, without names or parentheses.
    pub(super) fn takes_words(&self) -> bool {
        matches!(self.action, Action::Pub | Action::Sub | Action::Unsub)
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.required.iter().chain(self.optional).copied()
    }
}

pub(super) fn help() -> String {
    let verbs = VERBS.iter().map(|verb| format!("{}\n    {}\n", verb.example, verb.about));
    verbs.collect::<String>()
        + "\nA command takes several parentheses: create (topic=a) (topic=b)\n\
           A value may be any text in quotes: value=\"a) b=\\\"c\\\"\\n\", or without escapes value='C:\\new'"
}
