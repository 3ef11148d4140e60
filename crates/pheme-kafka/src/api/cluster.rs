//! DescribeCluster, and what clients are told that they may do.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::Context;
use super::nodes::Nodes;

// Kafka's access control operations, as bits. There is no access control, so all that apply are allowed.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const DESCRIBE: i32 = 1 << 8;
const DESCRIBE_CONFIGS: i32 = 1 << 10;
const IDEMPOTENT_WRITE: i32 = 1 << 12;

pub(super) const TOPIC_OPERATIONS: i32 = READ | WRITE | CREATE | DELETE | DESCRIBE | DESCRIBE_CONFIGS;
pub(super) const GROUP_OPERATIONS: i32 = READ | DESCRIBE;
pub(super) const CLUSTER_OPERATIONS: i32 = CREATE | DESCRIBE | DESCRIBE_CONFIGS | IDEMPOTENT_WRITE;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(super) async fn describe(
    context: Context<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return response
            .with_error_code(error.code())
            .with_error_message(Some("there are only broker endpoints".into()));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    let nodes = Nodes::seen_from(context.session);
    let brokers = nodes.listed().map(|(id, address)| {
        DescribeClusterBroker::default()
            .with_broker_id(id)
            .with_host(address.host.clone())
            .with_port(address.port)
    });
    response
        .with_cluster_id(context.broker.cluster_id().to_owned().into())
        .with_controller_id(nodes.controller())
        .with_brokers(brokers.collect())
}
