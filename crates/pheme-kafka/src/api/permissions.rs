//! What a connection may do, in Kafka's terms.

use std::fmt::Arguments;
use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError;
use pheme_broker::access::{Action, Principal, Resource};

use crate::connection::Session;
use crate::fault::Fault;
use crate::limits::LOGGED_MAX_CHARACTERS;

// Kafka's access control operations, as bits.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const DESCRIBE: i32 = 1 << 8;
const DESCRIBE_CONFIGS: i32 = 1 << 10;
const IDEMPOTENT_WRITE: i32 = 1 << 12;

impl Session<'_> {
    /// For the calls that clients make first, which answer one that lacks a login with a denial. On a bare
    /// close it would retry for minutes, and name no cause.
    pub(super) fn is_let_in(&self) -> Result<bool, Fault> {
        match self.login.settle() {
            Err(fault @ (Fault::LoginRequired | Fault::CertificateRefused { .. })) => {
                self.note_refusal("login", format_args!("turning a Kafka client away: {fault}"));
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// For what a listing shows, and leaves out in silence.
    pub(super) fn may(&self, action: Action, resource: Resource<'_>) -> bool {
        self.login.principal().is_some_and(|principal| principal.check(action, resource).is_ok())
    }

    /// For what a request names. The error is the same whether or not that exists.
    pub(super) fn authorize(&self, action: Action, resource: Resource<'_>) -> Result<(), ResponseError> {
        if self.may(action, resource) {
            return Ok(());
        }
        self.note_denial(format_args!("{action:?} on {resource:?}"));
        Err(match resource {
            Resource::Topic(_) => ResponseError::TopicAuthorizationFailed,
            Resource::Group(_) => ResponseError::GroupAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        })
    }

    /// As in Kafka, whoever may write to any topic may be an idempotent producer.
    pub(super) fn authorize_producer_id(&self) -> Result<(), ResponseError> {
        if self.may_write_some_topic() {
            return Ok(());
        }
        self.note_denial(format_args!("Write on any topic"));
        Err(ResponseError::ClusterAuthorizationFailed)
    }

    pub(super) fn topic_operations(&self, name: &str) -> i32 {
        let operations = [
            (Action::Read, READ),
            (Action::Write, WRITE),
            (Action::Manage, CREATE | DELETE),
            (Action::Describe, DESCRIBE | DESCRIBE_CONFIGS),
        ];
        self.operations(Resource::Topic(name), &operations)
    }

    pub(super) fn group_operations(&self, id: &str) -> i32 {
        self.operations(Resource::Group(id), &[(Action::Read, READ), (Action::Describe, DESCRIBE)])
    }

    pub(super) fn cluster_operations(&self) -> i32 {
        // CREATE on the cluster means any topic, and only a permission for all names covers the empty one.
        self.operations(Resource::Topic(""), &[(Action::Manage, CREATE)])
            | self.operations(Resource::Cluster, &[(Action::Describe, DESCRIBE | DESCRIBE_CONFIGS)])
            | if self.may_write_some_topic() { IDEMPOTENT_WRITE } else { 0 }
    }

    fn operations(&self, resource: Resource<'_>, operations: &[(Action, i32)]) -> i32 {
        operations
            .iter()
            .filter(|&&(action, _)| self.may(action, resource))
            .fold(0, |all, (_, bits)| all | bits)
    }

    fn may_write_some_topic(&self) -> bool {
        self.login.principal().is_some_and(Principal::may_write_some_topic)
    }

    #[cold]
    fn note_denial(&self, wanted: Arguments<'_>) {
        let account = self.login.principal().map_or("", Principal::name);
        self.note_refusal(
            "denied",
            format_args!("the Kafka client {account:?} lacks the permission {wanted}"),
        );
    }

    /// Only a connection's first is logged, since one request may name thousands of things.
    fn note_refusal(&self, cause: &'static str, line: Arguments<'_>) {
        self.node.metrics.count_refusal(cause);
        if !self.has_been_denied.swap(true, Ordering::Relaxed) {
            tracing::warn!(peer = %self.peer, "{:.LOGGED_MAX_CHARACTERS$}", line.to_string());
        }
    }
}
