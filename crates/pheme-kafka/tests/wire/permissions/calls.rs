//! Every advertised call, in every version, as nobody, the wrong account and the right one.

use std::collections::BTreeSet;

use futures_util::future::{FutureExt, LocalBoxFuture};
use kafka_protocol::ResponseError::{
    self, ClusterAuthorizationFailed, GroupAuthorizationFailed, TopicAuthorizationFailed,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use pheme_broker::Topic;
use pheme_broker::access::Action::{self, Describe, Manage, Read, Write};
use pheme_broker::access::{Permission, Scope};

use super::requests::*;
use crate::support::*;

/// Calls that come before the login. `logins.rs` has their tests.
const OPEN_TO_NOBODY: [ApiKey; 3] = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];

/// Makes a call in a version, and gives its error code, or `None` if the connection was closed instead.
type Attempt = Box<dyn for<'a> Fn(&'a mut Client, i16, &Topic) -> LocalBoxFuture<'a, Option<i16>>>;

struct Row {
    key: ApiKey,
    /// Each is needed.
    needs: Vec<Permission>,
    /// What a denial looks like, where that is not the usual code for the missing permission.
    denial: Option<i16>,
    /// What may come back once the call is let through, besides success.
    tolerated: Option<ResponseError>,
    attempt: Attempt,
}

fn row<R: Request + 'static>(
    needs: &[Permission],
    request: fn(&Topic, i16) -> R,
    code: fn(R::Response) -> i16,
) -> Row {
    let attempt: Attempt = Box::new(move |client, version, topic| {
        let request = request(topic, version);
        async move {
            let ticket = client.send(version, &request).await;
            client.try_receive(ticket).await.map(code)
        }
        .boxed_local()
    });
    Row { key: R::KEY.try_into().unwrap(), needs: needs.to_vec(), denial: None, tolerated: None, attempt }
}

/// Stands for the code of a listing that leaves the thing out.
const UNLISTED: i16 = i16::MIN;

fn listed(is_listed: bool) -> i16 {
    if is_listed { 0 } else { UNLISTED }
}

#[rustfmt::skip]
fn table() -> Vec<Row> {
    let topic = |action| on_topic(action, TOPIC);
    let group = |action| on_group(action, GROUP);
    let cluster = Permission { scope: Scope::Cluster, action: Describe };
    let stranger_to_group = |row| Row { tolerated: Some(ResponseError::UnknownMemberId), ..row };
    let listing = |row| Row { denial: Some(UNLISTED), ..row };
    vec![
        row(&[topic(Write)], |t, _| produce_request(t, [batch(&["a"])]), |r| r.responses[0].partition_responses[0].error_code),
        row(&[topic(Read)], |t, _| fetch_request(t, 0), |r| r.responses[0].partitions[0].error_code),
        row(&[topic(Describe)], |t, _| list_offsets_request(t, LATEST), |r| r.topics[0].partitions[0].error_code),
        row(&[topic(Describe)], |_, _| end_of_epoch(), |r| r.topics[0].partitions[0].error_code),
        row(&[topic(Describe)], |_, _| metadata_request([TOPIC]), |r| r.topics[0].error_code),
        row(&[topic(Describe)], metadata_by_id, |r| r.topics[0].error_code),
        listing(row(&[topic(Describe)], |_, v| all_metadata(v), |r| listed(r.topics.iter().any(|t| t.name == Some(name(TOPIC)))))),
        row(&[topic(Describe)], |_, _| describe_configs(2, TOPIC), |r| r.results[0].error_code),
        row(&[cluster], |_, _| describe_configs(4, "1"), |r| r.results[0].error_code),
        row(&[], |_, _| DescribeClusterRequest::default(), |r| r.error_code),
        Row { denial: Some(ClusterAuthorizationFailed.code()), ..row(&[on_topic(Write, "any")], |_, _| producer_id(), |r| r.error_code) },
        Row { tolerated: Some(ResponseError::TopicAlreadyExists), ..row(&[topic(Manage)], |_, _| create_topic(), |r| r.topics[0].error_code) },
        row(&[topic(Manage)], delete_topic, |r| r.responses[0].error_code),
        row(&[group(Describe)], |_, v| find_coordinator(v), |r| r.coordinators.first().map_or(r.error_code, |c| c.error_code)),
        row(&[group(Read), topic(Read)], |t, _| commit(t), |r| r.topics[0].partitions[0].error_code),
        row(&[group(Describe), topic(Describe)], fetch_offsets, code_of_offset),
        listing(row(&[group(Describe)], |_, _| ListGroupsRequest::default(), |r| listed(!r.groups.is_empty()))),
        row(&[group(Describe)], |_, _| describe_group(), |r| r.groups[0].error_code),
        stranger_to_group(row(&[group(Read)], |_, _| join(), |r| r.error_code)),
        stranger_to_group(row(&[group(Read)], |_, _| SyncGroupRequest::default().with_group_id(group_id()), |r| r.error_code)),
        stranger_to_group(row(&[group(Read)], |_, _| HeartbeatRequest::default().with_group_id(group_id()), |r| r.error_code)),
        stranger_to_group(row(&[group(Read)], |_, _| LeaveGroupRequest::default().with_group_id(group_id()), |r| r.error_code)),
    ]
}

