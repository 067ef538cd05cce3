//! The parts of the OpenAPI document that no handler declares.

use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, InfoBuilder, OpenApi, OpenApiBuilder, RefOr, Response};

const SECURITY_SCHEME_NAME: &str = "key";

pub fn build_base_document() -> OpenApi {
    let info = InfoBuilder::new()
        .title("Backstop")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some("Backstop's own routes. Each tag is a scope that a key can be limited to."));
    let bearer_scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    OpenApiBuilder::new()
        .info(info.build())
        .security(Some([SecurityRequirement::new(SECURITY_SCHEME_NAME, Vec::<String>::new())]))
        .components(Some(ComponentsBuilder::new().security_scheme(SECURITY_SCHEME_NAME, bearer_scheme).build()))
        .build()
}

/// Adds what all operations have in common.
pub fn complete_document(mut document: OpenApi) -> OpenApi {
    for item in document.paths.paths.values_mut() {
        let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        operations.into_iter().flatten().for_each(complete_operation);
    }
    document
}

fn complete_operation(operation: &mut Operation) {
    // utoipa uses the handler's name, which would then be a released name in generated clients.
    operation.operation_id = None;
    // An empty body is accepted in place of `{}`.
    if let Some(RefOr::T(body)) = &mut operation.request_body {
        body.required = None;
    }
    let responses = &mut operation.responses.responses;
    if let Some(RefOr::T(response)) = responses.get_mut("200") {
        response.description = "Success".into();
    }
    responses.insert("default".into(), Response::new(r#"An error: `{"error": {"message", "code"}}`"#).into());
}
