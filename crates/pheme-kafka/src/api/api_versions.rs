//! ApiVersions: tells a client what it may ask.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::reply::{Envelope, IntoReply};
use super::{APIS, Reply, Request, Work};

pub(super) fn negotiate(request: Request<'_>) -> Work<'_, Reply<'_>> {
    let envelope = request.envelope();
    if request.api().versions.contains(&envelope.version) {
        return request.answer(|_, _: ApiVersionsRequest| async { advertisement() });
    }
    // A newer client reads the layout of version 0, and asks again in a version that it finds there.
    let refusal = advertisement().with_error_code(ResponseError::UnsupportedVersion.code());
    Box::pin(std::future::ready(refusal.into_reply(Envelope { version: 0, ..envelope })))
}

fn advertisement() -> ApiVersionsResponse {
    let apis = APIS.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    });
    ApiVersionsResponse::default().with_api_keys(apis.collect())
}
