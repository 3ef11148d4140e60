//! How a line of input and the flags become a message.

use bytes::Bytes;
use clap::{Args, ValueEnum, value_parser};
use pheme_client::api::messages::{Header, NewMessage};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::commands::{CommandError, values};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    /// Each line is a message's value
    Lines,
    /// Each line is a message as `pheme consume --json` writes it
    Json,
    /// All of it is one message's value, byte for byte
    Whole,
}

#[derive(Debug, Args)]
pub(super) struct Shape {
    /// The key of every message
    #[arg(long, short)]
    key: Option<String>,

    /// Take each line's key from before this text; \t is a tab
    #[arg(long, short = 'K', value_name = "TEXT", conflicts_with = "key", value_parser = values::separator)]
    key_separator: Option<String>,

    /// A header for every message; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<Header>,

    /// The partition of every message [default: the key's, or else the server's choice]
    #[arg(long, short, value_name = "NUMBER", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Ignore the partitions that JSON lines name
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,

    /// Hold each message this long before it can be read, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = values::duration_ms)]
    delay: Option<u64>,

    /// Hold each message until this time: RFC 3339 or Unix milliseconds
    #[arg(long, value_name = "TIME", conflicts_with = "delay", value_parser = values::time_ms)]
    deliver_at: Option<i64>,

    /// Let each message expire this long after its timestamp
    #[arg(long, value_name = "DURATION", value_parser = values::duration_ms)]
    ttl: Option<u64>,

    /// A name for the one held message, to find or cancel it by
    #[arg(long)]
    id: Option<String>,
}

fn header(text: &str) -> Result<Header, &'static str> {
    values::pair(text).map(|(name, value)| Header::new(name, value))
}

/// A message to publish, and the fields that it had only where it was read.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct JsonLine {
    #[serde(flatten)]
    message: NewMessage,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    #[serde(rename = "expires_at")]
    _expires_at: Option<IgnoredAny>,
}

impl Shape {
    pub(super) fn check(&self, format: Format) -> Result<(), CommandError> {
        match self.key_separator {
            Some(_) if format != Format::Lines => {
                Err(CommandError::Usage("--key-separator needs --format lines".to_owned()))
            }
            _ => Ok(()),
        }
    }

    /// About what the flags add to each message.
    pub(super) fn added_bytes(&self) -> usize {
        let headers = self.headers.iter().flat_map(|header| header.value.iter().chain([&header.name]));
        headers.map(Bytes::len).sum::<usize>() + self.key.as_ref().map_or(0, String::len)
    }

    /// A blank line is an empty value where lines are values, and otherwise stands for nothing.
    pub(super) fn skips(&self, line: &[u8], format: Format) -> bool {
        let is_blank = || line.trim_ascii().is_empty();
        match &self.key_separator {
            Some(separator) => is_blank() && !line.starts_with(separator.as_bytes()),
            None => format == Format::Json && is_blank(),
        }
    }

    /// A flag beats the line's own field.
    pub(super) fn message(&self, line: &[u8], format: Format, is_first: bool) -> Result<NewMessage, String> {
        if self.id.is_some() && !is_first {
            return Err("--id names one message; for several, give each JSON line an \"id\"".to_owned());
        }
        let mut message = match format {
            Format::Json => parse_json(line)?,
            Format::Lines | Format::Whole => self.split(Bytes::copy_from_slice(line))?,
        };
        message.key = self.key.clone().map(Bytes::from).or(message.key);
        message.headers.extend_from_slice(&self.headers);
        message.partition = self.partition.or(message.partition).filter(|_| !self.repartition);
        if self.delay.is_some() || self.deliver_at.is_some() {
            (message.delay_ms, message.deliver_at) = (self.delay, self.deliver_at);
        }
        message.ttl_ms = self.ttl.or(message.ttl_ms);
        message.id = self.id.clone().map(Bytes::from).or(message.id);
        Ok(message)
    }

    fn split(&self, mut line: Bytes) -> Result<NewMessage, String> {
        let mut key = None;
        if let Some(separator) = &self.key_separator {
            let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
            let at = at.ok_or_else(|| format!("it has no {separator:?} to end its key"))?;
            (key, line) =
                (Some(line.slice(..at)).filter(|key| !key.is_empty()), line.slice(at + separator.len()..));
        }
        Ok(NewMessage { key, value: Some(line), ..NewMessage::default() })
    }
}

fn parse_json(line: &[u8]) -> Result<NewMessage, String> {
    serde_json::from_slice(line).map(|line: JsonLine| line.message).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        format!(
            "it is no message such as {{\"key\":\"a\",\"value\":\"b\"}} ({cause}); --format lines takes each line \
             as a value"
        )
    })
}
