//! MQTT's rows of the suite, and the brokers that they run on.

use anyhow::Result;

use super::workload::allow_many_files;
use super::{Target, Workload};
use crate::command_line;
use crate::measure::Figures;
use crate::report::Comparison;
use crate::server::{Installation, Server, free_address};
use crate::suite::{Row, Suite};

/// A row's name, what it is about, and the parts of its command line.
macro_rules! row {
    ($name:literal, $about:literal, $($line:expr),+) => {
        Row { name: $name, about: $about, run: |suite| compare(suite, &[$(&*$line),+].join(" ")) }
    };
}

const PAIRS: &str = "flow --seconds 2 --publishers 8 --subscribers 8 --topics 8";
const FAN_IN: &str = "flow --seconds 2 --publishers 500 --qos 1 --in-flight 1 --ahead 16";

pub(crate) const ROWS: &[Row] = &[
    row!("mqtt-qos0", "8 pairs, pipelined", PAIRS),
    row!("mqtt-qos1", "8 pairs, 32 in flight", PAIRS, "--qos 1"),
    row!("mqtt-qos1-256", "8 pairs, 256 in flight", PAIRS, "--qos 1 --in-flight 256"),
    row!("mqtt-qos1-persistent", "8 pairs, 32 in flight, sessions kept", PAIRS, "--qos 1 --persistent"),
    row!("mqtt-fan-out", "QoS 0, one to 500", "flow --seconds 2 --subscribers 500 --ahead 512"),
    row!("mqtt-fan-in", "QoS 1, 500 to one, each with one in flight", FAN_IN),
    row!("mqtt-fan-in-persistent", "the same, with the session kept", FAN_IN, "--persistent"),
    row!("mqtt-latency-qos0", "end to end at 10,000 a second", "latency --seconds 2"),
    row!("mqtt-latency-qos1", "end to end at 10,000 a second", "latency --seconds 2 --qos 1"),
    Row {
        name: "mqtt-idle",
        about: "10,000 idle subscribers",
        run: |suite| compare(suite, &format!("idle --subscribers {}", suite.shrunk(10_000))),
    },
    Row {
        name: "mqtt-offline",
        about: "QoS 1 to a client that is away, 256 in flight; then its backlog",
        run: |suite| compare(suite, &format!("offline --count {}", suite.shrunk(100_000))),
    },
];

fn compare(suite: &Suite, line: &str) -> Result<Comparison> {
    allow_many_files()?;
    let workload: Workload = command_line::parse(line)?;
    let run = |server: &Server, address: &str| -> Result<Figures> {
        workload.run(&Target { address: address.to_owned(), pid: vec![server.id()] })
    };
    let on_pheme = || {
        suite.with_installation(|installation| {
            let address = free_address()?;
            run(&installation.start_with_http(&["--mqtt", &address])?.0, &address)
        })
    };
    let on_peer = |binary, start: &dyn Fn(&Installation) -> Result<Server>| {
        suite.with_installation_of(binary, |installation| {
            start(installation).and_then(|server| run(&server, &server.address))
        })
    };
    let on_mosquitto =
        |has_nagle| on_peer(&suite.mosquitto, &|installation| start_mosquitto(installation, has_nagle));
    suite.in_turn_with(
        on_pheme,
        &[
            ("nats", &|| on_peer(&suite.nats, &start_nats)),
            ("mosquitto", &|| on_mosquitto(true)),
            ("mosquitto_nodelay", &|| on_mosquitto(false)),
        ],
    )
}

/// As by default, it keeps everything in memory. Its queue and its window are raised, the window to Pheme's.
pub(super) fn start_mosquitto(installation: &Installation, has_nagle: bool) -> Result<Server> {
    installation.start_configured(|address, _| {
        let (host, port) = address.split_once(':').expect("an address has a port");
        format!(
            "listener {port} {host}\nallow_anonymous true\nconnection_messages false\n\
             max_queued_messages 100000000\nmax_inflight_messages 512\nset_tcp_nodelay {}\n",
            !has_nagle
        )
    })
}

/// Its MQTT needs JetStream, which writes to files and syncs them in the background.
fn start_nats(installation: &Installation) -> Result<Server> {
    installation.start_configured(|address, folder| {
        format!(
            "server_name: bench\nlisten: \"127.0.0.1:-1\"\n\
             jetstream {{ store_dir: {folder:?} }}\nmqtt {{ listen: \"{address}\" }}\n"
        )
    })
}
