//! Every setting, declared once. A field of [`Settings`] is a flag, and by that alone also a
//! `PHEME_*` variable and a key of the configuration file.

mod address;
mod file;
mod sources;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PathBufValueParser, TypedValueParser};
use clap::{ArgAction, Args, Parser, ValueEnum, value_parser};
use pheme_broker::BrokerOptions;
use pheme_broker::access::is_filter;
use pheme_broker::cluster::ClusterOptions;
use pheme_broker::limits::TOPIC_MAX_PARTITIONS;
use pheme_mqtt::{Mqtt, MqttOptions};

pub(crate) use address::{Advertised, ListenAddress};
pub(crate) use file::FileError;
pub(crate) use sources::{load, warn_of_misspelt_variables};

use crate::commands::ClientCommand;

/// A durable, encrypted message broker that stock Kafka clients use.
#[derive(Debug, Parser)]
#[command(name = "pheme", version)]
pub(crate) enum Command {
    /// Run a broker
    ///
    /// Each flag is also a variable and a key of the TOML file. A flag beats a variable, and a variable
    /// beats the file.
    #[command(mut_args = sources::with_variable)]
    Serve(Box<Settings>),
    #[command(flatten)]
    Client(Box<ClientCommand>),
}

#[derive(Debug, Args)]
pub(crate) struct Settings {
    /// A name for this server, which gives it a default data folder of its own
    #[arg(long, value_parser = server_name)]
    pub(crate) name: Option<String>,

