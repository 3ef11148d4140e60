//! Routes that describe themselves, and the OpenAPI document made of them.
//!
//! A handler states its summary, query, body and answers. What all operations share is added here.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use pheme_client::api;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter, UtoipaMethodRouterExt};

use crate::Status;
use crate::limits::IDEMPOTENCY_KEY_MAX_BYTES;
use crate::problem::{Code, PROBLEM_JSON, Problem};

/// The operations of one area.
pub(crate) struct Routes {
    tag: &'static str,
    router: OpenApiRouter<Status>,
}

impl Routes {
    pub(crate) fn tagged(tag: &'static str) -> Self {
        Self { tag, router: OpenApiRouter::default() }
    }

    /// Adds `utoipa_axum::routes!(..)` of handlers that share a path. An operation that describes no
    /// query refuses one.
    pub(crate) fn with(self, mut route: UtoipaMethodRouter<Status>) -> Self {
        let mut plain = Vec::new();
        for item in route.1.paths.values_mut() {
            for (method, operation) in [
                ("GET", &mut item.get),
                ("PUT", &mut item.put),
                ("POST", &mut item.post),
                ("PATCH", &mut item.patch),
                ("DELETE", &mut item.delete),
            ] {
                let Some(operation) = operation else { continue };
                operation.tags = Some(vec![self.tag.to_owned()]);
                operation.operation_id = operation.operation_id.take().map(|id| format!("{}_{id}", self.tag));
                plain.extend((!takes_query(operation)).then_some(method));
            }
        }
        if !plain.is_empty() {
            route = route.layer(map_request(move |request: Request| {
                let has_query = request.uri().query().is_some_and(|query| !query.is_empty());
                std::future::ready(match has_query && plain.contains(&request.method().as_str()) {
                    true => Err(Problem::invalid("this operation takes no query")),
                    false => Ok(request),
                })
            }));
        }
        Self { tag: self.tag, router: self.router.routes(route) }
    }
}

fn takes_query(operation: &Operation) -> bool {
    let mut parameters = operation.parameters.iter().flatten();
    parameters
        .any(|parameter| matches!(parameter, RefOr::T(given) if given.parameter_in == ParameterIn::Query))
}

#[derive(OpenApi)]
#[openapi(info(title = "Pheme"), components(schemas(api::Problem)))]
struct Base;

/// The router of all areas, and their description.
pub(crate) fn assemble(
    areas: impl IntoIterator<Item = Routes>,
) -> (Router<Status>, utoipa::openapi::OpenApi) {
    let base = OpenApiRouter::with_openapi(Base::openapi());
    areas.into_iter().fold(base, |all, area| all.merge(area.router)).split_for_parts()
}

/// The document as it is served.
pub(crate) fn complete(description: &utoipa::openapi::OpenApi) -> Value {
    let mut document = serde_json::to_value(description).expect("the description is JSON");
    let (problems, schemas) = (problem_responses(), document["components"]["schemas"].clone());
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            add_parameters(path, method, operation);
            if takes_empty_object(operation, &schemas) {
                operation["requestBody"]["required"] = false.into();
            }
            for status in problems.keys() {
                operation["responses"][status] =
                    json!({ "$ref": format!("#/components/responses/{status}") });
            }
        }
    }
    document["security"] = json!([{ "bearer": [] }, { "basic": [] }, {}]);
    let components = &mut document["components"];
    components["responses"] = json!(problems);
    components["securitySchemes"] = json!({
        "bearer": { "type": "http", "scheme": "bearer" },
        "basic": { "type": "http", "scheme": "basic" },
    });
    components["parameters"]["IdempotencyKey"] = json!({
        "name": "Idempotency-Key",
        "in": "header",
        "description": "A repeat with the same key within two minutes acts once and gets the first reply.",
        "schema": { "type": "string", "minLength": 1, "maxLength": IDEMPOTENCY_KEY_MAX_BYTES },
    });
    document
}

fn add_parameters(path: &str, method: &str, operation: &mut Value) {
    let mut parameters = operation["parameters"].as_array().cloned().unwrap_or_default();
    for name in path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        if !parameters.iter().any(|given| given["name"] == name && given["in"] == "path") {
            parameters.push(
                json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }),
            );
        }
    }
    if method != "get" {
        parameters.push(json!({ "$ref": "#/components/parameters/IdempotencyKey" }));
    }
    operation["parameters"] = parameters.into();
}

/// Whether it may be sent without a body, which stands for `{}`.
fn takes_empty_object(operation: &Value, schemas: &Value) -> bool {
    let reference = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].as_str();
    let schema = reference.and_then(|reference| schemas.get(reference.rsplit('/').next()?));
    schema.is_some_and(|schema| schema["type"] == "object" && schema["required"].is_null())
}

/// A response for each status in the catalogue, which names its codes.
fn problem_responses() -> BTreeMap<String, Value> {
    let mut codes = BTreeMap::<_, Vec<_>>::new();
    Code::ALL.iter().for_each(|code| codes.entry(code.status()).or_default().push(format!("`{code}`")));
    let content = json!({ PROBLEM_JSON: { "schema": { "$ref": "#/components/schemas/Problem" } } });
    let describe = |codes: Vec<String>| json!({ "description": codes.join(", "), "content": content });
    codes.into_iter().map(|(status, codes)| (status.to_string(), describe(codes))).collect()
}
