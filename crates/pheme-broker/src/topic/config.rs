//! A topic's settings, under Kafka's names. Each one that is accepted is enforced.

use std::ops::RangeInclusive;
use std::time::Duration;

use pheme_storage::Rolling;

use crate::limits::BATCH_MAX_BYTES;
use crate::schedule::TopicTiming;
use crate::schedule::limits::DELAY_MAX_MS;

/// Why settings were refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    /// No such setting is supported.
    #[error("the topic setting {0:?} is not supported")]
    Unsupported(String),
    /// The setting cannot have that value.
    #[error("{name} cannot be {value:?}: it must be {expected}")]
    Invalid {
        /// The setting.
        name: &'static str,
        /// The value given.
        value: String,
        /// What it could have been.
        expected: String,
    },
}

/// The type of a setting's value, as Kafka's tools show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum SettingKind {
    Boolean,
    String,
    Int,
    Long,
    Double,
    List,
}

/// One setting of one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Its name.
    pub name: &'static str,
    /// Its value.
    pub value: String,
    /// The value it has unless one is given.
    pub default: &'static str,
    /// Whether none was given.
    pub is_default: bool,
    /// The type of its value.
    pub kind: SettingKind,
    /// What it does.
    pub documentation: &'static str,
}

/// A topic's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    deletes: bool,
    compacts: bool,
    retention: Option<Duration>,
    retention_bytes: Option<u64>,
    pub(crate) rolling: Rolling,
    pub(crate) tombstone_retention: Duration,
    pub(crate) compaction_lag: Duration,
    pub(crate) dirty_ratio: f64,
    pub(crate) max_batch_bytes: usize,
    pub(crate) min_copies: usize,
    pub(crate) timing: TopicTiming,
    given: Vec<(&'static str, String)>,
}

/// Stores a value, or says what it should have been.
type Apply = fn(&mut TopicConfig, &str) -> Result<(), String>;

struct Definition {
    name: &'static str,
    kind: SettingKind,
    default: &'static str,
    documentation: &'static str,
    apply: Apply,
}

const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "cleanup.policy",
        kind: SettingKind::List,
        default: "delete",
        documentation: "delete applies retention; compact keeps the latest record of each key. Give either or both.",
        apply: |config, value| {
            let policies: Vec<_> = value.split(',').map(str::trim).collect();
            (config.deletes, config.compacts) = (policies.contains(&"delete"), policies.contains(&"compact"));
            let is_known = policies.iter().all(|policy| ["delete", "compact"].contains(policy));
            is_known.then_some(()).ok_or_else(|| "delete, compact, or both with a comma between".to_owned())
        },
    },
    Definition {
        name: "compression.type",
        kind: SettingKind::String,
        default: "producer",
        documentation: "Batches are kept as the producer compressed them.",
        apply: |_, value| only(value, "producer"),
    },
    Definition {
        name: "delete.retention.ms",
        kind: SettingKind::Long,
        default: "86400000",
        documentation: "How long a tombstone stays after compaction has removed the records it deletes.",
        apply: |config, value| milliseconds(value, 0).map(|age| config.tombstone_retention = age),
    },
    Definition {
        name: "max.message.bytes",
        kind: SettingKind::Int,
        default: "1048588",
        documentation: "The largest record batch accepted, as compressed.",
        apply: |config, value| {
            whole(value, 0..=BATCH_MAX_BYTES as i64).map(|bytes| config.max_batch_bytes = bytes as usize)
        },
    },
    Definition {
        name: "message.timestamp.type",
        kind: SettingKind::String,
        default: "CreateTime",
        documentation: "Records keep the timestamps that producers gave them.",
        apply: |_, value| only(value, "CreateTime"),
    },
    Definition {
        name: "min.cleanable.dirty.ratio",
        kind: SettingKind::Double,
        default: "0.5",
        documentation: "The share of a partition's finished segments that must be new before it is compacted again.",
        apply: |config, value| {
            let ratio = value.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            ratio.map(|ratio| config.dirty_ratio = ratio).ok_or_else(|| "a number from 0 to 1".to_owned())
        },
    },
    Definition {
        name: "min.compaction.lag.ms",
        kind: SettingKind::Long,
        default: "0",
        documentation: "How long after its append a record is safe from compaction.",
        apply: |config, value| milliseconds(value, 0).map(|age| config.compaction_lag = age),
    },
    Definition {
        name: "min.insync.replicas",
        kind: SettingKind::Int,
        default: "1",
        documentation: "Writes are refused while a majority of the copies, which every write waits for, is fewer than this.",
        apply: |config, value| {
            whole(value, 1..=i16::MAX.into()).map(|copies| config.min_copies = copies as usize)
        },
    },
    Definition {
        name: "pheme.delay.ms",
        kind: SettingKind::Long,
        default: "0",
        documentation: "Each record is held until this long after its timestamp. 0 holds none.",
        apply: |config, value| {
            whole(value, 0..=DELAY_MAX_MS)
                .map(|delay| config.timing.delay = Duration::from_millis(delay as u64))
        },
    },
    Definition {
        name: "pheme.ttl.ms",
        kind: SettingKind::Long,
        default: "-1",
        documentation: "A record with no pheme-ttl-ms header expires this long after its timestamp. -1 is never.",
        apply: |config, value| {
            let lifetime = unless_unlimited(value).ok().filter(|&lifetime| lifetime != Some(0));
            let lifetime = lifetime.ok_or_else(|| "a whole number, 1 or more, or -1".to_owned());
            lifetime.map(|lifetime| config.timing.lifetime = lifetime.map(Duration::from_millis))
        },
    },
    Definition {
        name: "retention.bytes",
        kind: SettingKind::Long,
        default: "-1",
        documentation: "The oldest batches of a partition go while at least this much remains. -1 keeps all.",
        apply: |config, value| unless_unlimited(value).map(|bytes| config.retention_bytes = bytes),
    },
    Definition {
        name: "retention.ms",
        kind: SettingKind::Long,
        default: "-1",
        documentation: "A batch goes this long after it was appended. -1 keeps it for good.",
        apply: |config, value| {
            unless_unlimited(value).map(|age| config.retention = age.map(Duration::from_millis))
        },
    },
    Definition {
        name: "segment.bytes",
        kind: SettingKind::Int,
        default: "134217728",
        documentation: "A segment is finished once it holds this much. Only finished segments are compacted.",
        apply: |config, value| {
            whole(value, 14..=i32::MAX.into()).map(|bytes| config.rolling.segment_bytes = bytes as u64)
        },
    },
    Definition {
        name: "segment.ms",
        kind: SettingKind::Long,
        default: "604800000",
        documentation: "A segment is finished this long after its first append.",
        apply: |config, value| milliseconds(value, 1).map(|age| config.rolling.segment_age = age),
    },
    Definition {
        name: "unclean.leader.election.enable",
        kind: SettingKind::Boolean,
        default: "false",
        documentation: "A copy that lacks an acknowledged write never becomes leader.",
        apply: |_, value| only(value, "false"),
    },
];

