//! Span export over OTLP, configured by OpenTelemetry's environment variables.

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;

/// Returns `None` unless the environment names a collector and leaves export enabled.
pub fn build_tracer_provider(service: &str) -> anyhow::Result<Option<SdkTracerProvider>> {
    if !is_export_enabled(read_env_var) {
        return Ok(None);
    }
    let service_name = read_env_var("OTEL_SERVICE_NAME").unwrap_or_else(|| service.to_owned());
    let resource = Resource::builder().with_service_name(service_name).build();
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
    Ok(Some(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build()))
}

/// An empty variable counts as unset.
fn read_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_export_enabled(get_variable: impl Fn(&str) -> Option<String>) -> bool {
    let has_value =
        |name: &str, expected: &str| get_variable(name).is_some_and(|value| value.eq_ignore_ascii_case(expected));
    let has_collector = get_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").is_some()
        || get_variable("OTEL_EXPORTER_OTLP_ENDPOINT").is_some();
    has_collector && !has_value("OTEL_SDK_DISABLED", "true") && !has_value("OTEL_TRACES_EXPORTER", "none")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn export_needs_a_collector_and_can_be_disabled() {
        let collector = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.example");
        for (variables, expected) in [
            (vec![], false),
            (vec![collector], true),
            (vec![("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://collector.example")], true),
            (vec![collector, ("OTEL_SDK_DISABLED", "false")], true),
            (vec![collector, ("OTEL_SDK_DISABLED", "TRUE")], false),
            (vec![collector, ("OTEL_TRACES_EXPORTER", "none")], false),
        ] {
            let get_variable =
                |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| String::from(*value));
            assert_eq!(is_export_enabled(get_variable), expected, "{variables:?}");
        }
    }
}