/// All that an account can have without having `lacking`: every action on other names, and the other actions.
fn all_but(lacking: &Permission, is_name_irrelevant: bool) -> Vec<Permission> {
    let on = |actions: &[Action], scope: Scope| {
        actions.iter().map(|&action| Permission { action, scope: scope.clone() }).collect::<Vec<_>>()
    };
    let mut all = [TOPIC, "other*"]
        .map(|name| on(&[Describe, Read, Write, Manage], Scope::Topic(name.into())))
        .concat();
    all.extend(
        [GROUP, "other*"].map(|name| on(&[Describe, Read, Manage], Scope::Group(name.into()))).concat(),
    );
    all.extend(on(&[Describe, Manage], Scope::Cluster));
    all.retain(|held| {
        let covers_action = held.action == lacking.action || lacking.action == Describe;
        !(covers_action && (held.scope == lacking.scope || is_name_irrelevant))
    });
    all
}

fn usual_denial(lacking: &Permission) -> i16 {
    match lacking.scope {
        Scope::Topic(_) => TopicAuthorizationFailed.code(),
        Scope::Group(_) => GroupAuthorizationFailed.code(),
        _ => ClusterAuthorizationFailed.code(),
    }
}

#[tokio::test]
async fn every_advertised_call_is_in_the_table() {
    let server = TestServer::start_guarded().await;
    let advertised = server.client().await.call(3, &ApiVersionsRequest::default()).await.api_keys;
    let tabled = table().into_iter().map(|row| row.key).chain(OPEN_TO_NOBODY).map(|key| key as i16);
    assert_eq!(tabled.collect::<BTreeSet<_>>(), advertised.iter().map(|api| api.api_key).collect());
}

#[tokio::test]
async fn each_call_needs_a_login_and_exactly_its_permissions() {
    let server = TestServer::start_guarded().await;
    let mut admin = server.client_of("sensor-1", &[on_topic(Read, TOPIC), on_group(Read, GROUP)]).await;
    let mut client = server.client_of("billing", &[]).await;
    for Row { key, needs, denial, tolerated, attempt } in table() {
        // Retired versions share their handlers with the oldest that can be written here.
        for version in client.versions(key).await.filter(|&version| version >= key.valid_versions().min) {
            let topic = match server.broker.topic(TOPIC) {
                Some(topic) => topic,
                None => server.topic(TOPIC, 1).await,
            };
            admin.call(8, &commit(&topic)).await;
            let end = server.end_of(&topic);

            let as_nobody = attempt(&mut server.client().await, version, &topic).await;
            let is_turned_away = key == ApiKey::InitProducerId && as_nobody == denial
                || key == ApiKey::Metadata && as_nobody == Some(TopicAuthorizationFailed.code());
            assert!(as_nobody.is_none() || is_turned_away, "{key:?} {version} as nobody: {as_nobody:?}");

            for lacking in &needs {
                server.permit("billing", &all_but(lacking, key == ApiKey::InitProducerId)).await;
                let expected = denial.unwrap_or(usual_denial(lacking));
                let code = attempt(&mut client, version, &topic).await;
                assert_eq!(code, Some(expected), "{key:?} {version} without {lacking:?}");
            }
            assert_eq!(server.end_of(&topic), end, "{key:?} {version} took effect");

            server.permit("billing", &needs).await;
            let error = ResponseError::try_from_code(attempt(&mut client, version, &topic).await.unwrap());
            assert!(error.is_none() || error == tolerated, "{key:?} {version} with {needs:?}: {error:?}");
        }
    }
}