fn only(value: &str, supported: &str) -> Result<(), String> {
    value.eq_ignore_ascii_case(supported).then_some(()).ok_or_else(|| supported.to_owned())
}

fn whole(value: &str, range: RangeInclusive<i64>) -> Result<i64, String> {
    value.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| match range.into_inner() {
        (least, i64::MAX) => format!("a whole number, {least} or more"),
        (least, most) => format!("a whole number from {least} to {most}"),
    })
}

fn milliseconds(value: &str, least: i64) -> Result<Duration, String> {
    whole(value, least..=i64::MAX).map(|count| Duration::from_millis(count as u64))
}

fn unless_unlimited(value: &str) -> Result<Option<u64>, String> {
    whole(value, -1..=i64::MAX).map(|number| u64::try_from(number).ok())
}

impl Default for TopicConfig {
    fn default() -> Self {
        let mut config = Self {
            deletes: false,
            compacts: false,
            retention: None,
            retention_bytes: None,
            rolling: Rolling::default(),
            tombstone_retention: Duration::ZERO,
            compaction_lag: Duration::ZERO,
            dirty_ratio: 0.0,
            max_batch_bytes: 0,
            min_copies: 0,
            timing: TopicTiming::default(),
            given: Vec::new(),
        };
        for definition in DEFINITIONS {
            (definition.apply)(&mut config, definition.default).expect("defaults are valid");
        }
        config
    }
}

impl TopicConfig {
    /// The defaults, overridden by these names and values.
    pub fn parse<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self, ConfigError> {
        // Far above any real name or value, so that neither errors nor the catalog grow with the input.
        const TEXT_MAX_CHARS: usize = 100;
        let shown = |text: &str| text.chars().take(TEXT_MAX_CHARS).collect::<String>();
        let mut config = Self::default();
        for (name, value) in settings {
            let definition = DEFINITIONS.iter().find(|definition| definition.name == name);
            let Definition { name, apply, .. } =
                *definition.ok_or_else(|| ConfigError::Unsupported(shown(name)))?;
            let value = value.trim();
            let applied = match value.len() <= TEXT_MAX_CHARS {
                true => apply(&mut config, value),
                false => Err(format!("at most {TEXT_MAX_CHARS} characters")),
            };
            applied.map_err(|expected| ConfigError::Invalid { name, value: shown(value), expected })?;
            config.given.retain(|(given, _)| *given != name);
            config.given.push((name, value.to_owned()));
        }
        if let Some(lifetime) = config.timing.lifetime.filter(|&lifetime| lifetime < config.timing.delay) {
            let expected = "at least pheme.delay.ms, or each record would expire before it is due".to_owned();
            return Err(ConfigError::Invalid {
                name: "pheme.ttl.ms",
                value: lifetime.as_millis().to_string(),
                expected,
            });
        }
        config.given.sort_unstable();
        Ok(config)
    }

    /// The largest batch that the topic takes.
    pub fn max_batch_bytes(&self) -> usize {
        self.max_batch_bytes
    }

    /// Whether it gives its records a delay or a lifetime.
    pub fn is_timed(&self) -> bool {
        self.timing.is_set()
    }

    /// Whether only the latest record of each key need be kept.
    pub fn compacts(&self) -> bool {
        self.compacts
    }

    /// The age and size past which batches go. A topic that only compacts has neither.
    pub(crate) fn retention(&self) -> (Option<Duration>, Option<u64>) {
        if self.deletes { (self.retention, self.retention_bytes) } else { (None, None) }
    }

    /// Every setting, in order of name.
    pub fn describe(&self) -> Vec<Setting> {
        let describe = |&Definition { name, kind, default, documentation, .. }| {
            let given = self.given().find(|(given, _)| *given == name).map(|(_, value)| value);
            let value = given.unwrap_or(default).to_owned();
            Setting { name, value, default, is_default: given.is_none(), kind, documentation }
        };
        DEFINITIONS.iter().map(describe).collect()
    }

    pub(super) fn given(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.given.iter().map(|(name, value)| (*name, value.as_str()))
    }
}
