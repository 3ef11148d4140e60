//! `pheme sub`.

use std::io::{self, IsTerminal};

use clap::{Args, value_parser};
use pheme_client::MqttSubscription;

use crate::commands::ending::Interrupts;
use crate::commands::output::{harmless, harmless_bytes, output_closed, write_out};
use crate::commands::{CommandError, Target};

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  pheme sub 'bedroom/#'
  pheme sub '+/temperature' '+/humidity' --json
  pheme sub bedroom/mode --count 1              its retained message, or else the next")]
pub(crate) struct Options {
    /// MQTT topics, in which + is any one level and a last # any number of levels
    #[arg(required = true, value_name = "FILTER")]
    filters: Vec<String>,

    /// Stop after this many messages
    #[arg(long, short = 'n', value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Leave out the retained messages, which otherwise come first
    #[arg(long)]
    no_retained: bool,

    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(options: Options) -> Result<(), CommandError> {
    let client = options.target.client().await?;
    let mut subscription = client.mqtt_subscribe(&options.filters, !options.no_retained).await?;
    let mut interrupts = Interrupts::catch()?;
    let outcome = tokio::select! {
        outcome = print(&mut subscription, &options) => outcome,
        _ = interrupts.next() => Ok(()),
        () = output_closed() => Ok(()),
    };
    subscription.close().await;
    outcome
}

async fn print(subscription: &mut MqttSubscription, options: &Options) -> Result<(), CommandError> {
    let (mut output, is_terminal) = (tokio::io::stdout(), io::stdout().is_terminal());
    let mut left = options.count.and_then(|count| count.try_into().ok()).unwrap_or(usize::MAX);
    while left > 0 {
        let mut text = Vec::new();
        for message in subscription.receive(left).await? {
            if options.target.json {
                serde_json::to_writer(&mut text, &message).expect("a message is JSON");
            } else if is_terminal {
                text.extend(
                    format!("{} {}", harmless(&message.topic), harmless_bytes(&message.payload)).bytes(),
                );
            } else {
                [message.topic.as_bytes(), b" ", &message.payload]
                    .iter()
                    .for_each(|part| text.extend_from_slice(part));
            }
            text.push(b'\n');
            left -= 1;
        }
        if !write_out(&mut output, &text).await? {
            break;
        }
    }
    Ok(())
}
