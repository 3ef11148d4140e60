//! DescribeConfigs: the settings of topics and of this node.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use pheme_broker::access::{Action, Resource};
use pheme_broker::{Broker, BrokerOptions, Setting, SettingKind, TopicConfig, check_topic_name};

use super::Context;
use super::errors::Refusal;
use super::lookup::{self, Topics};

// Kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

// Where a value comes from.
const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
pub(super) const DEFAULT: i8 = 5;

/// Topic settings, and the names under which Kafka shows their defaults as a broker's.
const TOPIC_DEFAULTS: [(&str, &str); 6] = [
    ("cleanup.policy", "log.cleanup.policy"),
    ("max.message.bytes", "message.max.bytes"),
    ("min.insync.replicas", "min.insync.replicas"),
    ("retention.bytes", "log.retention.bytes"),
    ("retention.ms", "log.retention.ms"),
    ("unclean.leader.election.enable", "unclean.leader.election.enable"),
];

pub(super) async fn answer(
    context: Context<'_>,
    mut request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let resources = std::mem::take(&mut request.resources);
    let resources =
        lookup::distinct(resources, |resource| (resource.resource_type, resource.resource_name.clone()));
    let known = Topics::new(&context, Action::Describe, ResponseError::LeaderNotAvailable);
    let mut results = Vec::with_capacity(resources.len());
    for (resource, _) in resources {
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        results.push(match settings_of(&context, &known, &resource).await {
            Ok(settings) => {
                let keys = resource.configuration_keys.unwrap_or_default();
                let asked =
                    settings.into_iter().filter(|s| keys.is_empty() || keys.iter().any(|key| key == s.name));
                result.with_configs(
                    asked.map(|setting| describe(setting, resource.resource_type, &request)).collect(),
                )
            }
            Err(refusal) => {
                result.with_error_code(refusal.error.code()).with_error_message(refusal.into_message())
            }
        });
    }
    DescribeConfigsResponse::default().with_results(results)
}

pub(super) fn topic_source(setting: &Setting) -> i8 {
    if setting.is_default { DEFAULT } else { SET_ON_TOPIC }
}

async fn settings_of(
    context: &Context<'_>,
    known: &Topics<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Setting>, Refusal> {
    let (broker, name) = (context.broker, resource.resource_name.as_str());
    if resource.resource_type == BROKER {
        context.session.authorize(Action::Describe, Resource::Cluster).map_err(Refusal::of_lookup)?;
    }
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name)?;
            Ok(known.by_name(name).await.map_err(Refusal::of_lookup)?.config.describe())
        }
        // No name asks for what has been set at run time for all brokers.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name.parse() == Ok(broker.node_id().0) => Ok(broker_settings(broker)),
        BROKER => Err(Refusal::fixed(ResponseError::InvalidRequest, "that is not this node's id")),
        _ => Err(Refusal::fixed(ResponseError::InvalidRequest, "only topics and brokers have settings")),
    }
}

fn broker_settings(broker: &Broker) -> Vec<Setting> {
    let (options, defaults) = (broker.options(), BrokerOptions::default());
    let setting = |name, kind, value: &dyn ToString, is_default, documentation| Setting {
        name,
        kind,
        value: value.to_string(),
        // Only the defaults of topics are shown beside a value that overrides them.
        default: "",
        is_default,
        documentation,
    };
    let copies = broker.copies_kept();
    let mut settings = vec![
        setting("broker.id", SettingKind::Int, &broker.node_id().0, false, "This node's id."),
        setting(
            "auto.create.topics.enable",
            SettingKind::Boolean,
            &options.auto_create_topics,
            options.auto_create_topics == defaults.auto_create_topics,
            "Whether asking for a topic creates it.",
        ),
        setting(
            "num.partitions",
            SettingKind::Int,
            &options.default_partitions,
            options.default_partitions == defaults.default_partitions,
            "The partitions of a topic that is created without a count.",
        ),
        setting(
            "default.replication.factor",
            SettingKind::Int,
            &copies,
            false,
            "The copies of every partition.",
        ),
        setting(
            "offsets.topic.replication.factor",
            SettingKind::Int,
            &copies,
            false,
            "The copies of every group and its committed offsets.",
        ),
        setting("delete.topic.enable", SettingKind::Boolean, &true, true, "Whether topics may be deleted."),
    ];
    settings.extend(TopicConfig::default().describe().into_iter().filter_map(|setting| {
        let (_, name) = TOPIC_DEFAULTS.iter().find(|(topic_name, _)| *topic_name == setting.name)?;
        Some(Setting { name, ..setting })
    }));
    settings
}

fn describe(
    setting: Setting,
    resource_type: i8,
    request: &DescribeConfigsRequest,
) -> DescribeConfigsResourceResult {
    let source = match topic_source(&setting) {
        SET_ON_TOPIC if resource_type == BROKER => SET_AT_START,
        source => source,
    };
    // Synonyms are all the values that apply, the strongest first.
    let mut synonyms = Vec::new();
    if request.include_synonyms {
        let synonym = DescribeConfigsSynonym::default().with_name(setting.name.into());
        synonyms.push(synonym.clone().with_source(source).with_value(Some(setting.value.clone().into())));
        if source == SET_ON_TOPIC {
            synonyms.push(synonym.with_source(DEFAULT).with_value(Some(setting.default.into())));
        }
    }
    let config_type = match setting.kind {
        SettingKind::Boolean => 1,
        SettingKind::String => 2,
        SettingKind::Int => 3,
        SettingKind::Long => 5,
        SettingKind::Double => 6,
        SettingKind::List => 7,
    };
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(Some(setting.value.into()))
        // No call changes a setting.
        .with_read_only(true)
        .with_config_source(source)
        .with_synonyms(synonyms)
        .with_config_type(config_type)
        .with_documentation(request.include_documentation.then(|| setting.documentation.into()))
}
