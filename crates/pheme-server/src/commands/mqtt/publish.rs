//! `pheme pub`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use bytes::Bytes;
use clap::{Args, value_parser};
use pheme_broker::schedule::{DELAY_HEADER, TTL_HEADER};
use pheme_client::{MqttMessage, Qos};
use serde_json::json;

use crate::commands::lines::Lines;
use crate::commands::{CommandError, Target, output, values};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  pheme pub bedroom/temperature 68
  pheme pub bedroom/mode heat --retain
  pheme pub bedroom/mode '' --retain            forget the retained message
  pheme pub garden/valve close --delay 10m --ttl 1h
  pheme pub devices/7/firmware --qos 2 < image.bin")]
pub(crate) struct Options {
    /// The MQTT topic
    topic: String,

    /// The message [default: all of standard input]
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,

    /// 0 is at most once, 1 at least once and 2 exactly once
    #[arg(long, short, default_value_t = 1, value_parser = value_parser!(u8).range(..=2))]
    qos: u8,

    /// Keep it for later subscribers
    #[arg(long, short)]
    retain: bool,

    /// Hold it back for this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = values::duration_ms)]
    delay: Option<u64>,

    /// Let it expire after this long
    #[arg(long, alias = "lifetime", value_name = "DURATION", value_parser = values::duration_ms)]
    ttl: Option<u64>,

    /// A user property, which is a header of the record; may be repeated
    #[arg(long = "property", alias = "header", value_name = "NAME=VALUE", value_parser = values::pair)]
    properties: Vec<(String, String)>,

    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(options: Options) -> Result<(), CommandError> {
    let Options { topic, payload, qos, retain, delay, ttl, mut properties, target } = options;
    // A password may come first on standard input.
    let client = target.client().await?;
    let payload = payload.map_or_else(read_input, |text| Ok(text.into_encoded_bytes().into()))?;
    for (name, milliseconds) in [(DELAY_HEADER, delay), (TTL_HEADER, ttl)] {
        properties.extend(milliseconds.map(|milliseconds| (name.to_owned(), milliseconds.to_string())));
    }
    let message = MqttMessage { topic, payload, is_retained: retain, properties };
    let qos = [Qos::AtMostOnce, Qos::AtLeastOnce, Qos::ExactlyOnce][usize::from(qos)];
    client.mqtt_publish(&message, qos).await?;
    if target.json {
        output::print(&target, &json!({ "topic": message.topic, "bytes": message.payload.len() }), "");
    }
    Ok(())
}

fn read_input() -> Result<Bytes, CommandError> {
    if io::stdin().is_terminal() {
        output::note("type the message, and end with Ctrl-D");
    }
    let mut input = Lines::new(io::stdin());
    let whole =
        input.whole().map_err(|error| CommandError::Local(format!("cannot read the input ({error})")))?;
    Ok(Bytes::copy_from_slice(whole.unwrap_or_default()))
}