    /// A TOML file whose keys are these flags' names
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) config: Option<PathBuf>,

    /// Where the data is kept [default: pheme-data, or pheme-data-NAME]
    #[arg(long, value_name = "DIR", value_parser = path())]
    data_dir: Option<PathBuf>,

    /// The key that the data is encrypted with; created if the store is new [default: a file in your
    /// configuration folder]
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) key_file: Option<PathBuf>,

    /// Where Kafka clients connect: HOST:PORT, HOST, PORT or off [default: 127.0.0.1:9092]
    #[arg(long, value_name = "ADDR")]
    pub(crate) kafka: Option<ListenAddress>,

    /// The address that Kafka clients are told to use, behind NAT or a proxy [default: the one they reached]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) kafka_advertise: Option<Advertised>,

    /// Where MQTT clients connect: HOST:PORT, HOST, PORT or off [default: 127.0.0.1:1883]
    #[arg(long, value_name = "ADDR")]
    pub(crate) mqtt: Option<ListenAddress>,

    /// The longest keep-alive that MQTT 5 clients are allowed [default: what each asks for]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u16).range(1..))]
    mqtt_max_keep_alive: Option<u16>,

    /// Refuse subscriptions with exactly these filters, such as '#', given with commas between
    #[arg(long, value_name = "FILTERS", value_parser = mqtt_filters)]
    mqtt_refuse_filters: Option<std::vec::Vec<String>>,

    /// Where the HTTP API, /readyz and /metrics are served: HOST:PORT, HOST, PORT or off [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<ListenAddress>,

    /// The HTTP address that clients are told to use, behind NAT or a proxy [default: that of --http]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) http_advertise: Option<Advertised>,

    /// Public DNS names by which HTTP clients without a login may ask for this server, with commas between
    #[arg(long, value_name = "NAMES", value_parser = host_names)]
    pub(crate) http_allow_host: Option<std::vec::Vec<String>>,

    /// Where other nodes connect: HOST:PORT, HOST, PORT or off [default: 127.0.0.1:7070]
    #[arg(long, value_name = "ADDR")]
    pub(crate) peer: Option<ListenAddress>,

    /// The address that other nodes are told to use [default: that of --peer]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) peer_advertise: Option<Advertised>,

    /// Join the cluster of the node at this peer address; ignored once this node has joined
    #[arg(long, value_name = "PEER_ADDR")]
    pub(crate) join: Option<Advertised>,

    /// How many copies of each shard a cluster keeps; fixed at its first start [default: 3]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=128))]
    pub(crate) replication_factor: Option<u16>,

    /// What this node is for
    #[arg(long, default_value = "full", ignore_case = true)]
    pub(crate) role: Role,

    /// In a cluster of two, go on alone once the other node has been silent this long, such as 10s [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(crate) takeover_after: Option<Duration>,

    /// The secret that all nodes of a cluster share, unless PHEME_CLUSTER_SECRET holds it [default: a file
    /// in your configuration folder]
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) cluster_secret_file: Option<PathBuf>,

    /// Give a free port to each listener whose port is not set
    #[arg(long, switch = false)]
    pub(crate) auto_ports: bool,

    /// Let clients in without a login, so that anyone who can connect may read, write and delete
    #[arg(long, switch = false)]
    pub(crate) allow_anonymous: bool,

    /// If there is no account yet, create `admin` with the password in this file, or in PHEME_ADMIN_PASSWORD
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) admin_password_file: Option<PathBuf>,

    /// Make this account an administrator with a new secret, and print that; only a flag
    #[arg(long, value_name = "NAME")]
    pub(crate) reset_admin: Option<String>,

    /// Speak TLS to all clients, with the certificate chain in this PEM file; reloaded when it changes
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) tls_cert: Option<PathBuf>,

    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) tls_key: Option<PathBuf>,

    /// Let a certificate from an authority in this PEM file log in, as the account that its common name gives
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) tls_client_ca: Option<PathBuf>,

    /// Refuse clients that have no such certificate
    #[arg(long, switch = false)]
    pub(crate) tls_require_client_cert: bool,

    /// How many replicated logs the partitions are spread over; fixed at the first start [default: 6]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u16).range(1..=256))]
    pub(crate) shards: Option<u16>,

    /// Partitions of a topic that is created without a count
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=i64::from(TOPIC_MAX_PARTITIONS)))]
    #[arg(default_value_t = BrokerOptions::default().default_partitions)]
    default_partitions: u32,

    /// Create a topic when a client first asks for it
    #[arg(long, switch = BrokerOptions::default().auto_create_topics)]
    auto_create_topics: bool,

    /// The least severe messages that are logged, to standard error
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub(crate) log_level: LogLevel,

    /// Also log each put and get
    #[arg(long, switch = false)]
    pub(crate) verbose: bool,

    // How `pheme cluster local` ties its nodes' lives to its own.
    #[arg(long, hide = true, switch = false)]
    pub(crate) stop_with_input: bool,

    // A listener that does not exist is off, so a script may say so.
    #[arg(long, hide = true, value_parser = only_off)]
    rpc: Option<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Role {
    /// Keeps copies, leads shards and serves clients
    Full,
    /// Keeps copies and votes, and serves no clients
    Tiebreaker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogLevel {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

impl Settings {
    pub(crate) fn data_dir(&self) -> PathBuf {
        match (&self.data_dir, &self.name) {
            (Some(folder), _) => folder.clone(),
            (None, Some(name)) => format!("pheme-data-{name}").into(),
            (None, None) => "pheme-data".into(),
        }
    }

    pub(crate) fn mqtt_options(&self) -> MqttOptions {
        let refused_filters = self.mqtt_refuse_filters.clone().unwrap_or_default();
        MqttOptions {
            max_keep_alive_seconds: self.mqtt_max_keep_alive,
            refused_filters,
            ..MqttOptions::default()
        }
    }

    pub(crate) fn broker_options(&self, cluster: ClusterOptions) -> BrokerOptions {
        let defaults = BrokerOptions::default();
        BrokerOptions {
            shards: self.shards.unwrap_or(defaults.shards),
            default_partitions: self.default_partitions,
            auto_create_topics: self.auto_create_topics,
            allow_anonymous: self.allow_anonymous,
            layers: vec![Mqtt::layer()],
            cluster,
            ..defaults
        }
    }
}

trait Switch {
    /// A flag that means "true" alone and also takes a value, so that it can undo a variable or the file.
    fn switch(self, default: bool) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .num_args(0..=1)
            .default_missing_value("true")
            .default_value(if default { "true" } else { "false" })
    }
}

/// A path, with a leading `~` as the home folder: no shell does that for a file or after `=`.
pub(crate) fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.strip_prefix("~") {
        Ok(rest) => dirs::home_dir().map(|home| home.join(rest)).ok_or("there is no home folder for ~"),
        Err(_) => Ok(path),
    })
}

/// The name becomes part of a folder's name, so it holds nothing that a path gives meaning to.
fn server_name(text: &str) -> Result<String, &'static str> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if (1..=64).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err("a name has 1 to 64 letters, digits, dots, dashes and underscores")
    }
}

fn mqtt_filters(text: &str) -> Result<Vec<String>, String> {
    let filter = |filter: &str| {
        is_filter(filter).then(|| filter.to_owned()).ok_or(format!("{filter:?} is no MQTT filter"))
    };
    text.split(',').map(filter).collect()
}

fn host_names(text: &str) -> Result<Vec<String>, String> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    let name = |name: &str| {
        (!name.is_empty() && name.chars().all(allowed)).then(|| name.to_owned()).ok_or(format!(
            "{name:?} is no host name; write one such as broker.example, without a port or wildcard"
        ))
    };
    text.split(',').map(str::trim).map(name).collect()
}

fn only_off(text: &str) -> Result<(), &'static str> {
    if text == "off" { Ok(()) } else { Err("this version has no such listener, so only `off` is accepted") }
}
