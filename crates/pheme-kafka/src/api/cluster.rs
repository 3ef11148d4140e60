//! DescribeCluster: the brokers, which Metadata shows to every account too.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::Context;
use super::nodes::Nodes;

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
        response.cluster_authorized_operations = context.session.cluster_operations();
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
